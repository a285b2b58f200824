"""Settings of the whole process, which only the command line may change."""

import ctypes
import gc
import importlib.util
import logging
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lightning_app.log import LOGGER

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's `mallopt`


class _PrintHandler(logging.Handler):
    """Unlike `StreamHandler`, it lets `BrokenPipeError` reach the command line."""

    def __init__(self, use_stderr: bool) -> None:
        super().__init__()
        self._use_stderr = use_stderr

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr if self._use_stderr else sys.stdout, flush=True)


@contextmanager
def print_log_messages(use_stderr: bool = False) -> Iterator[None]:
    """Print Headway's log messages within the block, to standard output unless `use_stderr`."""
    handler, level, propagate = _PrintHandler(use_stderr), LOGGER.level, LOGGER.propagate
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(level)
        LOGGER.propagate = propagate


@contextmanager
def reduce_garbage_collection() -> Iterator[None]:
    """Collect rarely. Importing torch and timm makes many objects and no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor's memory to the kernel.

    Faulting those pages in again costs a fifth of a training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Older versions refuse a threshold above 32 MiB.
        if mallopt(M_MMAP_THRESHOLD, 2**27) or mallopt(M_MMAP_THRESHOLD, 2**25):
            mallopt(M_TRIM_THRESHOLD, 2**29)


def preload_metrics() -> None:
    """Import `evaluation.metrics` with only the part of torchmetrics that it uses.

    torchmetrics' `__init__` files import the image and audio metrics, and with them torchvision and
    torch's compiler, which would double the time of a small evaluation. This skips those files. It
    is only an optimization: if it fails, or afterwards, an ordinary import gets the whole package.
    """
    if "torchmetrics" in sys.modules:
        return
    try:
        with suppress(ImportError, AttributeError):
            for name in ("torchmetrics", "torchmetrics.functional"):
                if spec := importlib.util.find_spec(name):
                    sys.modules[name] = importlib.util.module_from_spec(spec)
                    vars(sys.modules[name])["_logger"] = logging.getLogger("torchmetrics")
            importlib.import_module("lightning_app.evaluation.metrics")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchmetrics"]:
            del sys.modules[name]
