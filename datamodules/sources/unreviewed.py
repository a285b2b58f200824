"""The marker file in which `predict --copy-to` lists copies that nobody has reviewed."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from datamodules.errors import DataError, format_names

MARKER_NAME = "UNREVIEWED.txt"
DEFERRED = "deferred"
MARKER_HEADER = b"""\
`headway predict --copy-to` sorted the images listed below by a model's guesses.
Nobody has reviewed them, so `headway train` and `headway evaluate` refuse them as labels.

1. Check the images in each class directory, and move the wrong ones to the right class.
2. Move each image in a `deferred` directory to its class directory. Those that stay are skipped.
3. Delete this file.

"""


def append_to_marker(directory: Path, copy_path: Path) -> None:
    """List `copy_path` in the marker of `directory`, as a JSON string on a line of its own."""
    line = json.dumps(copy_path.relative_to(directory).as_posix(), ensure_ascii=False)
    with (directory / MARKER_NAME).open("a+b") as file:
        prefix = MARKER_HEADER
        if file.seek(0, os.SEEK_END):  # The last newline may be missing after an edit or a crash.
            file.seek(-1, os.SEEK_END)
            prefix = b"" if file.read(1) == b"\n" else b"\n"
        file.write(prefix + line.encode(errors="backslashreplace") + b"\n")


def check_markers(root: Path, paths: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Return the `paths` that a marker lists as deferred, or raise if one lists any as accepted.

    `paths` are the images below `root`. A copy's marker is a fixed number of levels above it, so
    one lookup per image directory finds the markers at, below and above `root`.
    """
    read_marker = cache(_read_marker)

    @cache
    def find_markers(directory_parts: tuple[str, ...]) -> list[tuple[Path, str]]:
        """Return each marker that may list this directory, and its relative path from there."""
        markers = []
        directory = root.joinpath(*directory_parts)
        for absolute in dict.fromkeys((Path(os.path.abspath(directory)), directory.resolve())):
            for parent in absolute.parents[: 2 if absolute.name == DEFERRED else 1]:
                if read_marker(marker := parent / MARKER_NAME):
                    markers.append((marker, absolute.relative_to(parent).as_posix()))
        return markers

    deferred_paths = set()
    accepted_counts: Counter[Path] = Counter()
    for path in paths:
        for marker, relative_directory in find_markers(path[:-1]):
            if _normalize_path(f"{relative_directory}/{path[-1]}") in read_marker(marker):
                if "/" in relative_directory:
                    deferred_paths.add(path)
                else:
                    accepted_counts[marker] += 1
                break
    if image_count := accepted_counts.total():
        subject = "image is" if image_count == 1 else "images are"
        raise DataError(
            f"In {root}, {image_count:,} {subject} the model's unreviewed "
            f"{'guess' if image_count == 1 else 'guesses'}. Check them, move the wrong ones to "
            f"the right class, then delete {format_names(list(accepted_counts))}."
        )
    return deferred_paths


def _read_marker(marker: Path) -> set[str]:
    """Return the relative paths that `marker` lists, or an empty set if it does not exist."""
    if not os.path.isfile(marker):
        return set()
    names = set()
    with marker.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if line.startswith('"'):
                # A killed process may have truncated the line, before it made the copy.
                with suppress(ValueError):
                    names.add(_normalize_path(json.loads(line)))
    return names


def _normalize_path(path: str) -> str:
    """Some file systems change a name's Unicode form, or match a directory in another case."""
    directory, _, name = unicodedata.normalize("NFC", path).rpartition("/")
    return f"{directory.casefold()}/{name}"
