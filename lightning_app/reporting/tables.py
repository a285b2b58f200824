"""The rows of the report's tables that `results.json` does not hold."""

from typing import Any, NamedTuple

import numpy as np

from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.metrics import compute_mean, compute_per_class_metrics
from lightning_app.inference.deferral import Policy
from lightning_app.inference.serialization import SavedModel

MAX_LISTED_CLASSES = 300
TARGET_ACCURACIES = (0.8, 0.9, 0.95, 0.99)


class ClassTable(NamedTuple):
    rows: list[dict[str, Any]]  # each class's `name`, and its fields of `PerClassMetrics`
    total: int


class TargetRow(NamedTuple):
    policy: Policy
    coverage: float | None
    accuracy: float | None


def build_class_table(accumulator: PredictionAccumulator, classes: list[str]) -> ClassTable:
    """List the classes that occur among the labels or the predictions, the lowest F1 first."""
    metrics = compute_per_class_metrics(
        accumulator["prediction"], accumulator["label"], len(classes)
    )
    occurring = metrics.find_occurring_classes()
    order = occurring[np.lexsort((-metrics.support[occurring], metrics.f1[occurring]))]
    rows = [
        {
            "name": classes[index],
            **{key: values[index] for key, values in metrics._asdict().items()},
        }
        for index in order[:MAX_LISTED_CLASSES]
    ]
    return ClassTable(rows, len(order))


def build_target_table(
    model: SavedModel, classifier: str, accumulator: PredictionAccumulator
) -> list[TargetRow]:
    """List what several values of `--target-accuracy` would give on the accumulated images."""
    rows = []
    for target in sorted({*TARGET_ACCURACIES, accumulator.policy.target_accuracy}):
        policy = model.fit_policy(classifier, target)
        accepted = accumulator.find_accepted(policy)
        accuracy = compute_mean(accumulator["correct"][accepted])
        rows.append(TargetRow(policy, compute_mean(accepted), accuracy))
    return rows
