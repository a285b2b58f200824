"""Overrides of Pillow's process-wide settings that last only while Headway reads an image."""

import logging
import os
import re
import threading
import warnings
from typing import Any

from PIL import Image, PngImagePlugin

IGNORE_DECODER_WARNINGS = ("ignore", None, Warning, re.compile(r"(PIL|pydicom|tifffile)\."), 0)
# These log a damaged file without its name, in addition to raising an exception.
DECODER_LOGGERS = (logging.getLogger("tifffile"), logging.getLogger("imagecodecs"))
REJECT_ALL_RECORDS = logging.Filter("no logger has this name")
# The decompressed size of a PNG's color profile or text chunk. Pillow's default is 1 MiB.
MAX_PNG_CHUNK_BYTES = 2**25


class PillowScope:
    """A context manager that overrides Pillow's limits and ignores the decoders' warnings.

    Scopes may overlap across threads: the first to enter applies the overrides, and the last to
    exit removes them.
    """

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._lock = threading.Lock()
        self._scope_count = 0
        self._host_max_pixels: int | None = None
        self._host_max_chunk_bytes = PngImagePlugin.MAX_TEXT_CHUNK
        self._filters: Any = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._reset_after_fork,
            )

    def __enter__(self) -> None:
        with self._lock:
            if not self._scope_count:
                self._host_max_pixels = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._max_pixels
                self._host_max_chunk_bytes = PngImagePlugin.MAX_TEXT_CHUNK
                PngImagePlugin.MAX_TEXT_CHUNK = MAX_PNG_CHUNK_BYTES
                for logger in DECODER_LOGGERS:
                    logger.addFilter(REJECT_ALL_RECORDS)
                # `catch_warnings` would discard filters that other threads add, and
                # `filterwarnings` would make once-only warnings repeat after every image.
                self._filters = warnings.filters
                self._filters.insert(0, IGNORE_DECODER_WARNINGS)
            self._scope_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._scope_count -= 1
            if not self._scope_count:
                self._restore_settings()

    def _restore_settings(self) -> None:
        """Remove the overrides, but keep any value that the host program has set since."""
        if self._max_pixels == Image.MAX_IMAGE_PIXELS:
            Image.MAX_IMAGE_PIXELS = self._host_max_pixels
        if PngImagePlugin.MAX_TEXT_CHUNK == MAX_PNG_CHUNK_BYTES:
            PngImagePlugin.MAX_TEXT_CHUNK = self._host_max_chunk_bytes
        for logger in DECODER_LOGGERS:
            logger.removeFilter(REJECT_ALL_RECORDS)
        current_filters: Any = warnings.filters  # A copy, if `catch_warnings` was entered since.
        for filters in (self._filters, current_filters):
            if IGNORE_DECODER_WARNINGS in filters:
                filters.remove(IGNORE_DECODER_WARNINGS)

    def _reset_after_fork(self) -> None:
        """Close the scopes of the parent's other threads, which do not exist in the child."""
        if self._scope_count:
            self._scope_count = 0
            self._restore_settings()
        self._lock.release()
