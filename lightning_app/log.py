"""The logger through which Headway reports its progress and results."""

import logging

from lightning_app.text import escape_control_characters

LOGGER = logging.getLogger("lightning_app")


def log_info(message: str) -> None:
    """Log one line at the level INFO. Control characters in `message` are escaped."""
    LOGGER.info("%s", escape_control_characters(message))


def log_warning(message: str) -> None:
    """Log one line at the level WARNING. Control characters in `message` are escaped."""
    LOGGER.warning("%s", escape_control_characters(message))
