"""Finding the files that the cells of a table's path column denote."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from datamodules.errors import DataError, format_names
from datamodules.sources.files import IMAGE_SUFFIXES, PathParts, walk_files
from datamodules.sources.labels import parse_split_name
from datamodules.sources.listing import ReadOptions
from datamodules.sources.unpacking import has_archive_suffix, unpack_archive

MAX_SEARCH_DEPTH = 4
LABEL_STUDIO_UPLOAD = re.compile(r"/data/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")


class PathQuery(NamedTuple):
    """A path cell, and the row's `label` and `split` ("" if unknown), which break ties."""

    cell: str
    label: str = ""
    split: str = ""


class ImageLocator:
    """Resolves path cells to file names that are absolute or relative to `root`.

    Args:
        file: The table, for messages.
        root: The directory to search.
        options: With `image_directory`, the leading directories of a cell need not match.
    """

    def __init__(self, file: Path, root: Path, options: ReadOptions) -> None:
        self.root, self._file, self._options = root, file, options
        self._list_directory = cache(_index_directory)
        self._unpack_archive = cache(unpack_archive)

    def has_image(self, cell: str) -> bool:
        """Return whether `cell` denotes a file at or below `root`."""
        return bool(cell and (self.find_file(cell) or self._search_subdirectories(cell)))

    def find_file(self, cell: str) -> str | None:
        """Return the file that `cell` denotes from `root`, without searching subdirectories."""
        return self._find_literal_file(cell) or self._find_equivalent_file(cell)

    def locate_images(self, queries: Sequence[PathQuery]) -> tuple[list[str | None], list[str]]:
        """Return the file name of each query, or None if it has no file, and notes for the user.

        Raises:
            DataError: If most files are missing, or a query matches several files.
        """
        names, notes = [self._find_literal_file(query.cell) for query in queries], []
        if not self._options.is_legacy or _is_mostly_missing(names):
            names = [
                name or self._find_equivalent_file(query.cell)
                for name, query in zip(names, queries, strict=True)
            ]
        # The search applies to a whole table: one stray row must not get a namesake's pixels.
        if _is_mostly_missing(names):
            found_names = self._search_all(queries)
            if not _is_mostly_missing(found_names):
                names = found_names
                directories = sorted({os.path.dirname(name) or "." for name in names if name})
                notes.append(
                    f"Found the images of {self._file.name} in {format_names(directories)}."
                )
        if _is_mostly_missing(names):
            raise DataError(
                f"{names.count(None):,} of the {len(names):,} images in {self._file} were not "
                f"found, such as {queries[names.index(None)].cell!r}. The searched directory is "
                f"{self.root.absolute()}. Correct the paths, or set "
                f"{self._options.format_name('image_directory')} to the images' directory."
            )
        return names, notes

    def _find_literal_file(self, cell: str) -> str | None:
        for name in (cell, cell.replace("\\", "/")) if "\\" in cell else (cell,):
            if os.path.isfile(os.path.join(self.root, name)):
                return name
        return None

    def _find_equivalent_file(self, cell: str) -> str | None:
        """Follow `cell` from `root` by `_create_key`, and into any archive on the way."""
        name = "/" if cell.startswith("/") else ""
        parts = _split_path(cell)
        for index, part in enumerate(parts, start=1):
            if part != "..":
                directory_index = self._list_directory(os.path.join(self.root, name))
                if not (matches := directory_index.get(_create_key(part))):
                    return None
                if index == len(parts) and len(matches) > 1:
                    directory = self.root / name
                    matches = [match for match in matches if os.path.isfile(directory / match)]
                if len(matches := _prefer_exact_names(matches, part)) > 1:
                    raise self._create_ambiguity_error(cell, [name + match for match in matches])
                part = matches[0] if matches else part
            name += part
            if index < len(parts):
                if has_archive_suffix(name) and os.path.isfile(self.root / name):
                    name = str(self._unpack_archive(self.root / name).absolute())
                name += "/"
        return name if os.path.isfile(os.path.join(self.root, name)) else None

    @cached_property
    def _paths_by_key(self) -> dict[tuple[str, ...], list[PathParts]]:
        """The files below `root`, by the keys of each trailing part of their paths."""
        paths_by_key = defaultdict(list)
        for parts in walk_files(self.root, MAX_SEARCH_DEPTH):
            directory_keys = tuple(map(_create_key, parts[:-1]))
            for key in _list_keys(parts[-1]):
                for start in range(len(parts)):
                    paths_by_key[(*directory_keys[start:], key)].append(parts)
        return paths_by_key

    def _search_subdirectories(self, cell: str) -> list[PathParts]:
        """Return the files whose paths end with `cell`, or that `cell` ends with."""
        if not self._options.image_directory:
            return self._paths_by_key.get(tuple(map(_create_key, _split_path(cell))), [])
        spellings = [cell, unquote(cell.rpartition("?d=")[2].partition("?")[0])]
        if upload := LABEL_STUDIO_UPLOAD.search(spellings[1]):  # It prefixes each file's name.
            spellings.append(upload[1])
        for spelling in spellings:
            keys = tuple(map(_create_key, _split_path(spelling)))
            for start in range(len(keys)):
                paths = self._paths_by_key.get(keys[start:], [])
                # A cell such as old/cat/1.png must not match dog/1.png.
                if paths := [p for p in paths if not start or len(p) == len(keys) - start]:
                    return paths
        return []

    def _search_all(self, queries: Sequence[PathQuery]) -> list[str | None]:
        matches = {query.cell: self._search_subdirectories(query.cell) for query in queries}
        # If train/ and test/ reuse file names, even a single match in the wrong one is wrong.
        has_reused_names = any(
            len({_get_path_split(path) for path in paths}) > 1 for paths in matches.values()
        )
        names: list[str | None] = []
        cell_by_name: dict[str, str] = {}
        for cell, label, split in queries:
            paths = matches[cell]
            if has_reused_names and split:
                paths = [path for path in paths if _get_path_split(path) in (split, None)]
            if len(paths) > 1:
                paths = [path for path in paths if label in path[:-1]] or paths
            if len(paths) > 1:
                raise self._create_ambiguity_error(cell, ["/".join(path) for path in paths])
            name = "/".join(paths[0]) if paths else None
            if name and (other_cell := cell_by_name.setdefault(name, cell)) != cell:
                raise DataError(
                    f"In {self._file}, both {other_cell!r} and {cell!r} match {self.root / name}. "
                    f"Correct the paths, or {self._options.format_name('image_directory')}."
                )
            names.append(name)
        return names

    def _create_ambiguity_error(self, cell: str, names: list[str]) -> DataError:
        return DataError(
            f"In {self._file}, {cell!r} matches several files in {self.root}: "
            f"{format_names(sorted(names))}. Give full paths, or set "
            f"{self._options.format_name('image_directory')} to the images' directory."
        )


def _is_mostly_missing(names: list[str | None]) -> bool:
    return 2 * names.count(None) > len(names)


def _split_path(cell: str) -> list[str]:
    return [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")]


def _get_path_split(path: PathParts) -> str | None:
    return next(filter(None, map(parse_split_name, reversed(path[:-1]))), None)


def _create_key(name: str) -> str:
    """Return a key that ignores Unicode form, letter case, and the leading zeros of a number."""
    key = unicodedata.normalize("NFC", name).strip().casefold()
    return key.lstrip("0") or "0" if key.isdecimal() else key


def _list_keys(name: str) -> list[str]:
    """Return the key of `name` and, if it has an image suffix, the key of its stem."""
    stem, suffix = os.path.splitext(name)
    return [_create_key(name), *([_create_key(stem)] if suffix.lower() in IMAGE_SUFFIXES else [])]


def _index_directory(directory: str) -> dict[str, list[str]]:
    names_by_key = defaultdict(list)
    try:
        names = os.listdir(directory)
    except (OSError, ValueError):
        return {}
    for name in names:
        for key in _list_keys(name):
            names_by_key[key].append(name)
    return names_by_key


def _prefer_exact_names(names: list[str], part: str) -> list[str]:
    """Return those `names` that equal `part` apart from Unicode form and suffix, or else all."""
    if len(names) > 1:
        part = unicodedata.normalize("NFC", part)
        normalized = {name: unicodedata.normalize("NFC", name) for name in names}
        exact_names = [name for name in names if normalized[name] == part]
        exact_stems = [name for name in names if os.path.splitext(normalized[name])[0] == part]
        return exact_names or exact_stems or names
    return names
