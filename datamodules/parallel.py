"""Ordered parallel `map` in threads or processes, with bounded prefetching."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

PR_SET_PDEATHSIG = 1


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, using `worker_count` threads.

    Unlike `Executor.map`, it buffers only two results per thread.
    """
    pool = ThreadPoolExecutor(worker_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)
    # A consumer that knows the length leaves this generator unfinished. Python ignores exceptions
    # while it closes one, so waiting for the threads then would swallow a KeyboardInterrupt.
    while pending:
        yield pending.popleft().result()


def can_fork() -> bool:
    """Return whether workers can be forked. Spawning would reimport torch and the main script."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def map_in_processes[Result](
    function: Callable[[Any], Result], items: Iterable[Any], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, using `worker_count` forked processes.

    Use it instead of `map_in_threads` for work that holds the GIL.
    """
    dataset: Any = list(items)
    yield from DataLoader(
        dataset,
        batch_size=None,
        num_workers=worker_count,
        collate_fn=function,
        multiprocessing_context="fork",
        worker_init_fn=partial(_initialize_worker, os.getpid()),
        generator=torch.Generator(),  # The default would advance the global random state.
    )


def _initialize_worker(parent_pid: int, worker_index: int) -> None:
    """Make the worker exit with its parent, and ignore SIGINT.

    A worker with unsent results would otherwise outlive its parent and delay the exit on Ctrl-C.
    """
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # The parent exited before `prctl` took effect.
        os._exit(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # The parent's garbage may hold GPU memory, which only the parent can free.
