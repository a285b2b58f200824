"""Choosing devices, and measuring on them."""

import time

import torch

from lightning_app.errors import ConfigError


def select_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is a CUDA GPU if there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError):
        raise ConfigError(f"The device {name!r} is not available. Try cpu.") from None


def get_solver_device(device: torch.device) -> torch.device:
    """Return where heads are fitted: their solvers need float64, which Apple's GPUs lack."""
    return device if device.type == "cuda" else torch.device("cpu")


def get_synchronized_time(device: torch.device) -> float:
    """Return the time in seconds, once `device` has finished its queued work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def is_finite(*tensors: torch.Tensor) -> bool:
    """Return whether no tensor holds NaN or infinity, without allocating a mask."""
    bounds = [
        torch.stack(tensor.detach().aminmax()).float()
        for tensor in tensors
        if tensor.is_floating_point() and tensor.numel()
    ]
    return not bounds or bool(torch.cat(bounds).isfinite().all())
