import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from heads import ShadowedSVMClassifier
from heads.shadowed_svm.fitted import compute_pairwise_margins, compute_svm_scores, is_uncertain
from heads.shadowed_svm.solver import fit_svms
from heads.shadowed_svm.thresholds import compute_acceptance_thresholds

X, Y = load_digits(return_X_y=True)
X, Y = (array[np.random.default_rng(0).permutation(len(Y))] for array in (X / 16, Y))
TRAIN, VAL, TEST = slice(700), slice(700, 1300), slice(1300, None)


def compute_paper_threshold(mu, shadow):
    for step in range(500, -1, -1):
        beta, mu_max = step / 1000, mu.max()
        between = mu[(mu > beta) & (mu < mu_max - beta)]
        weight = between.sum() if shadow == "sum" else len(between)
        if mu[mu <= beta].sum() + (mu_max - mu[mu >= mu_max - beta]).sum() <= weight:
            break
    return mu_max - beta


@given(
    st.integers(0, 999), st.integers(1, 80), st.floats(0.05, 3), st.sampled_from(["sum", "count"])
)
def test_thresholds_match_paper_algorithm(seed, count, concentration, shadow):
    memberships = np.random.default_rng(seed).dirichlet([concentration] * 3, count)
    expected = [compute_paper_threshold(mu, shadow) for mu in memberships.T]
    np.testing.assert_allclose(
        compute_acceptance_thresholds(torch.tensor(memberships), shadow), expected
    )


def test_row_is_certain_only_if_exactly_one_class_accepts_it():
    memberships = torch.tensor([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]])
    assert is_uncertain(memberships, torch.full((3,), 0.5)).tolist() == [True, False, True, True]


@pytest.mark.parametrize(("classes", "rows"), [(10, 999), (10, 300), (10, 150), (3, 20), (2, 999)])
def test_svm_matches_scikit_learn_for_any_kernel_partition(classes, rows, device):
    features, labels = X[TRAIN][Y[TRAIN] < classes], Y[TRAIN][Y[TRAIN] < classes]
    reference = SVC(C=3, gamma=0.1, decision_function_shape="ovo").fit(features, labels)
    [svm] = fit_svms(torch.tensor(features, device=device), torch.tensor(labels), 0.1, [3], rows)
    test_features = torch.tensor(X[TEST], device=device)
    margins = compute_pairwise_margins(test_features, svm).cpu()[:, *np.triu_indices(classes, 1)]
    expected = reference.decision_function(X[TEST]).reshape(len(test_features), -1) * (
        -1 if classes == 2 else 1
    )
    np.testing.assert_allclose(margins, expected, atol=5e-3)
    assert (
        compute_svm_scores(test_features, svm, 0)[0].argmax(1).cpu().numpy()
        == reference.predict(X[TEST])
    ).mean() > 0.995


def fit_two_stages(first_columns, svm_features, **options):
    first_stage = LogisticRegression(max_iter=500).fit(X[TRAIN, first_columns], Y[TRAIN])
    features = np.c_[first_stage.predict_proba(X[:, first_columns]), svm_features]
    head = ShadowedSVMClassifier(stage_one="given", random_state=0, **options)
    return head.fit(features[TRAIN], Y[TRAIN], X_val=features[VAL], y_val=Y[VAL]), features


def test_svm_corrects_only_uncertain_rows_independently_of_batch():
    head, features = fit_two_stages(slice(32), X, descriptor_columns=20)
    before, after = features[TEST, :10].argmax(1), head.predict(features[TEST])
    uncertain = is_uncertain(torch.tensor(features[TEST, :10]), head.module_.thresholds).numpy()
    assert 0 < uncertain.mean() < 1
    assert (after == before)[~uncertain].all()
    assert (after == Y[TEST]).mean() > (before == Y[TEST]).mean() + 0.05
    assert [head.predict(row[None])[0] for row in features[TEST][:40]] == after[:40].tolist()


def test_uninformative_svm_is_unused_unless_blends_is_none():
    noise = np.random.default_rng(0).normal(size=X.shape)
    head, features = fit_two_stages(slice(64), noise, blends=[1])
    assert (head.predict(features) == features[:, :10].argmax(1)).all()
    paper_head, _ = fit_two_stages(slice(64), noise, blends=None)
    assert paper_head.score(features[TEST], Y[TEST]) < head.score(features[TEST], Y[TEST]) - 0.05


def test_cross_fitted_prediction_is_independent_of_own_label():
    head, features = fit_two_stages(slice(32), X)
    is_corrected = (head.predict(features[VAL]) == Y[VAL]) & (
        features[VAL, :10].argmax(1) != Y[VAL]
    )
    rows = [VAL.start + is_corrected.argmax()]
    # As the only validation sample, it alone decides that the SVM is used, but not for itself.
    head.fit(features[TRAIN], Y[TRAIN], X_val=features[rows], y_val=Y[rows])
    assert head.predict(features[rows]) == Y[rows] != head.val_answers_.item()
