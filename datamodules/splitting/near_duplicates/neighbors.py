"""Nearest neighbors among descriptors, in any orientation, at a constant cost per query."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from datamodules.splitting.near_duplicates.planes import ORIENTATION_COUNT

# A query is compared with about `PROBE_COUNT * MEAN_LIST_SIZE` descriptors. Up to 4,000 images,
# that is every image in every orientation.
MEAN_LIST_SIZE, PROBE_COUNT = 500, 64
KMEANS_ITERATIONS, KMEANS_ROWS_PER_LIST = 3, 64
BLOCK_ROWS = 2048


class Neighbors(NamedTuple):
    """Each query's neighbors, nearest first. All fields are `[query_count, neighbor_count]`.

    Attributes:
        cosines: The cosine of the two descriptors.
        indices: The neighbor's index, or -1 if there are too few neighbors.
        query_orientations: The orientation of the query that gives this cosine.
        orientations: Likewise for the neighbor.
    """

    cosines: Tensor
    indices: Tensor
    query_orientations: Tensor
    orientations: Tensor


class DescriptorIndex:
    """An inverted file: each image is listed under its nearest centroid, in its best orientation.

    Args:
        descriptors: From `compute_descriptors`, `[N, ORIENTATION_COUNT, length]`.
    """

    def __init__(self, descriptors: Tensor) -> None:
        self._descriptors = descriptors
        centroids = _fit_centroids(descriptors)
        probe_count = min(PROBE_COUNT, ORIENTATION_COUNT * len(centroids))
        # A cell is `list_index * ORIENTATION_COUNT + orientation`.
        self._cells = _find_nearest_cells(descriptors, centroids, probe_count)
        list_indices = self._cells[:, 0] // ORIENTATION_COUNT
        list_sizes = list_indices.bincount(minlength=len(centroids)).tolist()
        self._lists = list_indices.argsort(stable=True).split(list_sizes)

    def search(self, queries: Tensor, groups: Tensor, count: int, min_cosine: float) -> Neighbors:
        """Return up to `count` neighbors of each index in `queries`, outside its own group.

        Args:
            queries: Image indices, `[query_count]`.
            groups: The group index of every image, `[N]`.
            count: The number of neighbors.
            min_cosine: Neighbors with a lower cosine are left out.
        """
        cosines = torch.full((len(queries), count), min_cosine)
        matches = torch.full((len(queries), count), -1)  # `index * 8 + query orientation`
        cells, order = self._cells[queries].flatten().sort(stable=True)
        cell_indices, sizes = cells.unique_consecutive(return_counts=True)
        query_rows = (order // self._cells.shape[1]).split(sizes.tolist())
        for cell, cell_rows in zip(cell_indices.tolist(), query_rows, strict=True):
            list_index, orientation = divmod(cell, ORIENTATION_COUNT)
            if not len(members := self._lists[list_index]):
                continue
            listed = self._descriptors[members, self._cells[members, 0] % ORIENTATION_COUNT].float()
            for rows in cell_rows.split(max(1, BLOCK_ROWS * MEAN_LIST_SIZE // len(members))):
                table = self._descriptors[queries[rows], orientation].float() @ listed.T
                # Few rows can improve, and `amax` is many times faster than `topk`.
                can_improve = table.amax(dim=1) > cosines[rows, -1]
                rows, table = rows[can_improve], table[can_improve]
                table.masked_fill_(groups[queries[rows], None] == groups[members], -1)
                best, columns = table.topk(min(count, len(members)))
                cosines[rows], kept = torch.cat([cosines[rows], best], dim=1).topk(count)
                found = members[columns] * ORIENTATION_COUNT + orientation
                matches[rows] = torch.cat([matches[rows], found], dim=1).gather(1, kept)
        indices = matches // ORIENTATION_COUNT
        orientations = self._cells[indices, 0] % ORIENTATION_COUNT
        return Neighbors(cosines, indices, matches % ORIENTATION_COUNT, orientations)


def _fit_centroids(descriptors: Tensor) -> Tensor:
    """Run spherical k-means on a sample, in which each image takes its best orientation."""
    list_count = max(1, len(descriptors) // MEAN_LIST_SIZE)
    order = torch.randperm(len(descriptors), generator=torch.Generator().manual_seed(0))
    sample = descriptors[order[: KMEANS_ROWS_PER_LIST * list_count]].float()
    centroids = sample[:list_count, 0]
    for _ in range(KMEANS_ITERATIONS):
        cells = _find_nearest_cells(sample, centroids, 1)[:, 0]
        oriented = sample[torch.arange(len(sample)), cells % ORIENTATION_COUNT]
        centroids = normalize(centroids.index_add(0, cells // ORIENTATION_COUNT, oriented))
    return centroids


def _find_nearest_cells(descriptors: Tensor, centroids: Tensor, count: int) -> Tensor:
    return torch.cat(
        [
            (centroids @ block.float().mT).flatten(1).topk(count).indices.int()
            for block in descriptors.split(BLOCK_ROWS)
        ]
    )
