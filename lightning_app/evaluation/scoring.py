"""Building the results of a run or of an evaluation from the predictions on its test images."""

from collections.abc import Mapping
from typing import Any

from datamodules.samples import Indices
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.distinct import DistinctImages
from lightning_app.evaluation.metrics import (
    ClassificationMetrics,
    compute_calibration_metrics,
    compute_classification_metrics,
    compute_grouped_interval,
    compute_mean,
    run_mcnemar_test,
)
from lightning_app.evaluation.results import (
    ClassifierScores,
    DataSummary,
    PairedTest,
    RegionScores,
    Results,
)
from lightning_app.inference.deferral import CalibrationRecords

Fields = dict[str, Any]  # some fields of `ClassifierScores`


def build_results(
    accumulators: Mapping[str, PredictionAccumulator],
    extra_scores: Mapping[str, Fields],
    data_summary: DataSummary,
    distinct: DistinctImages,
    **fields: Any,
) -> Results:
    """Score each classifier, and test it against the first, which is `softmax` if there is one.

    Args:
        accumulators: Each classifier's predictions on the test images.
        extra_scores: By classifier, the scores that do not come from those predictions.
        data_summary: The summary of the data.
        distinct: The duplicates among the test images.
        fields: The remaining fields of `Results`.
    """
    baseline, classifiers = next(iter(accumulators)), {}
    rows, class_count = distinct.find_representatives(), len(data_summary.classes)
    for name, accumulator in accumulators.items():
        scores = extra_scores.get(name, {}) | _score_test(accumulator, class_count, distinct.groups)
        if not distinct.is_unseen.all():
            scores |= score_unseen_images(accumulator, distinct)
        if name != baseline:
            wins, losses, p = run_mcnemar_test(
                accumulator["correct"][rows], accumulators[baseline]["correct"][rows]
            )
            scores["test_paired"] = PairedTest(
                against=baseline, wins=wins, losses=losses, p_value=p
            )
        classifiers[name] = ClassifierScores(**scores)
    return Results(classifiers=classifiers, **dict(data_summary), **fields)


def prefix_metric_fields(split: str, metrics: ClassificationMetrics | None) -> Fields:
    """Return `metrics` as the fields `SPLIT_accuracy` and so on, which are None without any."""
    return {
        f"{split}_{key}": getattr(metrics, key) if metrics else None
        for key in ClassificationMetrics._fields
    }


def score_unseen_images(accumulator: PredictionAccumulator, distinct: DistinctImages) -> Fields:
    """Score the images that have no copy among the training and validation images."""
    correct, groups = (
        accumulator["correct"][distinct.is_unseen],
        distinct.groups[distinct.is_unseen],
    )
    return {
        "unseen_accuracy": compute_mean(correct),
        "unseen_interval": compute_grouped_interval(correct, groups) if len(correct) else None,
    }


def _score_test(accumulator: PredictionAccumulator, class_count: int, groups: Indices) -> Fields:
    labels, correct = accumulator["label"], accumulator["correct"]
    metrics = compute_classification_metrics(accumulator["prediction"], labels, class_count, groups)
    records = CalibrationRecords(accumulator["confidence"], accumulator["truth"], correct)
    log_loss, calibration_error = compute_calibration_metrics(records)
    accepted = accumulator.find_accepted()
    return {
        **prefix_metric_fields("test", metrics),
        "test_log_loss": log_loss,
        "test_ece": calibration_error,
        "test_coverage": compute_mean(accepted),
        "test_out_of_distribution": compute_mean(accumulator["foreign"]),
        "test_accepted_accuracy": compute_mean(correct[accepted]),
        "test_accepted_interval": compute_grouped_interval(correct[accepted], groups[accepted])
        if accepted.any()
        else None,
        "test_candidates": compute_mean(accumulator["candidate_count"][~accepted]),
        "test_candidate_accuracy": compute_mean(accumulator["covered"][~accepted]),
        **(_score_regions(accumulator) if accumulator.has_two_stages else {}),
        "deferral": accumulator.policy,
        "predict_seconds": accumulator.seconds,
    }


def _score_regions(accumulator: PredictionAccumulator) -> Fields:
    """Score the certain and the uncertain images, after the first stage and after both."""
    before = accumulator["first_prediction"] == accumulator["label"]
    after, uncertain = accumulator["correct"], accumulator["uncertain"]
    regions = {
        name: RegionScores(
            count=int(rows.sum()),
            accuracy_before=compute_mean(before[rows]),
            accuracy_after=compute_mean(after[rows]),
        )
        for name, rows in (("certain", ~uncertain), ("uncertain", uncertain))
    }
    return {"test_regions": regions, "test_gain": int(after.sum() - before.sum()) / len(after)}
