"""Three-way answers, and the statistics beside them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest, norm
from sklearn.metrics import log_loss

from heads.fitted import Softmax
from lightning_app.errors import HeadwayError
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.metrics import compute_calibration_metrics, run_mcnemar_test
from lightning_app.inference.deferral import CalibrationRecords, Policy, rank_classes
from lightning_app.inference.serialization import SavedModel
from tests.helpers import copy_run_without_calibration, drop_timings, read_results, run_cli


def draw_predictions(rng, count, sharpness=4.0, overconfidence=1.0):
    """Labels drawn from the true probabilities. `overconfidence` scales the logits."""
    logits = sharpness * rng.normal(size=(count, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(overconfidence * logits, axis=1).astype(np.float32), labels


def build_records(confidence, correct):
    confidence, correct = np.array(confidence, np.float32), np.array(correct, bool)
    return CalibrationRecords(confidence, np.where(correct, confidence, 1 - confidence), correct)


@pytest.mark.parametrize(("count", "overconfidence"), [(30, 1), (300, 1), (1000, 2)])
def test_policy_meets_target_on_new_images(count, overconfidence):
    rng = np.random.default_rng(0)
    probabilities, labels = draw_predictions(rng, 3000, overconfidence=overconfidence)
    new, (order, ranked) = (
        CalibrationRecords.from_probabilities(probabilities, labels),
        rank_classes(probabilities),
    )
    true_ranks = (order == labels[:, None]).argmax(axis=1)
    policies = [
        Policy.fit(
            CalibrationRecords.from_probabilities(
                *draw_predictions(rng, count, overconfidence=overconfidence)
            ),
            0.95,
        )
        for _ in range(60)
    ]
    accepted = np.array([policy.accepts(new.confidence) for policy in policies])
    sizes = np.array([policy.count_candidates(ranked) for policy in policies])
    assert (accepted & new.correct).sum() / accepted.sum() >= 0.95 > new.correct.mean() + 0.1
    running = new.correct[np.argsort(-new.confidence)].cumsum() / np.arange(1, len(labels) + 1)
    best_possible = np.flatnonzero(running >= 0.95)[-1] / len(labels)
    assert accepted.mean() > best_possible * (1 / 3 if count < 100 else 0.45)
    assert (true_ranks < sizes)[~accepted].mean() > 0.94 and sizes[~accepted].mean() < 4
    assert ((sizes == 1) == accepted).all()


@given(st.integers(0, 10**6), st.integers(1, 300))
def test_threshold_is_monotonic_and_margin_matches_wilson(seed, count):
    records = CalibrationRecords.from_probabilities(
        *draw_predictions(np.random.default_rng(seed), count)
    )
    records = records._replace(confidence=records.confidence.round(2))
    policies = [Policy.fit(records, target) for target in (0.5, 0.8, 0.9, 0.95, 0.96, 0.99)]
    thresholds = [policy.threshold or 2 for policy in policies]
    assert thresholds == sorted(thresholds)
    for policy in policies:
        if len(right := records.correct[policy.accepts(records.confidence)]):
            level, target = 2 * norm.cdf(1.645) - 1, policy.target_accuracy
            interval = binomtest(right.sum(), len(right)).proportion_ci(level, "wilson")
            confidence = records.confidence[policy.accepts(records.confidence)].mean(dtype=float)
            is_confident = (
                confidence >= target + 1.645 * (target * (1 - target) / len(right)) ** 0.5
            )
            assert right.mean() >= target
            assert policy.verified == (interval.low >= target - 1e-9 and is_confident)


def test_policy_handles_few_images_and_unreachable_target():
    assert Policy.fit(build_records([1] * 52, [1] * 52), 0.95).verified
    assert not Policy.fit(build_records([1] * 51, [1] * 51), 0.95).verified
    lucky = build_records(np.linspace(1, 0.55, 60), [1] * 60)
    assert not Policy.fit(lucky, 0.95).verified
    assert Policy.fit(lucky, 0.95, rule_version=1) == Policy(
        0.95, pytest.approx(0.55), verified=True, held_out=60
    )
    few = Policy.fit(build_records([0.99, 0.97, 0.9, 0.6], [1] * 4), 0.95)
    assert few.threshold == pytest.approx(0.97) and not few.verified
    rows = np.array([[1, 0, 0, 0], [0.94, 0.02, 0.02, 0.02], [0.5, 0.3, 0.16, 0.04]], np.float32)
    assert Policy.fit(None, 0.95).count_candidates(rows).tolist() == [1, 2, 3]
    hopeless = Policy.fit(build_records([1] * 200, [1] * 150 + [0] * 50), 0.95)
    assert hopeless.threshold is None and not hopeless.accepts(rows[:, 0]).any()


@given(st.integers(0, 10**6), st.integers(1, 200))
def test_calibration_and_mcnemar_match_references(seed, count):
    rng = np.random.default_rng(seed)
    probabilities, labels = draw_predictions(rng, count, overconfidence=1.5)
    records = CalibrationRecords.from_probabilities(probabilities, labels)
    bins = np.minimum(records.confidence.astype(float) * 15, 14).astype(int)
    ece = np.abs(np.bincount(bins, records.confidence - records.correct)).sum() / count
    assert compute_calibration_metrics(records) == pytest.approx(
        (log_loss(labels, probabilities, labels=range(10)), ece), abs=1e-4
    )
    other = rng.random(count) < 0.7
    (wins, losses, p_value), differ = (
        run_mcnemar_test(records.correct, other),
        records.correct != other,
    )
    assert (wins, losses) == ((~other[differ]).sum(), other[differ].sum())
    expected = binomtest(wins, differ.sum()).pvalue if differ.any() else 1
    assert p_value == pytest.approx(expected)


def test_non_finite_probabilities_are_not_scored():
    accumulator = PredictionAccumulator(Softmax(), Policy(0.95, 0.95), 2)
    with pytest.raises(HeadwayError, match="not finite"):
        accumulator.add_batch(torch.tensor([[torch.nan, 0], [0, 9]]), np.array([1, 1]))


def test_saved_calibration_matches_validation_scores(trained):
    model = SavedModel.open(trained)
    for name, scores in read_results(trained)["classifiers"].items():
        assert model.calibration[name].correct.mean() == pytest.approx(scores["val_accuracy"])
        assert vars(model.fit_policy(name)) == scores["deferral"]
        assert scores["deferral"]["held_out"] == 15


def test_run_without_calibration_opens_and_resumes(trained, tmp_path):
    run = copy_run_without_calibration(trained, tmp_path / "old")
    assert SavedModel.open(run).fit_policy("linear") == Policy(0.95, 0.95)
    assert run_cli("train", f"run_dir={run}", "resume=true") == 0
    (run / "results.json").unlink()
    assert run_cli("train", f"run_dir={run}", "resume=true") == 0
    assert (
        drop_timings(read_results(run))["linear"] == drop_timings(read_results(trained))["linear"]
    )
