import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from heads.adapter import ScikitLearnHead
from heads.kinds import KINDS
from tests.heads.digits import X, Y

TRAIN, TEST = slice(400), slice(400, None)
ESTIMATORS = {
    "pipeline": make_pipeline(StandardScaler(), LogisticRegression()),
    "zero_probabilities": DecisionTreeClassifier(random_state=0),
    "decision_function": RidgeClassifier(),
    "predict_only": OutputCodeClassifier(RidgeClassifier(), code_size=4, random_state=0),
}


@pytest.mark.parametrize("class_count", [2, 10])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_match_plain_estimator(name, class_count, device):
    labels = np.array(list("jihgfedcba"))[Y % class_count]
    reference = clone(ESTIMATORS[name]).fit(X[TRAIN], labels[TRAIN])
    head = clone(ScikitLearnHead(ESTIMATORS[name], device=device)).fit(X[TRAIN], labels[TRAIN])
    np.testing.assert_array_equal(head.predict(X[TEST]), reference.predict(X[TEST]))
    assert np.isfinite(head.predict_proba(X[TEST])).all()
    for row_count in (0, 3):
        scores = head.module_.scores(torch.tensor(X[:row_count], device=device))
        assert (scores.shape, scores.device.type) == ((row_count, class_count), device)


def test_scores_are_log_probabilities():
    reference = clone(ESTIMATORS["pipeline"]).fit(X, Y)
    scores = ScikitLearnHead(ESTIMATORS["pipeline"]).fit(X, Y).compute_scores(torch.tensor(X))
    np.testing.assert_allclose(scores.exp(), reference.predict_proba(X), atol=1e-9)


def test_binary_score_difference_matches_decision_function():
    scores = ScikitLearnHead(SVC()).fit(X, Y % 2).compute_scores(torch.tensor(X))
    np.testing.assert_allclose(scores.diff()[:, 0], SVC().fit(X, Y % 2).decision_function(X))


def test_one_versus_one_svm_gives_one_score_per_class():
    head = ScikitLearnHead(SVC(decision_function_shape="ovo")).fit(X, Y)
    expected = SVC().fit(X, Y).decision_function(X)
    np.testing.assert_allclose(head.compute_scores(torch.tensor(X)), expected)


def test_only_unset_random_states_are_seeded():
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(5))
    first, repeated, other = (
        ScikitLearnHead(pipeline, random_state=seed).fit(X, Y).predict_proba(X)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
    assert pipeline[-1].random_state is None and not hasattr(pipeline[-1], "classes_")
    head = ScikitLearnHead(RandomForestClassifier(5, random_state=7), random_state=0).fit(X, Y)
    assert head.module_.estimator.random_state == 7


def test_in_place_transformer_does_not_modify_features():
    features = torch.tensor(X)
    pipeline = make_pipeline(StandardScaler(copy=False), RidgeClassifier())
    ScikitLearnHead(pipeline).fit(features, Y).predict(features)
    np.testing.assert_array_equal(features, X)


def test_only_adapter_module_is_not_serializable():
    module = ScikitLearnHead(RidgeClassifier()).fit(X, Y).module_
    assert not module.is_serializable and module.kind not in KINDS
    assert all(head_class.is_serializable for head_class in KINDS.values())
