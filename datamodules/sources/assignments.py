"""Reading the split and the group of each row of a table."""

from collections import defaultdict

from datamodules.errors import DataError
from datamodules.sources.labels import normalize_label, parse_boolean, parse_group, parse_split_name
from datamodules.sources.listing import ReadOptions
from datamodules.sources.table_files import Table


def read_splits(table: Table, indices: dict[str, int]) -> tuple[list[str] | None, list[str]]:
    """Return the split of each row, or None if no column gives it, and notes for the user."""
    if "split" in indices:
        splits = []
        for row_index, cell in enumerate(table.get_column(indices["split"])):
            if not (split := parse_split_name(cell or "train")):
                raise DataError(
                    f"{table.format_location(row_index)}: the split must be train, val or test; "
                    f"got {cell!r}."
                )
            splits.append(split)
        return splits, []
    if "is_valid" not in indices:
        return None, []
    name, cells = table.header[indices["is_valid"]], table.get_column(indices["is_valid"])
    flags = list(map(parse_boolean, cells))
    # A column that is mostly true more likely says that a row is correct.
    if None in flags or not 0 < flags.count(True) <= flags.count(False):
        return None, [
            f"Not using the column {name} as the split: that requires booleans, of which at least "
            "one and at most half are true."
        ]
    return ["val" if flag else "train" for flag in flags], [
        f"Using the column {name} as the split."
    ]


def read_groups(
    table: Table,
    indices: dict[str, int],
    labels: list[str],
    splits: list[str],
    options: ReadOptions,
) -> tuple[list[str], list[str]]:
    """Return the group of each row, or "" if it has none, and notes for the user.

    Raises:
        DataError: If a group of a designated group column is in two splits.
    """
    no_groups, index = [""] * len(labels), indices.get("group", indices.get("inferred_group"))
    if index is None or options.disables_groups:
        return no_groups, []
    parse = normalize_label if options.is_legacy else parse_group
    name, groups = table.header[index], list(map(parse, table.get_column(index)))
    first_rows: dict[str, int] = {}
    groups_by_label = defaultdict(set)
    for row_index, group in enumerate(groups):
        groups_by_label[labels[row_index]].add(group)
        first_row = first_rows.setdefault(group, row_index)
        is_divided = group and splits[first_row] != splits[row_index]
        if is_divided and "group" in indices and "split" in indices:
            raise DataError(
                f"{table.format_location(row_index)}: the group {group!r} is in "
                f"{splits[row_index]} here but in {splits[first_row]} on line "
                f"{table.line_numbers[first_row]}. A group must stay in one split."
            )
    notes = []
    if "group" not in indices:
        if all(len(members) == 1 for members in groups_by_label.values()):
            return no_groups, [
                f"Not using the column {name} as the group, because no class has two values in it."
            ]
        notes.append(f"Using the column {name} as the group.")
    return groups, notes
