"""Choosing the groups of copies from the links between images, without chaining look-alikes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from datamodules.samples import Indices
from datamodules.splitting.near_duplicates.alignment import UNRELATED_DISTANCE
from datamodules.splitting.near_duplicates.links import MAX_LINK_DISTANCE, Links

# A group's shortest link to the outside exceeds its longest own link by this factor or this amount.
MIN_RATIO, MIN_GAP = 3.0, 0.3
# Distances are mostly resampling noise below this, so their ratios say nothing.
NOISE_DISTANCE = 0.01
# A cluster is a sequence if this fraction of its links spans at most this many file names.
MIN_SEQUENCE_FRACTION, MAX_SEQUENCE_STEP = 0.8, 2
# That is unlikely by chance, so the limits are looser, and a long sequence needs no gap.
MAX_SEQUENCE_DISTANCE, MIN_SEQUENCE_GAP, LONG_SEQUENCE_SIZE = 0.55, 0.2, 6
# The total length of the links of any other cluster is at most the longest allowed link, plus this
# much per image. A chain of look-alikes exceeds that.
MAX_MEAN_DISTANCE = 0.08
# A large cluster that is no sequence may instead show one background, or one simple shape.
MAX_SMALL_GROUP_SIZE, MIN_LABEL_PURITY, MAX_CLASS_FRACTION = 12, 0.9, 2 / 3


@dataclass(slots=True)
class Cluster:
    """A node of the single-linkage tree.

    Attributes:
        members: Image indices.
        label_counts: The number of members of each class.
        height: The distance of its longest link.
        total_distance: The sum of the distances of its links.
        sequence_link_count: The number of its links that join neighbors in name order.
        groups: The largest accepted clusters inside it, as slices of `members`.
    """

    members: list[int]
    label_counts: Counter[int]
    height: float = 0.0
    total_distance: float = 0.0
    sequence_link_count: int = 0
    groups: list[tuple[int, int]] = field(default_factory=list)

    def is_sequence(self) -> bool:
        """Return whether its links follow the file names, as in a burst or a video."""
        return self.sequence_link_count >= MIN_SEQUENCE_FRACTION * (len(self.members) - 1)

    def is_isolated(self, outside_distance: float) -> bool:
        """Return whether its links are short, also relative to its shortest link to the outside."""
        max_height, min_gap = MAX_LINK_DISTANCE, MIN_GAP
        if self.is_sequence():
            is_long = len(self.members) >= LONG_SEQUENCE_SIZE
            max_height, min_gap = MAX_SEQUENCE_DISTANCE, -math.inf if is_long else MIN_SEQUENCE_GAP
        elif self.total_distance > max_height + MAX_MEAN_DISTANCE * len(self.members):
            return False
        height = max(self.height, NOISE_DISTANCE)
        return height <= max_height and outside_distance >= min(
            MIN_RATIO * height, height + min_gap
        )


def select_groups(
    links: Links, labels: Indices, name_ranks: Indices, is_static: Callable[[list[int]], bool]
) -> tuple[Indices, Indices]:
    """Accept the largest single-linkage clusters that are isolated and plausible.

    Look-alikes, such as handwritten digits, form a continuum: the next image is always about as
    close as the last. Copies are much closer to each other than to anything else.

    Args:
        links: From `LinkFinder`.
        labels: Class indices, `[N]`.
        name_ranks: Each image's position in the natural order of the file names, `[N]`.
        is_static: Returns whether some images agree without any alignment.

    Returns:
        Index pairs that connect each group, `[pair_count, 2]`, and the indices of the images in
        isolated clusters that were rejected because they make up most of a class.
    """
    class_sizes, ranks = np.bincount(labels).tolist(), name_ranks.tolist()
    clusters = {
        index: Cluster([index], Counter([int(labels[index])]))
        for index in np.unique(links.pairs).tolist()
    }
    inseparable: list[tuple[Cluster, int]] = []

    def close_cluster(cluster: Cluster, outside_distance: float) -> None:
        size = len(cluster.members)
        if size == 1 or not cluster.is_isolated(outside_distance):
            return
        if size > MAX_SMALL_GROUP_SIZE and not cluster.is_sequence():
            label, count = cluster.label_counts.most_common(1)[0]
            if count < MIN_LABEL_PURITY * size:  # The resemblance reveals no label.
                return
            if count > MAX_CLASS_FRACTION * class_sizes[label] and not is_static(cluster.members):
                inseparable.append((cluster, size))
                return
        cluster.groups = [(0, size)]

    order = np.argsort(links.distances, kind="stable")
    for (first, second), distance in zip(
        links.pairs[order].tolist(), links.distances[order].tolist(), strict=True
    ):
        small, large = sorted((clusters[first], clusters[second]), key=lambda c: len(c.members))
        if small is large:
            continue
        close_cluster(small, distance)
        close_cluster(large, distance)
        offset, large.height = len(large.members), distance
        large.groups += [(start + offset, stop + offset) for start, stop in small.groups]
        large.members += small.members
        large.total_distance += small.total_distance + distance
        large.label_counts.update(small.label_counts)
        is_sequence_link = abs(ranks[first] - ranks[second]) <= MAX_SEQUENCE_STEP
        large.sequence_link_count += small.sequence_link_count + is_sequence_link
        clusters |= dict.fromkeys(small.members, large)
    pairs = []
    for root in (cluster for index, cluster in clusters.items() if index == cluster.members[0]):
        close_cluster(root, UNRELATED_DISTANCE)
        for start, stop in root.groups:
            pairs += [(root.members[start], member) for member in root.members[start + 1 : stop]]
    rejected = [index for cluster, size in inseparable for index in cluster.members[:size]]
    return np.array(pairs, np.int64).reshape(-1, 2), np.unique(np.array(rejected, np.int64))
