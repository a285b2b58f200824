"""Summarizing the data of a run or of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from lightning_app.evaluation.distinct import DistinctImages, SplitData
from lightning_app.evaluation.results import DataSummary, DuplicateGroup, SkippedFile


def summarize_data(data: SplitData) -> DataSummary:
    """Count the splits of `data`, and list its skipped files and its duplicates."""
    samples, entries = data.samples, data.samples.entries
    split_by_index = {
        index: split for split, indices in data.splits.items() for index in indices.tolist()
    }

    def list_groups(keys: Sequence[Hashable], min_distinct_count: int) -> list[DuplicateGroup]:
        indices_by_key = defaultdict(list)
        for index in sorted(split_by_index):
            indices_by_key[keys[index]].append(index)
        return [
            DuplicateGroup(
                paths=[entries[index].name for index in group],
                splits=sorted({split_by_index[index] for index in group}),
                labels=sorted({entries[index].label for index in group}),
            )
            for group in indices_by_key.values()
            if len(group) > 1 and len({samples.digests[i] for i in group}) >= min_distinct_count
        ]

    distinct = {split: DistinctImages.from_split(data, split) for split in data.splits}
    was_searched = samples.near_duplicate_groups is not None
    tested_classes = {entries[index].label for index in data.splits["test"]}
    return DataSummary(
        counts={split: len(indices) for split, indices in data.splits.items()},
        distinct_counts={split: len(set(part.groups.tolist())) for split, part in distinct.items()},
        seen_counts={split: int((~part.is_unseen).sum()) for split, part in distinct.items()},
        classes=data.classes,
        untested_classes=sorted(set(data.classes) - tested_classes),
        skipped=[SkippedFile(path=name, cause=cause) for name, cause in samples.skipped],
        duplicates=list_groups(samples.digests, 1),
        near_duplicates=list_groups(data.duplicate_groups.tolist(), 2) if was_searched else None,
        notes=samples.notes + _describe_divided_groups(data),
    )


def _describe_divided_groups(data: SplitData) -> list[str]:
    """Only splits that the user gave can divide one of the user's groups."""
    split_counts = Counter(
        group
        for indices in data.splits.values()
        for group in {data.samples.entries[index].group for index in indices.tolist()}
    )
    if not (divided := [group for group, count in split_counts.items() if group and count > 1]):
        return []
    return [
        f"The given splits share {len(divided):,} of the groups, such as {min(divided)!r}, which "
        "inflates the scores."
    ]
