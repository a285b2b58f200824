import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.inputs import generate_embeddings
from heads import ELMLRFClassifier, LinearClassifier, SCNClassifier, SwarmMLPClassifier
from heads.numerics.leave_one_out import compute_leave_one_out_scores
from heads.numerics.ridge import solve_ridge
from heads.prototypes.readout import build_discriminant
from heads.scn.basis import Basis
from heads.scn.scoring import NodeScorer
from tests.heads.digits import TARGETS, X, Y, predict_least_squares

WIDE = np.c_[X, np.sqrt(X)]


@pytest.mark.parametrize("row_count", [40, 300], ids=["fewer rows than features", "more rows"])
def test_default_node_is_sigmoid_of_cosine_to_training_row(row_count):
    train, test = WIDE[:row_count], WIDE[-50:]
    module = SwarmMLPClassifier(search=None, random_state=0).fit(train, Y[:row_count]).module_
    scaler, is_varying = StandardScaler().fit(train), train.std(axis=0) > 0
    directions = [normalize(scaler.transform(part)[:, is_varying]) for part in (test, train)]
    expected = expit(5 * (directions[0] @ directions[1].T - 0.8))
    actual = module.expand_features(torch.tensor(test) - module.mean)[:, :row_count]
    np.testing.assert_allclose(np.sort(actual, axis=1), np.sort(expected, axis=1), atol=1e-4)


@given(st.integers(2, 5), st.sampled_from([3, 80]), st.floats(0.1, 30))
def test_discriminant_matches_penalized_linear_discriminant_analysis(class_count, width, penalty):
    rng = np.random.default_rng(class_count)
    labels = np.r_[np.arange(class_count), rng.integers(class_count, size=45)]
    design = rng.normal(size=(len(labels), width)) + rng.normal(size=(class_count, width))[labels]
    design -= design.mean(axis=0)
    means = np.stack([design[labels == label].mean(axis=0) for label in range(class_count)])
    deviations = design - means[labels]
    covariance = (deviations.T @ deviations + penalty * np.eye(width)) / len(labels)
    weight = np.linalg.solve(covariance, means.T)
    expected = design @ weight - (means @ weight).diagonal() / 2

    inputs, targets = torch.tensor(design), torch.tensor(np.eye(class_count)[labels])
    solution = solve_ridge(lambda rows: rows, inputs, targets, penalty)
    correction = build_discriminant(solution.explained_scatter, targets.sum(dim=0))
    actual = correction.apply(inputs @ solution.weight + solution.bias)
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("width", [20, 64], ids=["primal", "dual"])
def test_leave_one_out_scores_match_refits(width):
    design, targets = X[:40, :width] - X[:40, :width].mean(axis=0), TARGETS[:40]
    expected = cross_val_predict(Ridge(30.0), design, targets, cv=LeaveOneOut())
    actual = compute_leave_one_out_scores(torch.tensor(design), torch.tensor(targets), 30.0)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    "head",
    [SCNClassifier(max_nodes=150), SwarmMLPClassifier(hidden=200), ELMLRFClassifier(maps=200)],
    ids=lambda head: type(head).__name__,
)
def test_search_reaches_logistic_regression_with_many_classes(head):
    train, test = (generate_embeddings(2400, 128, 50, seed) for seed in (0, 1))
    expected = max(LinearClassifier(C=C).fit(*train).score(*test) for C in (0.03, 0.1))
    head.set_params(search_rows=500, random_state=0)
    searched = head.fit(*train).score(*test)
    assert searched > expected - 0.02
    assert searched > head.set_params(search=None).fit(*train).score(*test) + 0.02


@pytest.mark.parametrize("C", [None, 3.0])
def test_probabilities_are_calibrated_without_validation_data(C):
    train, (features, labels) = (generate_embeddings(count, 128, 5, count) for count in (300, 2000))
    head = ELMLRFClassifier(search=None, C=C, random_state=0).fit(*train)
    assert head.score(*train) > head.score(features, labels) + 0.3
    confidence = head.predict_proba(features).max(axis=1).mean()
    assert confidence == pytest.approx(head.score(features, labels), abs=0.12)


def test_copies_of_rows_do_not_make_probabilities_overconfident():
    (rows, row_labels), test = (generate_embeddings(count, 128, 5, count) for count in (150, 2000))
    groups = np.arange(450) % 150
    head = SwarmMLPClassifier(population=3, iterations=1, random_state=0)
    head.fit(rows[groups], row_labels[groups], groups=groups)
    assert head.predict_proba(test[0]).max(axis=1).mean() < head.score(*test) + 0.1


def generate_clusters(labels, noise, seed):
    centers = np.random.default_rng(0).normal(size=(labels.max() + 1, 128))
    return centers[labels] + np.random.default_rng(seed).normal(
        0, noise, (len(labels), 128)
    ), labels


@pytest.mark.parametrize(("class_size", "max_loss"), [(1, 2.0), (2, 1.4), (3, 1.4), (5, 1.4)])
def test_few_rows_per_class_beat_uniform_log_loss_of_2_3(class_size, max_loss):
    train = generate_clusters(np.arange(10).repeat(class_size), 1.5, seed=1)
    features, labels = generate_clusters(np.arange(500) % 10, 1.5, seed=2)
    head = SwarmMLPClassifier(iterations=1, random_state=0).fit(*train)
    assert head.module_.kind == "prototype_layer"
    assert log_loss(labels, head.predict_proba(features)) < max_loss


def test_noisy_copies_of_rows_cost_no_accuracy():
    rows, labels = generate_clusters(np.arange(50) % 5, 3.5, seed=1)
    test, groups = generate_clusters(np.arange(2000) % 5, 3.5, seed=2), np.arange(150) % 50
    copies = rows[groups] + np.random.default_rng(3).normal(0, 0.3, (150, 128))
    head = SwarmMLPClassifier(search=None, random_state=0)
    expected = head.fit(rows, labels).score(*test)
    assert head.fit(copies, labels[groups], groups=groups).score(*test) > expected - 0.02


def test_groups_that_span_classes_keep_probabilities_calibrated():
    train, (features, labels) = (generate_clusters(np.arange(90) // 30, 4, seed) for seed in (1, 2))
    head = SwarmMLPClassifier(search=None, random_state=0)
    expected = log_loss(labels, head.fit(*train).predict_proba(features))
    head.fit(*train, groups=np.arange(90) % 30)
    assert log_loss(labels, head.predict_proba(features)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("rank", [1, 3])
def test_classes_along_a_line_in_wide_features_are_separated(rank):
    rng = np.random.default_rng(0)
    latent = rng.uniform(0, 5, (800, rank))
    features, labels = latent @ rng.normal(size=(rank, 100)), latent[:, 0].astype(int)
    head = SCNClassifier(max_nodes=40, random_state=0).fit(features[:500], labels[:500])
    assert head.score(features[500:], labels[500:]) > 0.9


def test_direct_links_classify_if_no_node_is_accepted():
    head = SCNClassifier(search=None, contraction=0.01, random_state=0).fit(WIDE, Y)
    assert head.n_nodes_ == 0 and head.score(WIDE, Y) > 0.9


def test_search_that_keeps_the_defaults_changes_nothing(monkeypatch):
    monkeypatch.setattr("heads.prototypes.proxy.DISTANCE_COST", 1e9)
    searched, unsearched = (
        SwarmMLPClassifier(search=search, hidden=50, iterations=1, random_state=0).fit(WIDE, Y)
        for search in ("bbo", None)
    )
    np.testing.assert_array_equal(searched.predict_proba(WIDE), unsearched.predict_proba(WIDE))


def test_each_pool_is_scored_after_the_earlier_selections():
    inputs, nodes = torch.tensor(X / 16).float(), torch.tensor(X[:60] / 40 - 0.1).float()
    basis, pools = Basis(torch.tensor(TARGETS).float(), 10, 0.999999), nodes[3:].view(3, 19, -1)
    hidden = (inputs @ nodes[:3].T).sigmoid()
    basis.add_nodes(hidden.T)
    actual = NodeScorer(inputs, basis, None, True, torch.Generator()).select_in_sequence(pools)
    for pool, index in zip(pools, actual, strict=True):
        layers = [np.c_[hidden, (inputs @ node).sigmoid()] for node in pool]
        errors = [((TARGETS - predict_least_squares(layer)) ** 2).sum() for layer in layers]
        assert index == np.argmin(errors)
        hidden = layers[index]


def test_scn_selects_distinct_rows_that_fit_better_than_random_ones():
    selected, drawn = (
        SCNClassifier(search=None, max_nodes=40, candidates=count, random_state=0).fit(WIDE, Y)
        for count in (20, 1)
    )
    assert selected.module_.hidden_weight.unique(dim=1).shape[1] == selected.n_nodes_ == 40
    assert selected.curves_["training_rmse"][-1] < 0.97 * drawn.curves_["training_rmse"][-1]


@pytest.mark.parametrize(
    "head",
    [
        SCNClassifier(prototypes=False, max_nodes=5),
        SCNClassifier(components=None, max_nodes=5),
        SwarmMLPClassifier(prototypes=False),
        SwarmMLPClassifier(readout="searched"),
        SwarmMLPClassifier(components=10),
        ELMLRFClassifier(filters="random", maps=8),
    ],
)
def test_settings_of_the_papers_turn_prototypes_off(head):
    assert head.set_params(iterations=1).fit(WIDE, Y).module_.kind != "prototype_layer"
