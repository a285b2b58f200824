"""Finding the pairs of images that may be copies, and measuring their distances."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.decoding.decoder import Pixels
from datamodules.samples import Indices
from datamodules.splitting.components import connect_pairs
from datamodules.splitting.near_duplicates.alignment import UNRELATED_DISTANCE, compute_distances
from datamodules.splitting.near_duplicates.descriptors import compute_descriptors
from datamodules.splitting.near_duplicates.neighbors import DescriptorIndex, Neighbors
from datamodules.splitting.near_duplicates.planes import build_orientation_matrices, get_luma

NEIGHBOR_COUNT, MIN_COSINE = 4, 0.55
# Images that are connected at this distance are not compared with each other again.
NEGLIGIBLE_DISTANCE = 0.05
# No copy is more distant, unless its file name suggests a burst.
MAX_LINK_DISTANCE = 0.35
MAX_ROUNDS = 12
BLOCK_ROWS = 128


class Links(NamedTuple):
    """Index pairs, `[link_count, 2]`, and their distances, `[link_count]`."""

    pairs: Indices
    distances: NDArray[np.float32]


class LinkFinder:
    """Compares each of `thumbnails[rows]` with its nearest neighbors, as in Boruvka's algorithm.

    An image with many copies has only those as neighbors. So each round searches again outside the
    groups that the previous round enlarged.
    """

    def __init__(self, thumbnails: Pixels, rows: Indices) -> None:
        self._thumbnails, self._rows = thumbnails, rows
        self._links = Links(np.empty((0, 2), np.int64), np.empty(0, np.float32))

    def find_links(self, query_count: int) -> Links:
        """Return the compared pairs that are closer than unrelated pictures, as indices of `rows`.

        The search starts from the first `query_count` images.
        """
        index = DescriptorIndex(compute_descriptors(self._thumbnails, self._rows))
        queries, groups = np.arange(query_count), np.arange(len(self._rows))
        for _ in range(MAX_ROUNDS):
            neighbors = index.search(
                torch.from_numpy(queries), torch.from_numpy(groups), NEIGHBOR_COUNT, MIN_COSINE
            )
            self._compare_neighbors(queries, groups[queries], neighbors)
            previous_sizes, groups = np.bincount(groups)[groups], self._connect(MAX_LINK_DISTANCE)
            if not len(queries := np.flatnonzero(np.bincount(groups)[groups] > previous_sizes)):
                break
        is_related = self._links.distances < np.float32(UNRELATED_DISTANCE)
        return Links(self._links.pairs[is_related], self._links.distances[is_related])

    def _connect(self, max_distance: float) -> Indices:
        pairs = self._links.pairs[self._links.distances <= max_distance]
        return connect_pairs(pairs, len(self._rows))

    def _compare_neighbors(self, queries: Indices, groups: Indices, neighbors: Neighbors) -> None:
        """Compare the `NEIGHBOR_COUNT` best pairs of each of `groups`, the best ones first."""
        cosines, indices, *orientations = (field.flatten().numpy() for field in neighbors)
        pairs = np.stack([queries.repeat(NEIGHBOR_COUNT), indices], axis=1)
        groups = groups.repeat(NEIGHBOR_COUNT)
        order = np.lexsort((-cosines, groups))
        order = order[(indices[order] >= 0) & self._mark_new_pairs(pairs[order])]
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        for rank in range(NEIGHBOR_COUNT):
            selected, components = order[ranks == rank], self._connect(NEGLIGIBLE_DISTANCE)
            selected = selected[np.not_equal(*components[pairs[selected]].T)]
            selected = selected[np.unique(self._encode(pairs[selected]), return_index=True)[1]]
            selected = selected[self._mark_new_pairs(pairs[selected])]
            self._compare_pairs(pairs[selected], *(part[selected] for part in orientations))

    def _encode(self, pairs: Indices) -> Indices:
        return np.asarray(pairs.min(axis=1) * len(self._rows) + pairs.max(axis=1))

    def _mark_new_pairs(self, pairs: Indices) -> NDArray[np.bool_]:
        return np.isin(self._encode(pairs), self._encode(self._links.pairs), invert=True)

    def _compare_pairs(self, pairs: Indices, first: Indices, second: Indices) -> None:
        """Add the distances of `pairs`, which match in the orientations `first` and `second`."""
        matrices, distances = build_orientation_matrices(), [self._links.distances]
        for start in range(0, len(pairs), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            planes = [get_luma(self._thumbnails[rows]) for rows in self._rows[pairs[block]].T]
            warps = matrices[second[block]] @ matrices[first[block]].mT
            distances.append(compute_distances(planes[0], planes[1], warps).numpy())
        self._links = Links(np.concatenate([self._links.pairs, pairs]), np.concatenate(distances))
