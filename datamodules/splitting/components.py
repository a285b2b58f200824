"""Connected components of rows."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from datamodules.samples import Indices


def connect_pairs(pairs: Indices, row_count: int) -> Indices:
    """Return an index, `[row_count]`, that rows share if `pairs` (`[N, 2]`) connect them."""
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def connect_keys(*columns: Sequence[Hashable]) -> Indices:
    """Return an index that rows share if equal keys in any of `columns` connect them.

    A key of None connects nothing.
    """
    pairs = []
    for column in columns:
        first_indices: dict[Hashable, int] = {}
        pairs += [
            (index, first_indices.setdefault(key, index))
            for index, key in enumerate(column)
            if key is not None
        ]
    return connect_pairs(np.array(pairs, np.int64).reshape(-1, 2), len(columns[0]))
