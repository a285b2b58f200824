"""Arithmetic that gives the same answers on every device."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

UNCHANGED_CUDNN_FLAGS = dict.fromkeys(
    ("enabled", "benchmark", "benchmark_limit", "deterministic", "fp32_precision")
)

_lock = threading.Lock()
_scope_count = 0
_restore_callbacks = ExitStack()


@contextmanager
def exact_inference() -> Iterator[None]:
    """Disable gradients and TF32, whose rounding would let a GPU and a CPU give different labels.

    torch's precision flags are process-wide: the first scope to enter overrides them, and the
    last to exit restores them.
    """
    global _scope_count, _restore_callbacks
    with _lock:
        if not _scope_count:
            _restore_callbacks = _override_flags()
        _scope_count += 1
    try:
        with torch.no_grad():
            yield
    finally:
        with _lock:
            _scope_count -= 1
            if not _scope_count:
                _restore_callbacks.close()


def _override_flags() -> ExitStack:
    """Select IEEE float32 on all backends. Closing the returned stack restores the flags."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    matmul_settings = (backends.cuda.matmul, mkldnn.matmul)
    with ExitStack() as stack:
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False
        # The getters of torch's older API raise RuntimeError while they disagree with
        # `fp32_precision`. If they agree on entry, they must stay readable for other threads.
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                stack.enter_context(cudnn.flags(allow_tf32=False, **UNCHANGED_CUDNN_FLAGS))
                stack.callback(setattr, cudnn, "allow_tf32", True)  # `flags` reads it on exit.
        with suppress(RuntimeError):
            if (matmul_precision := torch.get_float32_matmul_precision()) != "highest":
                for setting in matmul_settings:
                    stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                stack.callback(torch.set_float32_matmul_precision, matmul_precision)
                torch.set_float32_matmul_precision("highest")
        # Parents first, so that a setting that inherits its value is never written.
        for setting in (backends, cudnn, cudnn.conv, cudnn.rnn, mkldnn.conv, *matmul_settings):
            if setting.fp32_precision != "ieee":
                stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = "ieee"
        return stack.pop_all()
