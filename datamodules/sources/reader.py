"""Choosing how to read a user's labeled images: as a table, a directory or an archive."""

from pathlib import Path

from datamodules.errors import DataError, format_names
from datamodules.sources.directories import infer_classes, match_known_classes
from datamodules.sources.files import ImageTree, scan_images, walk_files
from datamodules.sources.label_files import has_label_file, read_label_files
from datamodules.sources.labels import check_spellings
from datamodules.sources.listing import DEFAULT_OPTIONS, Listing, ReadOptions
from datamodules.sources.table_files import WORKBOOK_SUFFIXES
from datamodules.sources.tables import read_table
from datamodules.sources.unpacking import is_archive, unpack_archive

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *WORKBOOK_SUFFIXES)


def read_source(source: Path, options: ReadOptions = DEFAULT_OPTIONS) -> Listing:
    """List the labeled images of `source`: a directory, an archive or a table.

    Raises:
        DataError: If `source` is invalid or ambiguous, or an option does not apply to it.
    """
    if is_archive(source):
        directory = unpack_archive(source)
        try:
            return _read_archive_content(scan_images(directory), options)
        except DataError as error:
            message = str(error).replace(str(directory.absolute()), str(source))
            raise DataError(message.replace(str(directory), str(source))) from None
    if source.is_dir():
        return _read_tree(scan_images(source), options)
    if not source.is_file():
        raise DataError(f"{source} is neither a directory nor a regular file.")
    if options.class_depth:
        raise DataError(
            f"{options.format_name('class_depth')} applies to directories, but {source} is a table."
        )
    return read_table(source, options)


def _read_tree(tree: ImageTree, options: ReadOptions) -> Listing:
    """Read the label files of `tree` or, without them or with `class_depth`, its directories."""
    labeled = Listing(tree.root) if options.class_depth else read_label_files(tree, options)
    if labeled.entries:
        return labeled
    if names := options.list_table_options():
        raise DataError(
            f"{names[0]} applies to a table, but the labels of {tree.root} are its directory "
            "names. Give the table's path instead of the directory's."
        )
    read_classes = infer_classes if options.known_classes is None else match_known_classes
    listing = read_classes(tree, options)
    check_spellings(tree.root, listing.entries, options)
    listing.notes += labeled.notes
    return listing


def _read_archive_content(tree: ImageTree, options: ReadOptions) -> Listing:
    """Read `tree` as a directory or, if that gives no classes, through the one table in it.

    A user cannot give the path of a table inside an archive.
    """
    tables = [
        tree.root.joinpath(*parts)
        for parts in walk_files(tree.root, max_depth=1)
        if parts[-1].lower().endswith(TABLE_SUFFIXES) and "submission" not in parts[-1].lower()
    ]
    directory_error = f"{tree.root} has fewer than two class directories."
    try:
        listing = _read_tree(tree, options)
        labels = {entry.label for entry in listing.entries}
        if not tables or len(labels) > 1 or labels & set(options.known_classes or ()):
            return listing
    except DataError as error:
        if not tables or options.class_depth or has_label_file(tree):
            raise
        directory_error = str(error)
    if len(tables) > 1:
        names = format_names([table.name for table in tables])
        raise DataError(
            f"{tree.root} has no directory per class, and several tables: {names}. "
            "Unpack it, and give the path of one."
        )
    try:
        listing = read_table(tables[0], options)
    except DataError as error:
        if options.list_table_options():
            raise
        raise DataError(
            f"{error} The directories give no labels either: {directory_error}"
        ) from None
    listing.notes.insert(0, f"Using the labels in {tables[0].name}.")
    return listing
