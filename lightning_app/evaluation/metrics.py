"""Metrics of a classifier's predictions and probabilities."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr  # Importing scipy.stats would slow `evaluate` by a quarter.
from torchmetrics.functional.classification import (
    binary_calibration_error,
    multiclass_f1_score,
    multiclass_precision,
    multiclass_recall,
    multiclass_stat_scores,
)

from lightning_app.inference.deferral import CalibrationRecords, Mask

CALIBRATION_BINS = 15
# torchmetrics counts through a dense confusion matrix, which takes 3 GB for 20,000 classes.
MAX_DENSE_CLASSES = 1000

Interval = tuple[float, float]


class PerClassMetrics(NamedTuple):
    """Arrays of shape `[class_count]`. A ratio whose denominator is 0 is 0."""

    support: NDArray[np.int64]  # the number of images with this label
    predicted_count: NDArray[np.int64]
    true_positives: NDArray[np.int64]
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    f1: NDArray[np.float64]

    def find_occurring_classes(self) -> NDArray[np.int64]:
        """Return the indices of the classes that occur among the labels or the predictions."""
        return np.flatnonzero(self.support + self.predicted_count)


class ClassificationMetrics(NamedTuple):
    """Accuracy is over images. Precision, recall and F1 are macro averages.

    As in scikit-learn, a macro average covers the classes that occur among the labels or the
    predictions, and balanced accuracy, the mean recall, covers those among the labels.
    """

    accuracy: float
    interval: Interval
    balanced_accuracy: float
    precision: float
    recall: float
    f1: float


def compute_per_class_metrics(
    predictions: ArrayLike, labels: ArrayLike, class_count: int
) -> PerClassMetrics:
    """Compare the class indices `predictions` (`[N]`) with `labels` (`[N]`), class by class."""
    pair = [torch.tensor(np.array(values)) for values in (predictions, labels)]
    functions = (
        multiclass_stat_scores,
        multiclass_precision,
        multiclass_recall,
        multiclass_f1_score,
    )
    blocks = []
    for start in range(0, class_count, MAX_DENSE_CLASSES):
        size = min(MAX_DENSE_CLASSES, class_count - start)
        # Every class outside the block becomes one further class, which is then dropped.
        predicted, true = (
            torch.where((start <= indices) & (indices < start + size), indices - start, size)
            for indices in pair
        )
        blocks.append(
            [
                function(predicted, true, size + 1, average="none", validate_args=False)[:size]
                for function in functions
            ]
        )
    counts, *ratios = (torch.cat(parts).numpy() for parts in zip(*blocks, strict=True))
    true_positives, false_positives, _, _, support = counts.T
    return PerClassMetrics(
        support,
        true_positives + false_positives,
        true_positives,
        *(ratio.astype(np.float64) for ratio in ratios),
    )


def compute_classification_metrics(
    predictions: ArrayLike, labels: ArrayLike, class_count: int, groups: ArrayLike | None = None
) -> ClassificationMetrics:
    """Compare the class indices `predictions` (`[N]`) with `labels` (`[N]`).

    `groups` is as for `compute_grouped_interval`. By default all images are independent.
    """
    per_class = compute_per_class_metrics(predictions, labels, class_count)
    occurring = per_class.find_occurring_classes()
    correct_count, count = int(per_class.true_positives.sum()), int(per_class.support.sum())
    return ClassificationMetrics(
        accuracy=correct_count / count,
        interval=compute_grouped_interval(
            np.asarray(predictions) == labels, np.arange(count) if groups is None else groups
        ),
        balanced_accuracy=float(per_class.recall[per_class.support > 0].mean()),
        precision=float(per_class.precision[occurring].mean()),
        recall=float(per_class.recall[occurring].mean()),
        f1=float(per_class.f1[occurring].mean()),
    )


def compute_calibration_metrics(records: CalibrationRecords) -> tuple[float, float]:
    """Return the log loss, and the expected calibration error over bins of equal width.

    Both are rounded, because their further digits depend on how the images were batched.
    """
    log_loss = -np.log(records.truth.astype(float).clip(min=np.finfo(np.float32).eps)).mean()
    # torchmetrics would give a confidence of exactly 1 a bin of its own.
    confidence = torch.tensor(records.confidence.astype(float)).clamp(max=1 - 1e-9)
    correct = torch.tensor(records.correct.astype(np.int64))
    error = binary_calibration_error(confidence, correct, CALIBRATION_BINS, validate_args=False)
    return round(float(log_loss), 4), round(float(error), 4)


def run_mcnemar_test(correct: Mask, other_correct: Mask) -> tuple[int, int, float]:
    """Compare two classifiers on the same `N` images by McNemar's exact two-sided test.

    Returns:
        The number of images that only the first got right, the same for the other, and the p-value.
    """
    wins, losses = int((correct & ~other_correct).sum()), int((other_correct & ~correct).sum())
    p_value = 1.0 if wins == losses else float(2 * bdtr(min(wins, losses), wins + losses, 0.5))
    return wins, losses, min(1.0, p_value)


def compute_mean(values: NDArray[np.generic]) -> float | None:
    """Return the mean of `values` (`[N]`), such as the true fraction of a mask; None if empty."""
    return float(values.mean()) if len(values) else None


def compute_grouped_interval(correct: Mask, groups: ArrayLike) -> Interval:
    """Return the 95% interval of the mean of `correct` (`[N]`), in which each group counts once.

    Images with the same index in `groups` (`[N]`) are copies, and taken to share their outcome.
    Kish's effective sample size then equals the number of groups, or less if their sizes differ.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    design_effect = int(np.square(sizes).sum()) / len(correct)
    return compute_wilson_interval(int(correct.sum()) / design_effect, len(correct) / design_effect)


def compute_wilson_interval(correct_count: float, count: float) -> Interval:
    """Return the 95% score interval of `correct_count / count`, which also holds near 0 and 1."""
    z = NormalDist().inv_cdf(0.975)
    center = correct_count + z**2 / 2
    radius = z * math.sqrt(correct_count * (count - correct_count) / count + z**2 / 4)
    return max(0.0, (center - radius) / (count + z**2)), min(
        1.0, (center + radius) / (count + z**2)
    )
