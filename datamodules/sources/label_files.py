"""Directories with label files, as Hugging Face, Roboflow and Tiny ImageNet arrange them."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from datamodules.errors import DataError
from datamodules.samples import Entry, Skipped
from datamodules.sources.columns import ONE_HOT_NAME, Columns, find_named_columns, score_header
from datamodules.sources.directories import DEFERRED_CAUSE, infer_classes
from datamodules.sources.files import ImageTree, PathParts
from datamodules.sources.labels import check_spellings, normalize_class_name, parse_split_name
from datamodules.sources.listing import Listing, ReadOptions
from datamodules.sources.table_files import load_headerless_table, load_table
from datamodules.sources.tables import list_table_images
from datamodules.sources.unreviewed import DEFERRED, check_markers

METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
ANNOTATIONS_NAME = "val_annotations.txt"


def read_label_files(tree: ImageTree, options: ReadOptions) -> Listing:
    """Return the images that the label files in `tree` label.

    If no label file applies, the result has no entries, and its notes give the reason.
    """
    directories = {path[:-1] for path in tree.paths}
    common_parts = _find_common_prefix(directories - {()})
    listing, parts_by_directory = Listing(tree.root), {}
    for directory, file in _find_label_files(tree.root, directories, common_parts).items():
        subdirectories = {parts for parts in directories if _is_below(parts, directory)}
        try:
            part = _read_label_file(file, len(subdirectories) > 1, options)
        except DataError as error:
            if len(subdirectories) < 2:
                raise
            raise DataError(
                f"{error} To take the labels from the directory names instead, set "
                f"{options.format_name('class_depth')}=1."
            ) from None
        listing.notes += [note for note in part.notes if note not in listing.notes]
        if part.entries:
            parts_by_directory[directory] = part
    if not parts_by_directory:
        return listing
    labels = {entry.label for part in parts_by_directory.values() for entry in part.entries}
    directory_splits = _find_directory_splits(directories, common_parts, labels)

    def get_split(name: str) -> str:
        return directory_splits.get(tuple(name.split("/")[: len(common_parts) + 1]), "train")

    for part in parts_by_directory.values():
        prefix = Path(os.path.relpath(part.root, tree.root)).as_posix()
        has_split_column = any(entry.split != "train" for entry in part.entries)
        for entry in part.entries:
            name = _join_path(prefix, entry.name)
            split = entry.split if has_split_column else get_split(name)
            listing.entries.append(entry._replace(name=name, split=split))
        listing.skipped += [
            Skipped(_join_path(prefix, name), cause) for name, cause in part.skipped
        ]
    listed_names = {entry.name for entry in listing.entries} | dict(listing.skipped).keys()
    other_paths = []
    for path in tree.paths:
        if (name := "/".join(path)) not in listed_names:
            if any(_is_below(path, directory) for directory in parts_by_directory):
                listing.skipped.append(Skipped(name, "not listed in the label file"))
            else:
                other_paths.append(path)
    other_tree = replace(tree, paths=other_paths, unreadable=[])
    _add_directory_labels(listing, other_tree, options, directory_splits, len(common_parts))
    listing.skipped += tree.unreadable
    check_spellings(tree.root, listing.entries, options)
    return listing


def has_label_file(tree: ImageTree) -> bool:
    """Return whether `tree` has a label file where `read_label_files` looks for one."""
    directories = {path[:-1] for path in tree.paths}
    return bool(_find_label_files(tree.root, directories, _find_common_prefix(directories - {()})))


def _find_label_files(
    root: Path, directories: set[PathParts], common_parts: PathParts
) -> dict[PathParts, Path]:
    """Return the label file of the root, of each wrapper directory and of each split directory."""
    depth = len(common_parts)
    candidates = {common_parts[:length] for length in range(depth + 1)}
    candidates |= {
        parts[: depth + 1]
        for parts in directories
        if len(parts) > depth and parse_split_name(parts[depth])
    }
    files = {}
    for directory in sorted(candidates):
        names = (*METADATA_NAMES, ONE_HOT_NAME, ANNOTATIONS_NAME)
        paths = [root.joinpath(*directory, name) for name in names]
        if len(paths := list(filter(os.path.isfile, paths))) > 1:
            raise DataError(f"Both {paths[0]} and {paths[1].name} could hold labels. Remove one.")
        if paths:
            files[directory] = paths[0]
    return files


def _read_label_file(file: Path, has_subdirectories: bool, options: ReadOptions) -> Listing:
    """Read `file`. With `has_subdirectories`, it may also be mere metadata of a class tree."""
    if file.name == ANNOTATIONS_NAME:
        table = load_headerless_table(file, ["path", "label"])
        columns = Columns({"path": 0, "label": 1})
    else:
        is_optional = (
            file.name in METADATA_NAMES and has_subdirectories and not options.list_table_options()
        )
        ignored = Listing(file.parent)
        ignored.notes.append(
            f"Not using {file.name} for labels. To use it, name its label column with "
            f"{options.format_name('label_column')}."
        )
        if is_optional and options.is_legacy:
            return ignored
        table = load_table(file, partial(score_header, options=options))
        columns = find_named_columns(table, options)
        if is_optional and not {"path", "label"} <= columns.indices.keys():
            return ignored
    listing = list_table_images(table, columns, options)
    listing.notes.insert(0, f"Using the labels in {file.name}.")
    return listing


def _find_directory_splits(
    directories: set[PathParts], common_parts: PathParts, labels: set[str]
) -> dict[PathParts, str]:
    """Return the split of each split directory, or {} if the directories are not splits."""
    depth = len(common_parts)
    splits = {
        parts[: depth + 1]: split
        for parts in directories
        if len(parts) > depth and (split := parse_split_name(parts[depth]))
    }
    are_classes = all(parts[depth] in labels for parts in directories if len(parts) > depth)
    return splits if "train" in splits.values() and not are_classes else {}


def _add_directory_labels(
    listing: Listing,
    tree: ImageTree,
    options: ReadOptions,
    directory_splits: dict[PathParts, str],
    depth: int,
) -> None:
    """Add the images of `tree`, which no label file covers, by the names of their directories."""
    classes = {entry.label: entry.label for entry in listing.entries if entry.split == "train"}
    if tree.paths and not classes and options.known_classes is None:
        other = infer_classes(tree, options)
        listing.entries += other.entries
        listing.skipped += other.skipped
        listing.notes += other.notes
        return
    classes |= options.known_classes or {}
    deferred_paths = check_markers(tree.root, tree.paths)
    for path in tree.paths:
        split = directory_splits.get(path[: depth + 1])
        directory_names = path[depth + bool(split) : -1]
        if path in deferred_paths or DEFERRED in directory_names[1:]:
            listing.skipped.append(Skipped("/".join(path), DEFERRED_CAUSE))
        elif directory_names and (label := classes.get(normalize_class_name(directory_names[0]))):
            listing.entries.append(Entry("/".join(path), label, split or "train"))
        else:
            cause = "no label file lists it, and its directory is not a known class"
            listing.skipped.append(Skipped("/".join(path), cause))


def _find_common_prefix(directories: set[PathParts]) -> PathParts:
    first, last = min(directories, default=()), max(directories, default=())
    length = next((i for i, name in enumerate(first) if name != last[i]), len(first))
    return first[:length]


def _is_below(parts: PathParts, directory: PathParts) -> bool:
    return parts[: len(directory)] == directory


def _join_path(prefix: str, name: str) -> str:
    return os.path.normpath(os.path.join(prefix, name)).replace(os.sep, "/")
