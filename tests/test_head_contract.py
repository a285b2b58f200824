"""The contract that every head satisfies."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import heads
from heads.kinds import KINDS

HEADS = [
    heads.SCNClassifier(max_nodes=60, iterations=3),
    heads.SCNClassifier(max_nodes=60, search=None),
    heads.RVFLClassifier(nodes=60),
    heads.LinearClassifier(),
    heads.ELMLRFClassifier(maps=128, population=3, iterations=2),
    heads.SwarmMLPClassifier(iterations=3),
    heads.ShadowedSVMClassifier(),
    heads.KernelELMClassifier(max_centres=300),
    heads.KernelELMClassifier(C="auto", max_centres=300),
]
STACK = heads.ELMLRFClassifier(maps=32, inner_maps=(16,), population=2, iterations=1)
parametrize_heads = pytest.mark.parametrize(
    "head",
    [*HEADS, clone(STACK).set_params(image_shape=(8, 8, 1))],
    ids=lambda head: type(head).__name__,
)
X, X_TEST, Y, Y_TEST = train_test_split(
    *load_digits(return_X_y=True), test_size=0.5, random_state=0
)


def test_contract_covers_every_estimator():
    assert {type(head).__name__ for head in HEADS} == set(heads.ESTIMATORS)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([*HEADS, STACK])
def test_head_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def narrow_prototypes(monkeypatch):
    monkeypatch.setattr("heads.prototypes.head.MIN_FEATURE_COUNT", 1)
    monkeypatch.setattr("heads.prototypes.head.MIN_EFFECTIVE_RANK", 0)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([heads.SCNClassifier(max_nodes=30, population=2, iterations=0)])
def test_prototypes_pass_scikit_learn_checks(estimator, check, narrow_prototypes):
    check(estimator)


@pytest.mark.parametrize("head", [HEADS[0], *HEADS[4:6]], ids=lambda head: type(head).__name__)
def test_prototypes_fit_tensors_and_rebuild_from_state_dict(head, device, narrow_prototypes):
    head = clone(head).set_params(population=2, iterations=1)
    assert assert_fits_and_rebuilds(head, device).module_.kind == "prototype_layer"


@parametrize_heads
def test_head_fits_tensors_and_rebuilds_from_state_dict(head, device):
    assert_fits_and_rebuilds(head, device)


def assert_fits_and_rebuilds(head, device):
    features, test_features = (
        torch.tensor(array, dtype=torch.float32, device=device) for array in (X, X_TEST)
    )
    fitted = clone(head).set_params(random_state=0)
    fitted.fit(features, torch.tensor(Y), X_val=test_features[:400], y_val=Y_TEST[:400])
    probabilities = fitted.predict_proba(test_features)
    accuracy = (probabilities.argmax(1) == Y_TEST)[400:].mean()
    assert accuracy > 0.88
    assert probabilities.max(1)[400:].mean() == pytest.approx(accuracy, abs=0.04)
    state = {name: tensor.cpu() for name, tensor in fitted.module_.state_dict().items()}
    rebuilt = KINDS[fitted.module_.kind](**state)
    np.testing.assert_allclose(rebuilt(test_features.cpu()), probabilities, atol=2e-3)
    return fitted


@parametrize_heads
def test_constant_features_and_small_classes_give_finite_probabilities(head):
    width = 64 if getattr(head, "image_shape", None) else 70
    for features in (np.ones((7, width)), np.random.default_rng(0).normal(size=(7, width))):
        fitted = clone(head).fit(features, list("aaaabbc"))
        assert np.isfinite(fitted.predict_proba(features)).all()


@parametrize_heads
def test_invalid_input_raises_descriptive_error(head):
    with pytest.raises(ValueError, match="NaN"):
        clone(head).fit(torch.full((4, 2), torch.nan), [0, 1, 0, 1])
    with pytest.raises(ValueError, match="classes that are not in y"):
        clone(head).fit(X, Y, X_val=X[:1], y_val=[11])
    with pytest.raises(ValueError, match="random_state"):
        clone(head).set_params(random_state="x").fit(X, Y)


def test_head_supports_grid_search_in_pipeline():
    pipeline = make_pipeline(StandardScaler(), heads.SCNClassifier(search=None, random_state=0))
    grid = GridSearchCV(pipeline, {"scnclassifier__max_nodes": np.array([2, 40])}, cv=2).fit(X, Y)
    assert grid.best_params_["scnclassifier__max_nodes"] == 40


@pytest.mark.parametrize("search", ["sca", "pso", "bbo", "random", None])
@pytest.mark.parametrize("head", [HEADS[0], *HEADS[4:6]], ids=lambda head: type(head).__name__)
def test_searching_head_supports_every_optimizer(head, search):
    assert (
        clone(head).set_params(search=search, random_state=0).fit(X, Y).score(X_TEST, Y_TEST) > 0.88
    )


def test_plain_scn_handles_wide_embedding_with_100_classes():
    features, labels = make_classification(
        4000,
        512,
        n_informative=200,
        n_classes=100,
        n_clusters_per_class=1,
        class_sep=3.5,
        random_state=0,
    )
    features, test_features, labels, test_labels = train_test_split(
        features, labels, random_state=0
    )
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, labels)
    fitted = heads.SCNClassifier(search=None, prototypes=False, random_state=0).fit(
        features, labels
    )
    assert (
        fitted.score(test_features, test_labels) > reference.score(test_features, test_labels) - 0.1
    )
