"""Carving the splits that a data set lacks out of its training images."""

import numpy as np

from datamodules.errors import DataError
from datamodules.samples import SPLITS, Indices, Samples
from datamodules.settings import DataSettings
from datamodules.splitting.components import connect_keys
from datamodules.splitting.splits import (
    allocate_counts,
    hold_out_groups,
    split_stratified_groups,
    take_per_class,
)
from datamodules.splitting.stable import compute_positions, count_stable_holdout


def create_splits(
    samples: Samples,
    labels: Indices,
    groups: Indices,
    given_splits: dict[str, Indices],
    settings: DataSettings,
    seed: int,
) -> dict[str, Indices]:
    """Return the entry indices of "train", "val" and "test".

    Args:
        samples: The data set.
        labels: Each entry's class index, `[entry_count]`.
        groups: From `assign_groups`. `split_method=shuffled` ignores its near-duplicates.
        given_splits: The splits that the data set assigns.
        settings: The sizes and the method.
        seed: Used without `settings.split_seed`.
    """
    seed = seed if settings.split_seed is None else settings.split_seed
    method = StableMethod if settings.split_method == "stable" else ShuffledMethod
    splitter = method(samples, labels, groups, seed)
    splits = dict.fromkeys(SPLITS, np.empty(0, np.int64)) | given_splits
    for split, max_per_class in (("train", settings.per_class), ("test", settings.test_per_class)):
        if max_per_class and len(splits[split]):
            splits[split] = take_per_class(splitter.shuffle(splits[split]), labels, max_per_class)
    pool = splits["train"]
    for split, size in (("test", settings.test_size), ("val", settings.val_size)):
        if len(splits[split]) or not size:
            continue
        if _get_count(size, len(pool)) >= len(splits["train"]):
            raise DataError(
                f"data.{split}_size={size} leaves none of the {len(pool)} images for training."
            )
        splits["train"], splits[split] = splitter.hold_out(splits["train"], pool, split, size)
    if not len(splits["test"]):
        raise DataError(
            "No image can be held out for testing. This requires data.test_size > 0 and a "
            "class with two distinct images, in different groups if there are groups."
        )
    return splits


class ShuffledMethod:
    """A seeded shuffle with exact sizes, as the papers' protocols have it."""

    def __init__(self, samples: Samples, labels: Indices, groups: Indices, seed: int) -> None:
        self._labels, self._rng = labels, np.random.default_rng(seed)
        self._groups = connect_keys(samples.digests, [row.group or None for row in samples.entries])

    def shuffle(self, indices: Indices) -> Indices:
        """Return `indices` in a random order."""
        return self._rng.permutation(indices)

    def hold_out(
        self, indices: Indices, pool: Indices, split: str, size: float
    ) -> tuple[Indices, Indices]:
        """Divide `indices` into the rest and `split`. `size` is a count or a fraction of `pool`."""
        count = _get_count(size, len(pool))
        return split_stratified_groups(indices, self._labels, self._groups, count, self._rng)


class StableMethod:
    """The methods of `ShuffledMethod`, with a hash of each group in place of the shuffle."""

    def __init__(self, samples: Samples, labels: Indices, groups: Indices, seed: int) -> None:
        self._samples, self._labels, self._groups, self._seed = samples, labels, groups, seed

    def shuffle(self, indices: Indices) -> Indices:
        positions = compute_positions(self._samples, self._groups, f"sample {self._seed}")
        return indices[positions[indices].argsort(kind="stable")]

    def hold_out(
        self, indices: Indices, pool: Indices, split: str, size: float
    ) -> tuple[Indices, Indices]:
        labels, groups = self._labels, self._groups
        positions = compute_positions(self._samples, groups, f"split {self._seed}")
        if split == "val":  # From the other end, so that it does not depend on the test set's size.
            positions = 1 - positions
        if isinstance(size, int):
            rng = np.random.default_rng(self._seed)
            counts = allocate_counts(np.bincount(labels[indices]), size, rng)
        else:
            counts = count_stable_holdout(labels[pool], groups[pool], positions[pool], size)
        order = dict.fromkeys(groups[indices[positions[indices].argsort(kind="stable")]].tolist())
        return hold_out_groups(indices, labels, groups, counts, np.array(list(order)))


def _get_count(size: float, pool_count: int) -> int:
    return size if isinstance(size, int) else max(1, round(size * pool_count))
