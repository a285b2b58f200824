import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from heads.numerics.calibration import fit_temperature
from tests.heads.digits import TARGETS, Y


def test_temperature_minimizes_log_loss():
    scores = 5 * (np.random.default_rng(0).normal(size=TARGETS.shape) + 2 * TARGETS)
    best = minimize_scalar(
        lambda t: -(log_softmax(scores / t, 1) * TARGETS).sum(), bounds=(0.1, 50)
    )
    assert fit_temperature(torch.tensor(scores), torch.tensor(Y)) == pytest.approx(best.x, rel=0.02)
