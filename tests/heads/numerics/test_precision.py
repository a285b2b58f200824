"""`exact_inference` and torch's process-wide precision flags."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch.backends import cuda, cudnn, mkldnn

from heads.numerics.precision import exact_inference

OPERATOR_SETTINGS = (cudnn.conv, cudnn.rnn, cuda.matmul, mkldnn.conv, mkldnn.matmul)
HOST_STATEMENTS = [
    "pass",
    "cudnn.benchmark = True; cudnn.allow_tf32 = False",
    "cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'ieee'",
    "cudnn.conv.fp32_precision = 'ieee'; cuda.matmul.fp32_precision = 'tf32'",
]


def run_forked(function, *arguments):
    """Isolate `function`, because torch's public API cannot reset the flags to their defaults."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def get_flags():
    settings = (torch.backends, cudnn, *OPERATOR_SETTINGS)
    flags = {"fp32_precision": [setting.fp32_precision for setting in settings]}
    for name, getter in {
        "benchmark": lambda: cudnn.benchmark,
        "cudnn_tf32": lambda: cudnn.allow_tf32,
        "matmul_tf32": lambda: cuda.matmul.allow_tf32,
        "matmul_precision": torch.get_float32_matmul_precision,
    }.items():
        try:
            flags[name] = getter()
        except RuntimeError:
            flags[name] = "unreadable"
    return flags


def record_flags(host_statement):
    exec(host_statement)
    before = get_flags()
    with exact_inference():
        inside = get_flags()
    return before, inside, get_flags()


@pytest.mark.parametrize("host_statement", HOST_STATEMENTS)
def test_flags_are_overridden_and_restored(host_statement):
    before, inside, after = run_forked(record_flags, host_statement)
    assert set(inside["fp32_precision"]) == {"ieee"} and inside["benchmark"] is False
    assert inside["matmul_tf32"] is False and inside["matmul_precision"] == "highest"
    assert inside["cudnn_tf32"] is False or before["cudnn_tf32"] == "unreadable"
    assert after == before


def record_later_change(uses_scope):
    if uses_scope:
        record_flags("pass")
    torch.backends.fp32_precision = "ieee"
    return get_flags()


def test_inherited_flags_still_inherit_after_exit():
    assert run_forked(record_later_change, True) == run_forked(record_later_change, False)


def test_flags_stay_overridden_until_last_thread_exits():
    entered, may_exit = threading.Event(), threading.Event()

    def hold_scope():
        with exact_inference():
            entered.set()
            may_exit.wait()

    before, thread = get_flags(), threading.Thread(target=hold_scope)
    with exact_inference():
        thread.start()
        entered.wait()
    while_thread_inside = get_flags()
    may_exit.set()
    thread.join()
    assert set(while_thread_inside["fp32_precision"]) == {"ieee"}
    assert get_flags() == before != while_thread_inside
    assert torch.is_grad_enabled()
