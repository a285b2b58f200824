"""Which images of a split are independent evidence, given the copies among them."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from datamodules.samples import SPLITS, Indices, Samples
from lightning_app.inference.deferral import Mask


class SplitData(Protocol):
    """A data module after `setup`, or the images of an evaluation."""

    samples: Samples
    classes: list[str]
    splits: dict[str, Indices]
    duplicate_groups: Indices


@dataclass(frozen=True)
class DistinctImages:
    """The duplicates among `N` images.

    Attributes:
        groups: An index that the copies of one picture share, `[N]`.
        is_unseen: Whether an image has no copy among those that shaped the model, `[N]`.
    """

    groups: Indices
    is_unseen: Mask

    @classmethod
    def from_split(cls, data: SplitData, split: str) -> Self:
        """Describe `split`. The training images precede "val", and both precede "test"."""
        groups = data.duplicate_groups[data.splits[split]]
        is_seen = np.zeros(len(groups), bool)
        for earlier_split in data.splits.keys() & SPLITS[: SPLITS.index(split)]:
            is_seen |= np.isin(groups, data.duplicate_groups[data.splits[earlier_split]])
        return cls(groups, ~is_seen)

    def find_representatives(self) -> Indices:
        """Return the row of the first copy of each picture, in ascending order."""
        return np.sort(np.unique(self.groups, return_index=True)[1])

    def find_independent_rows(self) -> Indices:
        """Return the representatives that are unseen."""
        rows = self.find_representatives()
        return rows[self.is_unseen[rows]]
