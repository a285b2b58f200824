"""Identifying the columns of a table by their names and, failing that, by their contents."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from datamodules.errors import DataError, format_names
from datamodules.sources.files import has_image_suffix
from datamodules.sources.labels import is_missing_value, normalize_class_name, parse_boolean
from datamodules.sources.listing import ReadOptions
from datamodules.sources.table_files import Table

# For each role, its column names in order of preference, as letters only.
COLUMN_ALIASES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "set", "subset"),
    "group": ("group", "groupid"),
    # The columns that identify the output of `headway predict`.
    "decision": ("decision",),
    "candidates": ("candidates",),
    "confidence": ("confidence",),
}
ID_NAMES = ("imageid", "imgid", "fileid", "photoid", "fname", "id", "idcode", "name")
# From the widest unit to the narrowest: a patient may have several studies and lesions.
GROUP_NAMES = (
    *("patientid", "patient", "subjectid", "participantid", "participant", "personid"),
    *("individualid", "animalid", "caseid", "studyid", "specimenid", "lesionid", "slideid"),
    *("sessionid", "videoid", "sequenceid"),
)
LABEL_STUDIO_NAMES = {
    *("annotationid", "annotator", "createdat", "updatedat", "leadtime", "id", "agreement"),
}
ONE_HOT_NAME = "_classes.csv"  # Roboflow's: the file name, then one column per class
MAX_LISTED_COLUMNS = 20
SAMPLE_ROW_COUNT = 200


@dataclass
class Columns:
    """The column indices of a table.

    Attributes:
        indices: The column of each role that is present: the keys of `COLUMN_ALIASES`,
            "inferred_group" and "is_valid".
        one_hot: The columns that each stand for one class, if there is no label column.
        notes: Sentences that tell the user about the columns that were chosen by their contents.
    """

    indices: dict[str, int]
    one_hot: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def score_header(cells: list[str], options: ReadOptions) -> int:
    """Return 2 if `cells` name a path column and a label column, 1 for either, and otherwise 0."""
    has_path, has_label = (
        bool(_match_name(cells, name) if name else _match_aliases(cells, COLUMN_ALIASES[role]))
        for role, name in (("path", options.path_column), ("label", options.label_column))
    )
    return has_path + has_label or bool(_match_aliases(cells, ID_NAMES))


def find_named_columns(table: Table, options: ReadOptions) -> Columns:
    """Return the columns that `options` name, and those with a conventional name."""
    if table.file.name == ONE_HOT_NAME and table.header[1:] and not options.label_column:
        # A class may have any name, such as "label" or "set".
        return Columns({"path": 0}, [i for i, name in enumerate(table.header) if i and name])
    indices = {}
    explicit_names = {"path": options.path_column, "label": options.label_column}
    if not options.disables_groups:
        explicit_names["group"] = options.group_column
    for role, name in explicit_names.items():
        if name:
            if not (matches := _match_name(table.header, name)):
                raise DataError(
                    f"{options.format_name(f'{role}_column')} is {name!r}, but {table.file} has "
                    f"only the columns {_format_columns(table)}."
                )
            indices[role] = _require_single_column(table, matches)
    aliases_by_role: dict[str, Sequence[str]] = dict(COLUMN_ALIASES)
    if not options.is_legacy:
        aliases_by_role |= {"inferred_group": GROUP_NAMES, "is_valid": ("isvalid",)}
    for role, aliases in aliases_by_role.items():
        header = ["" if i in indices.values() else name for i, name in enumerate(table.header)]
        if role not in indices and (matches := _match_aliases(header, aliases)):
            is_required = role in ("path", "label", "split", "group", "decision", "candidates")
            indices[role] = _require_single_column(table, matches) if is_required else matches[0]
    return Columns(indices)


def infer_missing_columns(
    table: Table, columns: Columns, options: ReadOptions, has_image: Callable[[str], bool]
) -> None:
    """Add the path and label columns to `columns` if their names did not identify them.

    Args:
        table: The table.
        columns: The result of `find_named_columns`.
        options: For the option names in messages.
        has_image: Returns whether a cell names an existing image.

    Raises:
        DataError: If no column, or more than one, could have the role.
    """
    if {"path", "label"} <= columns.indices.keys():
        return
    has_file_name = any(has_image_suffix(name) for name in table.header)
    if has_file_name or sum(map(bool, table.header)) < 2 or not table.rows:
        raise _create_header_error(table)
    if "path" not in columns.indices:
        if has_image(table.header[0]) and not score_header(table.header, options):
            raise _create_header_error(table)
        index = _infer_path_column(table, columns, options, has_image)
        # An id such as patient_id may itself name the images.
        columns.indices = {role: i for role, i in columns.indices.items() if i != index}
        columns.indices["path"] = index
        columns.notes.append(f"Using the column {table.header[index]} as the path.")
    if "label" not in columns.indices:
        _infer_label_columns(table, columns, options)


def _infer_path_column(
    table: Table, columns: Columns, options: ReadOptions, has_image: Callable[[str], bool]
) -> int:
    sample = table.rows[:: max(1, len(table.rows) // SAMPLE_ROW_COUNT)]
    indices = [
        index
        for index, name in enumerate(table.header)
        if name
        and index != columns.indices.get("label")
        and 2 * len({row[index] for row in sample}) > len(sample)
    ]

    def filter_columns(predicate: Callable[[str], bool]) -> list[int]:
        return [i for i in indices if 2 * sum(predicate(row[i]) for row in sample) > len(sample)]

    # Without the images, an id column still leads to an error that names the searched directory.
    candidates = (
        filter_columns(has_image_suffix)
        or filter_columns(has_image)
        or _match_aliases(table.header, ID_NAMES)
    )
    if len(candidates) != 1:
        raise _create_ambiguity_error(table, "path", candidates, options)
    return candidates[0]


def _infer_label_columns(table: Table, columns: Columns, options: ReadOptions) -> None:
    keys = [_normalize_column_name(name) for name in table.header]
    ignored_keys = {"", *(LABEL_STUDIO_NAMES if "annotationid" in keys else ())}
    values = {
        index: {cell for cell in set(table.get_column(index)) if not is_missing_value(cell)}
        for index, key in enumerate(keys)
        if key not in ignored_keys and index not in columns.indices.values()
    }
    candidates = [index for index in values if values[index]]
    if len(candidates) > 1 and _is_one_hot(table, {index: values[index] for index in candidates}):
        columns.one_hot = candidates
        columns.notes.append(
            f"Using the columns {_format_columns(table, candidates)} as one-hot labels."
        )
        return
    if len(candidates) > 1 or len(table.rows) > 20:  # Exclude ids, captions and measurements.
        candidates = [i for i in candidates if len(values[i]) <= 0.9 * len(table.rows)]
    if len(candidates) > 1 and options.known_classes is None:
        candidates = [index for index in candidates if len(values[index]) > 1]
    if len(candidates) != 1:
        raise _create_ambiguity_error(table, "label", candidates, options)
    columns.indices["label"] = candidates[0]
    columns.notes.append(f"Using the column {table.header[candidates[0]]} as the label.")


def _is_one_hot(table: Table, values: dict[int, set[str]]) -> bool:
    """Return whether the columns of `values` are boolean, with one true in 90% of rows."""
    booleans = {cell: parse_boolean(cell) for cells in values.values() for cell in cells}
    if None in booleans.values():
        return False
    true_counts = (sum(booleans.get(row[i]) is True for i in values) for row in table.rows)
    return sum(count == 1 for count in true_counts) >= 0.9 * len(table.rows)


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_class_name(name).lower())


def _match_name(header: list[str], name: str) -> list[int]:
    """Return the columns named exactly `name`, or else those that match it apart from style."""
    key = _normalize_column_name(name)
    return [index for index, cell in enumerate(header) if cell.strip() == name] or [
        index for index, cell in enumerate(header) if key and _normalize_column_name(cell) == key
    ]


def _match_aliases(header: list[str], aliases: Sequence[str]) -> list[int]:
    """Return the columns named by the first of `aliases` that occurs, in singular or plural."""
    keys = [_normalize_column_name(name) for name in header]
    for alias in aliases:
        if indices := [index for index, key in enumerate(keys) if key in (alias, f"{alias}s")]:
            return indices
    return []


def _require_single_column(table: Table, indices: list[int]) -> int:
    if len(indices) > 1:
        raise DataError(f"{table.file}: two columns are named {table.header[indices[0]]}.")
    return indices[0]


def _format_columns(table: Table, indices: Sequence[int] = ()) -> str:
    names = [table.header[index] for index in indices] or table.header
    return format_names([name[:60] for name in names if name], MAX_LISTED_COLUMNS)


def _create_header_error(table: Table) -> DataError:
    return DataError(
        f"{table.file} has no header with the columns path and label, or no rows below it. "
        "The first line should be like: path,label (optional: split, group)."
    )


def _create_ambiguity_error(
    table: Table, role: str, candidates: list[int], options: ReadOptions
) -> DataError:
    problem = (
        f"each of the columns {_format_columns(table, candidates)} could be the {role}"
        if candidates
        else f"none of the columns {_format_columns(table)} is recognized as the {role}"
    )
    return DataError(
        f"In {table.file}, {problem}. Name the columns with "
        f"{options.format_name('path_column')} and {options.format_name('label_column')}."
    )
