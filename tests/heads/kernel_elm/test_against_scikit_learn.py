import numpy as np
import pytest
import torch
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler, normalize

from heads import KernelELMClassifier


def test_kernel_elm_matches_kernel_ridge():
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 2, (120, 30)), rng.integers(3, size=120)
    standard = StandardScaler().fit(X[:80]).transform(X)
    unit = normalize(np.c_[standard, np.ones(120)])
    # A large constant in the kernel is a bias without a penalty.
    kernel = np.exp(2 * (unit @ unit[:80].T - 1)) + 1e5
    peer = KernelRidge(alpha=0.2, kernel="precomputed").fit(kernel[:80], np.eye(3)[y[:80]])
    head = KernelELMClassifier(sharpness=2, C=5).fit(X[:80], y[:80])
    scores = head.module_.scores(torch.tensor(X[80:]))
    np.testing.assert_allclose(scores, peer.predict(kernel[80:]), atol=1e-3)


def test_kernel_elm_handles_tiny_penalty_and_reports_overflow():
    X = np.random.default_rng(0).normal(size=(900, 2)).astype(np.float32)
    y = X[:, 0] > X[:, 1] ** 2
    assert KernelELMClassifier(C=1e12).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9
    X[:2] = np.finfo(np.float32).max
    with pytest.raises(ValueError, match="too large"):
        KernelELMClassifier().fit(torch.tensor(X), y)


@pytest.mark.parametrize("width", [3, 100], ids=["needs float64", "float32"])
def test_kernel_elm_on_many_rows_matches_nystroem(width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, width)).astype(np.float32)
    y = (np.sin(3 * X[:, 0]) > X[:, 1]).astype(int)
    module = KernelELMClassifier(max_centres=300, C=100, random_state=0).fit(X, y).module_
    unit = normalize(np.c_[StandardScaler().fit_transform(X), np.ones(len(X))])
    # Between unit vectors, exp(cos - 1) is a Gaussian kernel.
    spanned = Nystroem(gamma=0.5, n_components=len(module.centres)).fit(module.centres.double())
    expected = Ridge(0.01).fit(rows := spanned.transform(unit), np.eye(2)[y]).predict(rows)
    np.testing.assert_allclose(module.scores(torch.tensor(X)), expected, atol=5e-3)
