"""Undoing what Lightning and torch change in the process during training."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Advice from Lightning that concerns Headway's code, not anything that a user can change.
IRRELEVANT_WARNINGS = (
    ".*sync_dist=True",
    ".*smaller than the logging interval",
    ".*GPU available but not used",
    ".*LeafSpec",
    ".*in eval mode at the start of training",
    ".*No device id is provided",
)


@contextmanager
def preserve_global_state() -> Iterator[None]:
    """Silence Lightning within the block, and afterwards restore the process's state.

    That is the environment, warning filters, signal handlers, Lightning's log levels, and torch's
    random generators and determinism flags.
    """
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        stack.enter_context(warnings.catch_warnings())
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, handler)

        # Importing these changes the state above, and sets the levels below.
        import pytorch_lightning  # noqa: F401
        import torch

        for message in IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        # Reading the generator of a GPU would initialize CUDA, which a CPU run does not need.
        gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(range(gpu_count), device_type="cuda"))
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        stack.callback(
            _restore_determinism,
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        yield


def _restore_determinism(is_enabled: bool, warn_only: bool) -> None:
    import torch

    is_unchanged = torch.are_deterministic_algorithms_enabled() == is_enabled and (
        torch.is_deterministic_algorithms_warn_only_enabled() == warn_only
    )
    if not is_unchanged:  # The call imports torch's compiler, which takes a second.
        torch.use_deterministic_algorithms(is_enabled, warn_only=warn_only)


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(
        {name: value for name, value in saved.items() if os.environ.get(name) != value}
    )
