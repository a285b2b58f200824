"""Reading labels and splits from directory names."""

import re
from collections import defaultdict
from pathlib import Path

from datamodules.errors import DataError, format_names
from datamodules.samples import Entry, Skipped
from datamodules.sources.files import ImageTree, PathParts, scan_images
from datamodules.sources.labels import SPLIT_WORDS, normalize_class_name, parse_split_name
from datamodules.sources.listing import DEFAULT_OPTIONS, Listing, ReadOptions
from datamodules.sources.unreviewed import DEFERRED, check_markers

DEFERRED_CAUSE = f"in a {DEFERRED!r} directory, so its class is the model's unreviewed guess"
# As in Tiny ImageNet's test/images, this directory holds a split's unlabeled images.
UNLABELED_DIRECTORY = "images"


def read_directories(root: Path) -> tuple[list[Entry], list[Skipped]]:
    """Return the entries and the skipped files of a data set with a directory per class."""
    listing = infer_classes(scan_images(root))
    return listing.entries, listing.skipped


def infer_classes(tree: ImageTree, options: ReadOptions = DEFAULT_OPTIONS) -> Listing:
    """Label `tree` by a directory per class, optionally inside split directories.

    `options.class_depth` counts from the first level below wrapper and split directories.

    Raises:
        DataError: If no image is labeled, the layout is ambiguous, or a marker lists an image as an
            accepted prediction.
    """
    root, (paths, deferred_paths) = tree.root, _find_reviewed_images(tree)
    # Infer the layout without the level that deferred images add to their class directory.
    isolated_directories = _find_isolated_deferred_directories(paths)
    layout_paths = [
        (*path[:-2], path[-1]) if path[:-1] in isolated_directories else path for path in paths
    ]
    depth = _skip_wrapper_directories(layout_paths, 0)
    paths_by_directory = _group_by_directory(layout_paths, depth)
    if directory_splits := _find_split_directories(root, paths_by_directory, depth):
        sections = [
            (
                directory_splits[name],
                member_paths,
                _find_class_depth(name, paths_by_directory[name], depth + 1),
            )
            for name, member_paths in _group_by_directory(paths, depth).items()
            if name in directory_splits
        ]
    else:
        sections = [("train", paths, depth)]
    entries = []
    subdirectories: dict[str, set[str]] = defaultdict(set)
    for split, member_paths, first_depth in sections:
        class_depth = first_depth + (options.class_depth or 1) - 1
        for path in member_paths:
            if DEFERRED in path[class_depth + 1 : -1]:
                deferred_paths.add(path)
            elif len(path) > class_depth + 1:
                label = normalize_class_name(path[class_depth])
                entries.append(Entry("/".join(path), label, split))
                subdirectories[label].update(path[class_depth + 1 : -1][:1])
    if not any(entry.label == UNLABELED_DIRECTORY and entry.split == "train" for entry in entries):
        entries = [entry for entry in entries if entry.label != UNLABELED_DIRECTORY]
    if not entries and options.class_depth:
        raise _create_class_depth_error(root, options)
    if not entries and deferred_paths:
        raise _create_all_deferred_error(root)
    if not entries:
        raise DataError(
            f"The images in {root} are not sorted into a directory per class. Sort them, or set "
            "data.root to a CSV file with the columns path and label."
        )
    labeled_names = {entry.name for entry in entries}
    cause = f"not inside a class directory{' of a split' if directory_splits else ''}"
    names = ("/".join(path) for path in paths if path not in deferred_paths)
    skipped = [Skipped(name, cause) for name in names if name not in labeled_names]
    skipped += _list_deferred(deferred_paths) + tree.unreadable
    return Listing(root, entries, skipped, _describe_merges(subdirectories, options))


def match_known_classes(tree: ImageTree, options: ReadOptions) -> Listing:
    """Label `tree` as test entries by `options.known_classes`, regardless of split directories.

    The class directories are at the depth with the most known names, which is at least
    `options.class_depth`. An unknown directory at that depth becomes a label with its own name.
    """
    root, (paths, deferred_paths) = tree.root, _find_reviewed_images(tree)
    classes = options.known_classes or {}
    isolated_directories = _find_isolated_deferred_directories(paths)

    def is_deferred(path: PathParts, depth: int) -> bool:
        """Return whether `path` is in `CLASS/deferred`, at `depth` or in a shallower class."""
        if path[:-1] in isolated_directories and normalize_class_name(path[-3]) in classes:
            return (
                depth != len(path) - 2 or DEFERRED not in classes or not parse_split_name(path[-3])
            )
        return DEFERRED in path[depth + 1 : -1]

    def get_label(directory_parts: PathParts) -> str:
        # A class name may span two directories, as "T-shirt/top" does.
        nested_name = normalize_class_name("/".join(directory_parts[:2]))
        name = nested_name if nested_name in classes else normalize_class_name(directory_parts[0])
        return classes.get(name, name)

    def count_known_labels(depth: int) -> tuple[int, int]:
        labels = (get_label(path[depth:-1]) for path in paths if len(path) > depth + 1)
        known_labels = [label for label in labels if label in classes]
        return len(set(known_labels)), len(known_labels)

    def is_unlabeled(path: PathParts, depth: int) -> bool:
        return (
            path[depth:-1] == (UNLABELED_DIRECTORY,)
            and UNLABELED_DIRECTORY not in classes
            and depth > 0
            and parse_split_name(path[depth - 1]) is not None
        )

    first_depth, max_length = (options.class_depth or 1) - 1, max(map(len, paths))
    if options.class_depth and options.class_depth >= max_length:
        raise _create_class_depth_error(root, options)
    depth = max(range(first_depth, max_length), key=count_known_labels)
    entries, skipped = [], []
    for path in paths:
        if is_deferred(path, depth):
            deferred_paths.add(path)
        elif (directory_parts := path[depth:-1]) and not is_unlabeled(path, depth):
            entries.append(Entry("/".join(path), get_label(directory_parts), "test"))
        else:
            skipped.append(Skipped("/".join(path), "not inside a class directory"))
    if not entries and deferred_paths:
        raise _create_all_deferred_error(root)
    if not entries:
        raise DataError(f"The images in {root} are not sorted into a directory per class.")
    return Listing(root, entries, skipped + _list_deferred(deferred_paths) + tree.unreadable)


def _describe_merges(subdirectories: dict[str, set[str]], options: ReadOptions) -> list[str]:
    """Return a note if a class has several `subdirectories`, which could be classes themselves."""
    if not (labels := [label for label, names in subdirectories.items() if len(names) > 1]):
        return []
    return [
        f"The subdirectories of {format_names(labels, 3)} were merged into one class each, such as "
        f"{format_names(sorted(subdirectories[labels[0]]), 3)} into {labels[0]!r}. To make them "
        f"the classes, set data.class_depth={(options.class_depth or 1) + 1}."
    ]


def _create_class_depth_error(root: Path, options: ReadOptions) -> DataError:
    return DataError(
        f"{options.format_name('class_depth')} is {options.class_depth}, but {root} has no images "
        "in directories at that level. Wrapper and split directories do not count as levels."
    )


def _find_reviewed_images(tree: ImageTree) -> tuple[list[PathParts], set[PathParts]]:
    """Return the images of `tree` that no marker lists, and those listed as deferred."""
    root, paths = tree.root, tree.paths
    deferred_paths = check_markers(root, paths)
    if len(deferred_paths) == len(paths):
        raise _create_all_deferred_error(root)
    return [path for path in paths if path not in deferred_paths], deferred_paths


def _find_isolated_deferred_directories(paths: list[PathParts]) -> set[PathParts]:
    """Return each `X/deferred` without a sibling directory. A class would usually have one."""
    directories = {path[:-1] for path in paths}
    parents_of_others = {
        directory[:index]
        for directory in directories
        for index, name in enumerate(directory)
        if name != DEFERRED
    }
    return {
        directory
        for directory in directories
        if len(directory) > 1
        and directory[-1] == DEFERRED
        and directory[:-1] not in parents_of_others
    }


def _list_deferred(deferred_paths: set[PathParts]) -> list[Skipped]:
    return [Skipped("/".join(path), DEFERRED_CAUSE) for path in sorted(deferred_paths)]


def _create_all_deferred_error(root: Path) -> DataError:
    return DataError(
        f"{root} has no labelled image: those in {DEFERRED!r} directories are the model's "
        "unreviewed guesses. Move each one to the directory of its class."
    )


def _group_by_directory(paths: list[PathParts], depth: int) -> dict[str, list[PathParts]]:
    paths_by_directory = defaultdict(list)
    for path in paths:
        if len(path) > depth + 1:
            paths_by_directory[path[depth]].append(path)
    return paths_by_directory


def _skip_wrapper_directories(paths: list[PathParts], depth: int) -> int:
    """Return the first depth from `depth` that is not a single directory of subdirectories."""
    paths_by_directory = _group_by_directory(paths, depth)
    if len(paths_by_directory) == 1 and _is_mostly_nested(
        member_paths := next(iter(paths_by_directory.values())), depth
    ):
        return _skip_wrapper_directories(member_paths, depth + 1)
    return depth


def _find_class_depth(split_directory: str, paths: list[PathParts], depth: int) -> int:
    """Return `depth`, plus 1 if extraction repeated `split_directory`, as in `train/train/cats`."""
    return depth + (
        list(_group_by_directory(paths, depth)) == [split_directory]
        and _is_mostly_nested(paths, depth)
    )


def _is_mostly_nested(paths: list[PathParts], depth: int) -> bool:
    """Return whether most `paths` are in subdirectories of their directory at `depth`."""
    return 2 * sum(len(path) > depth + 2 for path in paths) > len(paths)


def _find_split_directories(
    root: Path, paths_by_directory: dict[str, list[PathParts]], depth: int
) -> dict[str, str]:
    """Return the split by directory name, or {} if they are classes: one may be named "train"."""
    directory_splits = {
        name: split for name in paths_by_directory if (split := parse_split_name(name))
    }
    nested_splits = {
        name: split
        for name, split in directory_splits.items()
        if _is_mostly_nested(paths_by_directory[name], depth)
    }
    if "train" in nested_splits.values() and len(set(directory_splits.values())) > 1:
        return directory_splits
    if (
        len(directory_splits) == len(paths_by_directory) > 1
        and len(set(directory_splits.values())) > 1
    ):
        raise DataError(
            f"{root} has the split directories {format_names(list(directory_splits))}, but no "
            "train directory with a directory per class. For labels in a table, set data.root to "
            "the CSV file."
        )
    candidates = (
        name
        for name in nested_splits
        if nested_splits[name] == "train"
        or _has_shared_subdirectory_names(paths_by_directory, name, depth)
    )
    if ambiguous_names := list(candidates):
        other_names = format_names(
            [name for name in paths_by_directory if name not in ambiguous_names]
        )
        is_train = nested_splits[ambiguous_names[0]] == "train"
        advice = (
            "set data.root to it" if is_train else "move the other classes to a train directory"
        )
        raise DataError(
            f"In {root}, {ambiguous_names[0]!r} could be a split or a class; "
            f"its siblings are {other_names}. "
            f"If it is a split, {advice}. If it is a class, rename it."
        )
    return {}


def _has_shared_subdirectory_names(
    paths_by_directory: dict[str, list[PathParts]], name: str, depth: int
) -> bool:
    """Return whether a subdirectory of `name` has the same name as a sibling of `name`.

    If `name` is only a split name, such as "test_set", the siblings' subdirectories also count.
    """
    other_paths = [
        path
        for other_name, paths in paths_by_directory.items()
        if other_name != name
        for path in paths
    ]
    other_names = set(_group_by_directory(other_paths, depth))
    if re.sub(r"[\W_]|set|data", "", name.lower()) in SPLIT_WORDS:
        other_names |= _group_by_directory(other_paths, depth + 1).keys()
    return not other_names.isdisjoint(_group_by_directory(paths_by_directory[name], depth + 1))
