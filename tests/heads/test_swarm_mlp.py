import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax
from sklearn.datasets import load_wine

from heads import SwarmMLPClassifier
from tests.heads.digits import TARGETS, X, Y, predict_least_squares


@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
def test_search_cost_matches_fitted_module_loss(loss):
    features, labels = load_wine(return_X_y=True)
    options = {"readout": "searched", "loss": loss, "bound": 3, "population": 60, "iterations": 80}
    head = SwarmMLPClassifier(random_state=0, **options).fit(features, labels)
    scores, targets = head.module_.scores(torch.tensor(features)).numpy(), np.eye(3)[labels]
    expected_costs = {
        "mse": ((expit(scores) - targets) ** 2).mean(),
        "cross_entropy": -(log_softmax(scores, 1) * targets).sum(1).mean(),
    }
    assert head.curves_["search_cost"][-1] == pytest.approx(expected_costs[loss], rel=1e-3)
    assert head.score(features, labels) > 0.9


def test_wide_mlp_searches_node_subset_on_residual():
    features = np.c_[X, X**2]
    options = {"components": 70, "hidden": 130, "population": 10, "random_state": 0}
    searched, drawn = (
        SwarmMLPClassifier(search=search, **options).fit(features, Y) for search in ("pso", None)
    )
    is_unchanged = (searched.module_.hidden_weight == drawn.module_.hidden_weight).all(dim=0)
    assert is_unchanged.tolist() == [False] * 64 + [True] * 66
    errors = []
    for module in (searched.module_, drawn.module_):
        hidden = module.expand_features(torch.tensor(features) - module.mean).numpy()
        errors.append(((TARGETS - predict_least_squares(hidden)) ** 2).sum())
    assert errors[0] < errors[1]
