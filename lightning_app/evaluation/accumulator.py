"""Collecting a classifier's predictions batch by batch, with a few numbers for each image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from heads.fitted import FittedHead
from heads.numerics.precision import exact_inference
from lightning_app.devices import get_synchronized_time
from lightning_app.inference.deferral import (
    CalibrationRecords,
    Mask,
    Policy,
    Probabilities,
    rank_classes,
)
from lightning_app.inference.pipeline import require_finite

COLUMNS = [
    *((name, np.int64) for name in ("label", "prediction", "candidate_count", "first_prediction")),
    *((name, np.float32) for name in ("confidence", "truth")),
    *((name, np.bool_) for name in ("correct", "covered", "uncertain", "foreign")),
]


class PredictionAccumulator:
    """`accumulator[column]` gives one value of `COLUMNS` for each image added so far.

    `covered` says whether the true class is a candidate. `first_prediction` and `uncertain` come
    from the first stage of a head that has two.

    Args:
        head: The classifier.
        policy: Its deferral rule.
        capacity: The largest number of images that will be added.

    Attributes:
        seconds: The time spent in the classifier.
        has_two_stages: Whether the columns of the first stage are filled.
    """

    def __init__(self, head: FittedHead, policy: Policy, capacity: int) -> None:
        self.head, self.policy, self.seconds = head, policy, 0.0
        self.has_two_stages = False
        self._rows, self._count = np.zeros(capacity, COLUMNS), 0

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._rows[column][: self._count]

    def find_accepted(self, policy: Policy | None = None) -> Mask:
        """Return the mask of the images that `policy`, by default the classifier's own, accepts."""
        return (policy or self.policy).accepts(self["confidence"]) & ~self["foreign"]

    def add_batch(
        self, features: Tensor, labels: NDArray[np.int64], is_foreign: Tensor | None = None
    ) -> Probabilities:
        """Classify `features` (`[N, feature_count]`), and return the probabilities.

        `labels` (`[N]`) holds the true classes. `is_foreign` (`[N]`) marks the images that are
        deferred whatever their confidence.
        """
        rows = self._rows[self._count : self._count + len(labels)]
        self._count += len(labels)
        device = self.head.temperature.device
        with exact_inference():
            start_time = get_synchronized_time(device)
            outputs = self.head(features := features.to(device))
            probabilities = require_finite(outputs.float().cpu()).numpy()
            self.seconds += get_synchronized_time(device) - start_time
            if (first_stage := self.head.predict_first_stage(features)) is not None:
                self.has_two_stages = True
                rows["first_prediction"], rows["uncertain"] = (t.cpu().numpy() for t in first_stage)
        order, ranked = rank_classes(probabilities)
        rows["label"], rows["prediction"] = labels, order[:, 0]
        records = CalibrationRecords.from_probabilities(probabilities, labels)
        rows["confidence"], rows["truth"], rows["correct"] = records
        rows["foreign"] = False if is_foreign is None else is_foreign.cpu().numpy()
        rows["candidate_count"] = self.policy.count_candidates(ranked, rows["foreign"])
        rows["covered"] = (order == labels[:, None]).argmax(axis=1) < rows["candidate_count"]
        return probabilities
