"""`headway train`."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import lightning_app
from lightning_app.commands.process import reduce_garbage_collection


def run_train(overrides: Sequence[str], config: Path | None, show: bool, trust_code: bool) -> None:
    """Call `lightning_app.train` or, with `show`, print the composed settings."""
    if show:
        from lightning_app.config.compose import compose_settings, format_yaml

        print(format_yaml(compose_settings(overrides, config, trust_code=True)), end="")
        return
    with reduce_garbage_collection():
        import_module("lightning_app.runs.runner")
    lightning_app.train(overrides, config_file=config, trust_code=trust_code)
