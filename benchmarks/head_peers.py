"""The scikit-learn estimators that each head is compared with."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.svm import SVC

Array = NDArray[Any]


class TwoStageClassifier(BaseEstimator):  # type: ignore[misc]
    """Logistic regression, then an untuned SVC for samples with a top probability below 0.75."""

    def fit(self, features: Array, labels: Array) -> Self:
        self.first_stage_ = LogisticRegression(C=0.1, max_iter=200).fit(features, labels)
        self.second_stage_ = SVC(C=2, cache_size=1000).fit(features, labels)
        return self

    def predict(self, features: Array) -> Array:
        probabilities = self.first_stage_.predict_proba(features)
        predicted: Array = probabilities.argmax(axis=1)
        if (is_uncertain := probabilities.max(axis=1) < 0.75).any():
            predicted[is_uncertain] = self.second_stage_.predict(features[is_uncertain])
        return predicted


class KernelRidgeClassifier(BaseEstimator):  # type: ignore[misc]
    """Between unit vectors, this Gaussian kernel is `exp(cos - 1)`."""

    def fit(self, features: Array, labels: Array) -> Self:
        targets = np.eye(labels.max() + 1, dtype=features.dtype)[labels]
        self.ridge_ = KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(features, targets)
        return self

    def predict(self, features: Array) -> Array:
        return np.asarray(self.ridge_.predict(features).argmax(axis=1))


def _build_random_layer(
    width: int, node_count: int, activation: Callable[[Array, Array], Array]
) -> Any:
    weights = np.random.default_rng(0).standard_normal((width, node_count), np.float32) / width**0.5
    return FunctionTransformer(lambda inputs: activation(inputs @ weights, inputs))


def _build_rvfl_steps(row_count: int, width: int) -> list[Any]:
    layer = _build_random_layer(
        width, 700, lambda sums, inputs: np.hstack([expit(1.6 * sums), inputs / 4])
    )
    return [layer, RidgeClassifierCV((10, 100, 1000))]


def _build_elm_steps(row_count: int, width: int) -> list[Any]:
    return [_build_random_layer(width, 384, lambda sums, _: sums.clip(0)), RidgeClassifier(100)]


def _build_mlp_steps(row_count: int, width: int) -> list[Any]:
    """Early stopping needs over 500 rows: a smaller 10% validation split stops it too soon."""
    return [MLPClassifier((300,), early_stopping=row_count > 500, random_state=0)]


LOGISTIC = "LogisticRegression"
STEP_BUILDERS: dict[str, Callable[[int, int], list[Any]]] = {
    LOGISTIC: lambda *_: [LogisticRegression(C=0.1, max_iter=200)],
    "MLPClassifier, 300 nodes": _build_mlp_steps,
    "700 random nodes, links, RidgeClassifierCV": _build_rvfl_steps,
    "384 random nodes, RidgeClassifier": _build_elm_steps,
    "LogisticRegression, then SVC": lambda *_: [TwoStageClassifier()],
    "KernelRidge": lambda *_: [Normalizer(), KernelRidgeClassifier()],
}
PEERS = {
    "linear": LOGISTIC,
    "kernel_elm": "KernelRidge",
    **dict.fromkeys(("sca_scn", "scn", "bbo_mlp", "pso_mlp"), "MLPClassifier, 300 nodes"),
    "rvfl": "700 random nodes, links, RidgeClassifierCV",
    **dict.fromkeys(("elm_lrf", "pso_elm_lrf"), "384 random nodes, RidgeClassifier"),
    "shadowed_svm": "LogisticRegression, then SVC",
}


def build_peer(name: str, row_count: int, width: int) -> Any:
    return make_pipeline(StandardScaler(), *STEP_BUILDERS[name](row_count, width))
