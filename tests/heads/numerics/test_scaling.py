import numpy as np
import torch

from heads.numerics.scaling import Covariance
from tests.heads.digits import X


def test_low_rank_covariance_matches_eigendecomposition():
    centered = X - X.mean(axis=0)
    covariance = Covariance.estimate(torch.tensor(centered), 40)
    variances, axes = np.linalg.eigh(centered.T @ centered / len(X))
    variances, leading = variances[:-6:-1], axes.T[:-6:-1].copy()
    assert len(covariance.variances) == 40
    np.testing.assert_allclose(covariance.variances[:5], variances, rtol=1e-3)
    expected = leading / (variances[:, None] + 50)
    np.testing.assert_allclose(
        covariance.build_power_operator(-1, 50)(torch.tensor(leading)), expected, atol=1e-4
    )
