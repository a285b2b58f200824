"""Check on a CPU that every search iteration meets the constraints of CUDA graph capture."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import heads
from heads.numerics.cuda_graph import WARMUP_CALL_COUNT
from heads.search import OPTIMIZERS, base

HOST_SYNC_FUNCTIONS = {
    *("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal"),
    *("tensor", "as_tensor", "new_tensor", "nonzero", "masked_select", "unique", "bincount"),
    *(f"linalg_{name}" for name in ("cholesky", "solve", "inv", "eigh", "svd", "lstsq")),
}


class CaptureConstraintMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in HOST_SYNC_FUNCTIONS
        if function.__name__ in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else args[1:2]:
                assert not isinstance(index, list)
                assert getattr(index, "dtype", None) != torch.bool
        return function(*args, **kwargs or {})


@pytest.fixture
def captured_steps(monkeypatch):
    """Run each step under the constraints of graph capture, and return the list of calls."""
    steps = []

    def build_fake_runner(step, device, generator):
        def run_step():
            steps.append(step)
            if steps.count(step) <= WARMUP_CALL_COUNT:
                return step()
            # A tensor created without an explicit device is on the wrong one, as on a GPU.
            with torch.device("meta"), CaptureConstraintMode():
                return step()

        return run_step

    monkeypatch.setattr(base, "CudaGraphRunner", build_fake_runner)
    return steps


def run_search(cost):
    optimizer = OPTIMIZERS["sca"](iterations=10, replay=True)
    optimizer.minimise(cost, torch.rand(4, 3), 1, torch.Generator())


@pytest.mark.parametrize(
    "cost",
    [
        lambda x: x.sum(1) / x.max().item(),
        lambda x: x.sum(1) + x[x > 0].sum(),
        lambda x: x.sum(1) + torch.arange(4),
    ],
)
def test_capture_constraints_reject_uncapturable_costs(captured_steps, cost):
    with pytest.raises((AssertionError, RuntimeError)):
        run_search(cost)
    assert len(captured_steps) == WARMUP_CALL_COUNT + 1


SEARCHES = {
    "scn": (heads.SCNClassifier(max_nodes=15), (8,)),
    "paper scn": (heads.SCNClassifier(max_nodes=2, orthogonal=False, components=None), (8,)),
    "mlp": (heads.SwarmMLPClassifier(hidden=8), (8,)),
    "mlp in dual form": (heads.SwarmMLPClassifier(hidden=60), (8,)),
    "paper mlp": (heads.SwarmMLPClassifier(readout="searched", loss="mse"), (8,)),
    "elm on pixels": (heads.ELMLRFClassifier(maps=8), (12, 12, 3)),
    "elm on embeddings": (heads.ELMLRFClassifier(maps=8), (8,)),
    "paper elm": (heads.ELMLRFClassifier(maps=4, filters="random", field=3), (12, 12, 1)),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", SEARCHES)
def test_search_iteration_has_no_host_device_transfer(captured_steps, name, optimizer):
    head, shape = SEARCHES[name]
    head.set_params(search=optimizer, iterations=10, population=4, random_state=0)
    head.fit(np.random.default_rng(0).random((40, *shape), np.float32), np.arange(40) % 3)
    assert len(captured_steps) >= 10
