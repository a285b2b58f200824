"""The near-duplicate search: from thumbnails to groups. `docs/splits.md` describes the method."""

from typing import NamedTuple

import numpy as np
import torch

from datamodules.decoding.decoder import Pixels
from datamodules.samples import Indices
from datamodules.splitting.near_duplicates.clusters import select_groups
from datamodules.splitting.near_duplicates.links import LinkFinder
from datamodules.splitting.near_duplicates.planes import get_luma

# Increment this when the search gives another result, because results are cached.
SEARCH_VERSION = 2
STATIC_SAMPLE_SIZE, MIN_STATIC_CORRELATION = 16, 0.95


class SearchResult(NamedTuple):
    """Indices of the searched rows.

    Attributes:
        pairs: They connect each group of near-duplicates, `[pair_count, 2]`.
        inseparable: Images that resemble most of their class, and so form no group, `[count]`.
    """

    pairs: Indices
    inseparable: Indices


def search_near_duplicates(
    thumbnails: Pixels,
    rows: Indices,
    labels: Indices,
    name_ranks: Indices,
    query_count: int | None = None,
) -> SearchResult:
    """Find the near-duplicates among `thumbnails[rows]`.

    Args:
        thumbnails: uint8 `[row_count, THUMBNAIL_BYTES]`, possibly memory-mapped.
        rows: The rows to search, `[N]`.
        labels: Their class indices, `[N]`.
        name_ranks: Their positions in the natural order of the file names, `[N]`.
        query_count: Find only the groups of the first `query_count` rows. By default, all groups.
    """
    with torch.inference_mode():
        finder = LinkFinder(np.asarray(thumbnails), rows)
        links = finder.find_links(len(rows) if query_count is None else query_count)

    def is_static(indices: list[int]) -> bool:
        sample = rows[indices[:: -(-len(indices) // STATIC_SAMPLE_SIZE)]]
        luma = get_luma(thumbnails[sample]).flatten(1)
        return bool(luma.corrcoef().nan_to_num().median() >= MIN_STATIC_CORRELATION)

    return SearchResult(*select_groups(links, labels, name_ranks, is_static))
