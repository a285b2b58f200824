"""Three-way decisions: accept the best class, or defer with a set of candidate classes."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float32]
Mask = NDArray[np.bool_]
DEFAULT_TARGET = 0.95
# By version of the rule: the standard errors by which the accuracy of the accepted held-out images,
# and their mean confidence, must exceed the target. Saved models keep their version.
RULE_MARGINS = {1: (1.0, -math.inf), 2: (1.645, 1.645)}
RULE_VERSION: Final = 2


class CalibrationRecords(NamedTuple):
    """A classifier's outcome on each of `N` held-out images, which determines every policy.

    The field names are those of the tensors in `evidence.safetensors`.
    """

    confidence: Probabilities  # [N], the probability of the predicted class
    truth: Probabilities  # [N], the probability of the true class
    correct: Mask  # [N]

    @classmethod
    def from_probabilities(cls, probabilities: Probabilities, labels: NDArray[np.int64]) -> Self:
        """Summarize `probabilities` (`[N, class_count]`) against `labels` (`[N]`)."""
        truth = probabilities[np.arange(len(labels)), labels]
        return cls(probabilities.max(axis=1), truth, probabilities.argmax(axis=1) == labels)


@dataclass(frozen=True)
class Policy:
    """The rule that accepts or defers an image, by its own probabilities alone.

    Attributes:
        target_accuracy: The accuracy that accepted answers should reach.
        threshold: The lowest accepted confidence, or None if the target is out of reach.
        verified: Whether the held-out images beat the target there by `RULE_MARGINS`.
        floor: The lowest probability of a deferred image's candidates. If None, too few held-out
            images were deferred to set one, and the best classes are taken until their
            probabilities add up to the target.
        held_out: The number of held-out images that the rule was fitted on.
    """

    target_accuracy: float
    threshold: float | None
    verified: bool = False
    floor: float | None = None
    held_out: int = 0

    @classmethod
    def fit(
        cls,
        records: CalibrationRecords | None,
        target_accuracy: float,
        rule_version: int = RULE_VERSION,
    ) -> Self:
        """Fit the rule to `records`. Without any, the probabilities are assumed calibrated."""
        if records is None:
            return cls(target_accuracy, threshold=target_accuracy)
        threshold, verified = _find_threshold(records, target_accuracy, rule_version)
        deferred = ~cls(target_accuracy, threshold).accepts(records.confidence)
        floor = _find_conformal_floor(records.truth[deferred], target_accuracy)
        return cls(target_accuracy, threshold, verified, floor, len(deferred))

    def accepts(self, confidence: Probabilities) -> Mask:
        """Return the mask (`[N]`) of the values in `confidence` (`[N]`) that are accepted."""
        return confidence >= (math.inf if self.threshold is None else self.threshold)

    def count_candidates(
        self, ranked: Probabilities, is_foreign: Mask | bool = False
    ) -> NDArray[np.int64]:
        """Return 1 for each accepted row of `ranked`, and at least 2 for each deferred one.

        `ranked` is `[N, class_count]`, with each row in descending order. The rows that
        `is_foreign` marks are always deferred.
        """
        if self.floor is None:
            counts = (ranked[:, :-1].cumsum(axis=1) < self.target_accuracy).sum(axis=1) + 1
        else:
            counts = (ranked >= self.floor).sum(axis=1)
        is_accepted = self.accepts(ranked[:, 0]) & np.logical_not(is_foreign)
        return np.where(is_accepted, 1, np.maximum(counts, 2))


def rank_classes(probabilities: Probabilities) -> tuple[NDArray[np.int64], Probabilities]:
    """Sort each row of `probabilities` (`[N, class_count]`) in descending order.

    Returns:
        The class indices and their probabilities. Ties are broken as by `argmax`.
    """
    order = np.argsort(-probabilities, axis=1, kind="stable")
    return order, np.take_along_axis(probabilities, order, axis=1)


def _find_threshold(
    records: CalibrationRecords, target: float, rule_version: int
) -> tuple[float | None, bool]:
    """Return the lowest confidence above which Wilson's lower bound reaches `target`.

    Few images cannot show that: 95% takes 52 without a mistake. So the margin is waived where the
    confidence itself reaches `target`, and the second value, `verified`, is then false.
    """
    order = np.argsort(-records.confidence)
    confidence, correct_count = records.confidence[order], records.correct[order].cumsum()
    count = np.arange(1, len(order) + 1)
    surplus = correct_count - target * count + 1e-9
    margin, confidence_margin = RULE_MARGINS[rule_version]
    deviation = np.sqrt(count * target * (1 - target))
    # The lowest of many thresholds passes by luck too often. Luck hardly moves the confidences.
    is_confident = confidence.cumsum(dtype=float) - target * count >= confidence_margin * deviation
    verified = (surplus >= margin * deviation) & is_confident
    eligible = verified | ((surplus >= 0) & (confidence >= target))
    eligible[:-1] &= confidence[:-1] > confidence[1:]  # No threshold separates equal confidences.
    if not eligible.any():
        return None, False
    last = np.flatnonzero(eligible)[-1]
    return float(confidence[last]), bool(verified[last])


def _find_conformal_floor(truth: Probabilities, target: float) -> float | None:
    """Apply split conformal prediction (Sadinle, Lei and Wasserman, 2019) to the deferred images.

    Over all images, the misses that it allows would nearly all fall on the deferred ones.
    """
    misses = math.floor((1 - target) * (len(truth) + 1) + 1e-9)
    return float(np.sort(truth)[min(misses, len(truth)) - 1]) if misses and len(truth) else None
