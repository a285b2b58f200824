"""Reading labeled images from a table."""

import os
import re
from functools import partial
from itertools import compress
from pathlib import Path

from datamodules.errors import DataError, format_names
from datamodules.samples import Entry, Skipped
from datamodules.sources.assignments import read_groups, read_splits
from datamodules.sources.columns import (
    SAMPLE_ROW_COUNT,
    Columns,
    find_named_columns,
    infer_missing_columns,
    score_header,
)
from datamodules.sources.files import has_image_suffix
from datamodules.sources.image_locator import ImageLocator, PathQuery
from datamodules.sources.labels import (
    AMBIGUOUS_VALUES,
    VARIANT_ADVICE,
    find_variant,
    is_missing_value,
    normalize_class_name,
    parse_boolean,
    parse_split_name,
)
from datamodules.sources.listing import DEFAULT_OPTIONS, Listing, ReadOptions
from datamodules.sources.predictions import (
    DEFERRED_CAUSE,
    find_deferred_rows,
    parse_candidates,
    unescape_label,
)
from datamodules.sources.table_files import Table, load_table

# A JSON list with several elements, bare or as Label Studio exports several choices.
SEVERAL_LABELS = re.compile(r'(\{"choices": *)?\[ *(".*"|\d+) *, *(".*"|\d[\d, ]*) *\]\}?')


def read_table(file: Path, options: ReadOptions = DEFAULT_OPTIONS) -> Listing:
    """Read the table `file`: delimited text, a workbook or JSON Lines.

    Raises:
        DataError: If the table is malformed, ambiguous or inconsistent, has no reviewed label, or
            most of its images are missing.
    """
    table = load_table(file, partial(score_header, options=options))
    return list_table_images(table, find_named_columns(table, options), options)


def list_table_images(table: Table, columns: Columns, options: ReadOptions) -> Listing:
    """Return the images of `table`. Path and label columns that `columns` lacks are inferred."""
    locator = ImageLocator(table.file, _find_image_directory(table, columns, options), options)
    if not columns.one_hot:
        infer_missing_columns(table, columns, options, locator.has_image)
    _check_line_breaks(table, columns)
    labels = _read_labels(table, columns, options)
    listing = Listing(locator.root, notes=table.notes + columns.notes)
    if locator.root != table.file.parent:
        listing.notes.append(f"The paths in {table.file.name} start from {locator.root}.")
    is_used = _select_rows(table, columns, labels, options, listing)
    labels = list(compress(labels, is_used))
    if not labels:
        raise DataError(f"{table.file} has no row with both a path and a label.")
    table.rows = list(compress(table.rows, is_used))
    table.line_numbers = list(compress(table.line_numbers, is_used))
    listing.notes += _check_labels(table, labels, options)
    given_splits, split_notes = read_splits(table, columns.indices)
    splits = given_splits or ["train"] * len(labels)
    groups, group_notes = read_groups(table, columns.indices, labels, splits, options)
    default_split = "train" if options.known_classes is None else ""
    directory_splits = [parse_split_name(table.file.stem) or default_split] * len(labels)
    if "split" in columns.indices:
        directory_splits = splits
    cells = table.get_column(columns.indices["path"])
    names, path_notes = locator.locate_images(list(map(PathQuery, cells, labels, directory_splits)))
    listing.notes += split_notes + group_notes + path_notes
    # The decoder reports each missing file with its cause.
    names_or_cells = (n or cell.replace("\\", "/") for n, cell in zip(names, cells, strict=True))
    listing.entries = list(map(Entry, names_or_cells, labels, splits, groups))
    return listing


def _find_image_directory(table: Table, columns: Columns, options: ReadOptions) -> Path:
    """Return the directory that the table's relative paths start from."""
    table_directory = table.file.parent
    if options.image_directory:
        given = Path(os.path.expanduser(options.image_directory))
        for directory in (table_directory / given, given):
            if directory.is_dir():
                return directory
        raise DataError(
            f"{options.format_name('image_directory')} must be a directory, absolute or relative "
            f"to the table or to the working directory; got {options.image_directory!r}."
        )
    if "path" not in columns.indices or not columns.indices.keys() & {"candidates", "confidence"}:
        return table_directory
    # `headway predict` writes paths that are relative to its working directory, not its output.
    cells = table.get_column(columns.indices["path"])
    sample = cells[:: max(1, len(cells) // SAMPLE_ROW_COUNT)]
    parents = table_directory.absolute().parents
    for directory in (table_directory, Path.cwd(), *parents):
        find_file = ImageLocator(table.file, directory, options).find_file
        if 2 * sum(bool(find_file(cell)) for cell in sample) >= len(sample):
            return directory
    return table_directory


def _check_line_breaks(table: Table, columns: Columns) -> None:
    """Raise if two stray quotes have joined several rows into one cell."""
    roles = ("path", "label", "split", "group", "inferred_group")
    used_indices = {index for role, index in columns.indices.items() if role in roles}
    for index in range(len(table.header)) if table.delimiter else ():
        for row_index, cell in enumerate(table.get_column(index)):
            if "\n" not in cell:
                continue
            # Free text may contain the delimiter, but not as well as an image's name.
            parts = re.split(f"[\n{table.delimiter}]", cell.partition("\n")[2])
            if table.delimiter in cell and (
                index in used_indices or any(map(has_image_suffix, parts))
            ):
                raise DataError(
                    f"{table.format_location(row_index)}: a quote is opened but not closed."
                )


def _read_labels(table: Table, columns: Columns, options: ReadOptions) -> list[str]:
    if columns.one_hot:
        cells = [_decode_one_hot(table, i, columns.one_hot) for i in range(len(table.rows))]
    else:
        cells = table.get_column(columns.indices["label"])
    if columns.indices.keys() & {"candidates", "confidence"}:
        candidates = table.get_column(columns.indices.get("candidates"))
        cells = list(map(unescape_label, cells, candidates))
    # A cell cannot keep a class name's surrounding whitespace, and may be escaped or wrapped.
    classes = set((options.known_classes or {}).values())
    class_by_text = {" ".join(name.split()): name for name in sorted(classes)}
    labels = {}
    for cell in set(cells):
        label = re.sub(r"\s*\n\s*", " ", normalize_class_name(cell))
        text = " ".join(unescape_label(label).split())
        labels[cell] = label if label in classes else class_by_text.get(text, label)
    return [labels[cell] for cell in cells]


def _decode_one_hot(table: Table, row_index: int, indices: list[int]) -> str:
    """Return the name of the column among `indices` that is 1 in the row, or "" if none is."""
    names = []
    for index in indices:
        is_set = parse_boolean(cell := table.rows[row_index][index])
        if is_set is None and not is_missing_value(cell):
            raise DataError(
                f"{table.format_location(row_index)}: the column {table.header[index]!r} must be "
                f"0 or 1; got {cell!r}."
            )
        names += [table.header[index]] * bool(is_set)
    if len(names) > 1:
        raise _create_multi_label_error(table, row_index, format_names(names))
    return names[0] if names else ""


def _select_rows(
    table: Table, columns: Columns, labels: list[str], options: ReadOptions, listing: Listing
) -> list[bool]:
    """Return whether each row is a labeled image, and append the others to `listing.skipped`."""
    deferred_rows = find_deferred_rows(table, columns.indices, labels)
    missing_labels = {""}
    if not (options.is_legacy or columns.one_hot):
        missing_labels |= set(filter(is_missing_value, set(labels)))
        missing_labels -= set((options.known_classes or {}).values())
    candidates = table.get_column(columns.indices.get("candidates"))
    is_used = [False] * len(labels)
    for row_index, cell in enumerate(table.get_column(columns.indices["path"])):
        label = labels[row_index]
        if not cell:
            listing.skipped.append(Skipped(f"line {table.line_numbers[row_index]}", "no path"))
        elif label in missing_labels and label not in parse_candidates(candidates[row_index]):
            listing.skipped.append(Skipped(cell, f"no label ({label})" if label else "no label"))
        elif row_index in deferred_rows:
            listing.skipped.append(Skipped(cell, DEFERRED_CAUSE))
        else:
            is_used[row_index] = True
    return is_used


def _check_labels(table: Table, labels: list[str], options: ReadOptions) -> list[str]:
    """Raise for variant spellings and lists of labels. Return notes on doubtful class names."""
    first_rows: dict[str, int] = {}
    for row_index, label in enumerate(labels):
        first_rows.setdefault(label, row_index)
    if variant := find_variant(first_rows, options):
        label, spelling = variant
        raise DataError(
            f"{table.format_location(first_rows[label])}: the label {label!r} is a variant of "
            f"{spelling!r} on line {table.line_numbers[first_rows[spelling]]}. {VARIANT_ADVICE}"
        )
    classes, notes = set((options.known_classes or {}).values()), []
    for label, row_index in first_rows.items():
        if label in classes:
            continue
        if SEVERAL_LABELS.fullmatch(label[:1000]) and not options.is_legacy:
            raise _create_multi_label_error(table, row_index, label)
        if label.lower() in AMBIGUOUS_VALUES or is_missing_value(label):
            notes.append(
                f"Treating the label {label!r} as a class. If it denotes a missing label, "
                "clear those cells."
            )
    return notes


def _create_multi_label_error(table: Table, row_index: int, labels: str) -> DataError:
    return DataError(
        f"{table.format_location(row_index)}: the image has several labels: {labels}. "
        "Headway assigns one class to each image, so keep one label or delete the row."
    )
