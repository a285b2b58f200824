"""What the processes of a run do together outside Lightning's own loop."""

import os
import threading
from datetime import timedelta
from functools import cache
from typing import Any

import torch.distributed as dist

from lightning_app.errors import ConfigError

_WORKERS_AVAILABLE = threading.Lock()


def is_rank_zero() -> bool:
    """Return whether this is the one process that writes. It is known before training starts."""
    names = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in names)


def get_torchrun_arguments() -> dict[str, int]:
    """Return the Trainer's `devices` and `num_nodes` if torchrun started this process."""
    if not dist.is_available() or not dist.is_torchelastic_launched():
        return {}
    local_size, world_size = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
    return {"devices": local_size, "num_nodes": world_size // local_size}


def claim_worker_processes() -> None:
    """Raise `ConfigError` at the second call: the other ranks exit after one command."""
    if not _WORKERS_AVAILABLE.acquire(blocking=False):
        raise ConfigError("A script can call lightning_app.train with several devices only once.")


def wait_for_all_ranks() -> None:
    if _is_distributed():
        dist.barrier(_get_long_timeout_group())


def broadcast_object[Value](value: Value) -> Value:
    """Return rank 0's `value` on every rank."""
    values = [value]
    if _is_distributed():
        dist.broadcast_object_list(values, src=0, group=_get_long_timeout_group())
    return values[0]


def gather_objects[Value](value: Value) -> list[Value]:
    """Return every rank's `value`, in order, on rank 0. The other ranks get an empty list."""
    if not _is_distributed():
        return [value]
    values: list[Any] = [None] * dist.get_world_size() if dist.get_rank() == 0 else []
    dist.gather_object(value, values or None, dst=0, group=_get_long_timeout_group())
    return values


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@cache
def _get_long_timeout_group() -> Any:
    """Between two runs, the other ranks may wait for rank 0's heads beyond the usual 30 minutes."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=14))
