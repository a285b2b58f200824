"""Seeded, stratified holdout splits and folds that never divide a group or a set of duplicates."""

from collections import Counter, defaultdict

import numpy as np

from datamodules.samples import Indices


def take_per_class(indices: Indices, labels: Indices, max_count: int) -> Indices:
    """Return the first `max_count` of `indices` of each class, sorted.

    Args:
        indices: The candidate sample indices, `[candidate_count]`.
        labels: The class index of every sample, `[sample_count]`.
        max_count: The maximum number of samples per class.
    """
    ordered = indices[np.argsort(labels[indices], kind="stable")]
    ranks = np.arange(len(ordered)) - np.searchsorted(labels[ordered], labels[ordered])
    return np.sort(ordered[ranks < max_count])


def split_stratified_groups(
    indices: Indices, labels: Indices, groups: Indices, holdout_count: int, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Hold out a stratified subset of `indices`. Every class keeps at least one sample.

    Args:
        indices: The sample indices to split, `[candidate_count]`.
        labels: The class index of every sample, `[sample_count]`.
        groups: The group index of every sample, `[sample_count]`. No group is divided.
        holdout_count: The target size of the subset. It is exact if every group has one sample.
        rng: The random number generator.

    Returns:
        The remaining indices and the held-out indices, both one-dimensional.
    """
    target_counts = allocate_counts(np.bincount(labels[indices]), holdout_count, rng)
    ordered_groups = rng.permutation(list(dict.fromkeys(groups[indices].tolist())))
    return hold_out_groups(indices, labels, groups, target_counts, ordered_groups)


def hold_out_groups(
    indices: Indices,
    labels: Indices,
    groups: Indices,
    target_counts: Indices,
    ordered_groups: Indices,
) -> tuple[Indices, Indices]:
    """Hold out the first of `ordered_groups` that bring each class closer to its target count.

    `target_counts` is `[class_count]`, and `ordered_groups` has each group of `indices` once. The
    other arguments and the result are those of `split_stratified_groups`.
    """
    remaining_counts, deficits = np.bincount(labels[indices]).tolist(), target_counts.tolist()
    group_label_counts: dict[int, Counter[int]] = defaultdict(Counter)
    for group, label in zip(groups[indices].tolist(), labels[indices].tolist(), strict=True):
        group_label_counts[group][label] += 1
    group_order = ordered_groups.tolist()
    holdout_groups: set[int] = set()

    def hold_out_group(group: int) -> None:
        if all(size < remaining_counts[label] for label, size in group_label_counts[group].items()):
            holdout_groups.add(group)
            for label, size in group_label_counts[group].items():
                remaining_counts[label] -= size
                deficits[label] -= size

    for group in group_order:
        error_reductions = (
            abs(deficits[label]) - abs(deficits[label] - size)
            for label, size in group_label_counts[group].items()
        )
        if sum(error_reductions) > 0:
            hold_out_group(group)
    # A class whose groups all exceed its target count would otherwise never be tested.
    for group in sorted(group_order, key=lambda group: group_label_counts[group].total()):
        if group not in holdout_groups and any(
            0 < target_counts[label] == deficits[label] for label in group_label_counts[group]
        ):
            hold_out_group(group)
    is_held_out = np.isin(groups[indices], list(holdout_groups))
    return indices[~is_held_out], indices[is_held_out]


def assign_folds(
    labels: Indices, groups: Indices, fold_count: int, rng: np.random.Generator
) -> Indices:
    """Assign whole groups to folds round-robin, class by class.

    Args:
        labels: Class indices, `[sample_count]`.
        groups: Group indices, `[sample_count]`.
        fold_count: The number of folds.
        rng: Shuffles the groups of each class.

    Returns:
        Fold indices, `[sample_count]`.
    """
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first_indices)), labels[first_indices]))
    return np.asarray(order.argsort()[group_indices] % fold_count)


def allocate_counts(class_sizes: Indices, total_count: int, rng: np.random.Generator) -> Indices:
    """Divide `total_count` in proportion to `class_sizes` by largest remainder, ties at random."""
    counts, remainders = np.divmod(class_sizes * total_count, class_sizes.sum())
    priority = np.where(counts + 1 < class_sizes, remainders + rng.random(len(class_sizes)), -1)
    counts[np.argsort(-priority)[: total_count - counts.sum()]] += 1
    return np.asarray(counts)
