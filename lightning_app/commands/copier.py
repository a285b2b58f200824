"""Copying images into a directory per class, without ever replacing a file."""

import filecmp
import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from datamodules.sources.unreviewed import DEFERRED, append_to_marker
from lightning_app.errors import OutputError

MAX_NAME_BYTES = 200  # bytes, which leaves room for a number and a suffix
# A leading dot would hide the directory or, doubled, leave it.
UNSAFE_CHARACTERS = r"[/\\\x00-\x1f]|^\." + (r'|[:*?"<>|]|[. ]$' if os.name == "nt" else "")


class Copier:
    """Copies images into `root`, with one subdirectory for each of `classes`."""

    def __init__(self, root: Path, classes: list[str]) -> None:
        self._root, self._directories = root, assign_directory_names(classes)
        self._last_number: Counter[str] = Counter()  # by path; 1 stands for the plain name

    def check_sources(self, sources: Sequence[Path]) -> None:
        """Raise if a destination directory lies inside one of `sources`, or the reverse."""
        get_identity = cache(_get_identity)
        inputs = {
            Path(os.path.realpath(path)): path
            for source in sources
            for path in (source, *_find_symlinks(source))
        }
        destinations = {
            Path(os.path.realpath(path)): path
            for name in self._directories.values()
            for path in (self._root / name, self._root / name / DEFERRED)
        }
        for inner_paths, outer_paths, description in (
            (destinations, inputs, "the destination {} is inside the input {}"),
            (inputs, destinations, "the input {} is inside the destination {}"),
        ):
            outer_by_identity = {get_identity(real): path for real, path in outer_paths.items()}
            for real_path, inner_path in inner_paths.items():
                for ancestor in (real_path, *real_path.parents):
                    if outer_path := outer_by_identity.get(get_identity(ancestor)):
                        raise OutputError(
                            f"Cannot use --copy-to {self._root}: "
                            f"{description.format(inner_path, outer_path)}. "
                            "Choose a separate directory."
                        )

    def copy_image(self, source: Path, label: str, deferred: bool) -> Path:
        """Copy `source` to the directory of `label` or to its `deferred`, and return the path.

        A name that is in use gets a number. An equal copy that an earlier command made is kept.
        """
        directory = self._root / self._directories[label] / (DEFERRED if deferred else "")
        directory.mkdir(parents=True, exist_ok=True)
        preferred_path = directory / source.name
        stem, suffix = _truncate_name(source.stem), _truncate_name(source.suffix, 20)
        while True:
            self._last_number[str(preferred_path)] += 1
            number = self._last_number[str(preferred_path)]
            target = preferred_path if number == 1 else directory / f"{stem}_{number}{suffix}"
            is_own_copy = number > 1 and str(target) in self._last_number
            if (
                not is_own_copy
                and target.name.lower() != DEFERRED
                and self._create_copy(source, target)
            ):
                self._last_number.setdefault(str(target), 1)
                return target

    def _create_copy(self, source: Path, target: Path) -> bool:
        """Return whether `target` now holds a copy of `source`. It appears only once complete."""
        if os.path.lexists(target):
            return target.is_file() and filecmp.cmp(source, target, shallow=False)
        temporary_path = target.with_name(f".headway-{secrets.token_hex(8)}.tmp")
        try:
            shutil.copyfile(source, temporary_path)
            append_to_marker(self._root, target)  # First, so that a kill leaves no unlisted copy.
            if not _link_exclusively(temporary_path, target):
                return self._create_copy(source, target)
        finally:
            temporary_path.unlink(missing_ok=True)
        with suppress(OSError):  # Not every file system keeps dates and modes.
            shutil.copystat(source, target)
        return True


def _link_exclusively(temporary_path: Path, target: Path) -> bool:
    """Give `temporary_path` the name `target`, or return False if another process has taken it."""
    try:
        os.link(temporary_path, target)
    except OSError:
        if os.path.lexists(target):
            return False
        temporary_path.rename(target)  # FAT and some network file systems have no hard links.
    return True


def _find_symlinks(source: Path) -> Iterator[Path]:
    """Yield the symlinks that are reachable from `source`, dangling ones included."""
    pending, visited = [source], set()
    while pending:
        directory = pending.pop()
        if not os.path.isdir(directory) or (real_path := directory.resolve()) in visited:
            continue
        visited.add(real_path)
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_symlink():
                    yield Path(entry)
                if entry.is_symlink() or entry.is_dir():
                    pending.append(Path(entry))


def _get_identity(real_path: Path) -> tuple[int, int] | Path:
    """Return the device and inode, which ignore letter case, or `real_path` if there are none."""
    with suppress(OSError):
        if (status := real_path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return real_path


def assign_directory_names(classes: list[str]) -> dict[str, str]:
    """Return a safe directory name for each class, distinct even where letter case is ignored."""
    safe = {name: _truncate_name(re.sub(UNSAFE_CHARACTERS, "_", name)) for name in classes}
    directories, used = {}, set()
    for name in sorted(classes, key=lambda name: safe[name] != name):
        options = (safe[name] if number == 1 else f"{safe[name]}_{number}" for number in count(1))
        directories[name] = next(option for option in options if option.casefold() not in used)
        used.add(directories[name].casefold())
    return directories


def _truncate_name(name: str, max_bytes: int = MAX_NAME_BYTES) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= max_bytes else encoded[:max_bytes].decode(errors="ignore")
