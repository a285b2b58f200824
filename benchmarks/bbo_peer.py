"""The mealpy side of `benchmarks.bbo`: prints the seconds per generation of each of its BBOs."""

import json
import sys
from statistics import median
from typing import Any

import numpy as np
from mealpy import BBO, FloatVar

problem = np.load(sys.argv[1])
features, targets = problem["features"].astype(float), problem["targets"].astype(float)


def compute_cost(weights: Any) -> float:
    hidden, output = weights[: 33 * 17].reshape(33, 17), weights[33 * 17 :].reshape(5, 34)
    activations = 1 / (1 + np.exp(-features @ hidden.T))
    predicted = 1 / (1 + np.exp(-(activations @ output[:, :-1].T + output[:, -1])))
    return float(((predicted - targets) ** 2).mean())


np.testing.assert_allclose(
    [compute_cost(weights) for weights in problem["start"]], problem["costs"], rtol=1e-3
)
bound = np.full(problem["start"].shape[1], 10.0)
task = {
    "obj_func": compute_cost,
    "bounds": FloatVar(-bound, bound),
    "minmax": "min",
    "log_to": None,
}
seconds = {}
for optimizer_class, generation_count in ((BBO.OriginalBBO, 3), (BBO.DevBBO, 30)):
    optimizer = optimizer_class(epoch=generation_count, pop_size=200, p_m=0.005, n_elites=2)
    optimizer.solve(task, seed=0)
    seconds[f"{optimizer_class.__name__}_seconds"] = median(optimizer.history.list_epoch_time)
print(json.dumps(seconds))
