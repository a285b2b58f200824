"""The suspect labels, and the training images that resemble a suspect or a mistake."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lightning_app.evaluation.distinct import SplitData
from lightning_app.evaluation.label_issues import LabelIssue
from lightning_app.reporting.mistakes import THUMBNAIL_SIZE, Mistake, encode_thumbnail

MAX_SUSPECTS, NEIGHBOR_SIZE = 24, 64


class Picture(NamedTuple):
    name: str
    label: str
    image_url: str


class Suspect(NamedTuple):
    picture: Picture
    suggested_label: str
    score: float
    neighbors: list[Picture]


@dataclass(frozen=True)
class Audit:
    """What a run found in `data`. An evaluation has none, because it lacks the training images.

    Attributes:
        data: The run's images.
        issues: The suspect labels by entry index, the most suspect first.
        find_similar: Maps entry indices to the indices of each one's most similar training images.
    """

    data: SplitData
    issues: list[LabelIssue]
    find_similar: Callable[[list[int]], list[list[int]]]

    def list_suspects(self) -> list[Suspect]:
        """Return the first `MAX_SUSPECTS` issues with their pictures."""
        issues = self.issues[:MAX_SUSPECTS]
        neighbors = self._list_neighbors([issue.row for issue in issues])
        return [
            Suspect(
                self._create_picture(row, THUMBNAIL_SIZE), self.data.classes[label], score, near
            )
            for (row, label, score), near in zip(issues, neighbors, strict=True)
        ]

    def list_mistake_neighbors(self, mistakes: list[Mistake]) -> list[list[Picture]]:
        """Return the pictures of the training images that resemble each of `mistakes`."""
        return self._list_neighbors([int(self.data.splits["test"][item.row]) for item in mistakes])

    def _list_neighbors(self, indices: list[int]) -> list[list[Picture]]:
        return [
            [self._create_picture(index, NEIGHBOR_SIZE) for index in similar]
            for similar in self.find_similar(indices)
        ]

    def _create_picture(self, index: int, size: int) -> Picture:
        samples = self.data.samples
        url = encode_thumbnail(samples.images[samples.rows[index]], size)
        return Picture(samples.entries[index].name, samples.entries[index].label, url)
