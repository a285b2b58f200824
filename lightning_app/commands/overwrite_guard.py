"""Replacing an output file only if Headway wrote it and it is unmodified.

Each output path has one record under `outputs/` in the cache directory. Its name is a hash of the
resolved path, and its content is the SHA-256 of the file that Headway last wrote there.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from datamodules.errors import DataError
from datamodules.sources.files import IMAGE_SUFFIXES
from datamodules.storage import (
    compute_file_checksum,
    get_cache_directory,
    remove_temporary_files,
    write_atomically,
    write_bytes,
)
from lightning_app.errors import OutputError

EMPTY_DIGEST = hashlib.sha256().hexdigest()
MAX_STEM_LENGTH = 48  # characters of up to 4 bytes each, within a file name's 255 bytes
MAX_SUFFIX_LENGTH = 8


class OverwriteGuard:
    """Create it before any work: the constructor raises if `path` may not be replaced."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.target = path, Path(os.path.realpath(path))
        if _is_special_file(path) or _is_special_file(self.target):
            raise OutputError(f"{path} is not a regular file. Choose another --output.")
        if self.target.suffix.lower() in IMAGE_SUFFIXES:
            raise OutputError(f"{path} resolves to an image file. Choose another --output.")
        self._initial_digest = _compute_digest(self.target)
        if not overwrite and self._initial_digest not in (EMPTY_DIGEST, self._read_record()):
            raise OutputError(
                f"{path} was modified, or Headway has no record of writing it. "
                "Choose another --output, or pass --overwrite to replace it."
            )

    def is_modified(self) -> bool:
        """Return whether the file has gained content, since the constructor, that must be kept."""
        try:
            return _is_special_file(self.target) or _compute_digest(self.target) not in (
                EMPTY_DIGEST,
                self._initial_digest,
                self._read_record(),
            )
        except OSError:  # Unreadable, for example because a spreadsheet has locked it.
            return True

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a temporary path that replaces the file or, if `is_modified`, moves beside it."""
        with write_atomically(self.target) as temporary_path:
            yield temporary_path
            digest = _compute_digest(temporary_path)
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())  # Slow, so it precedes the check instead of following it.
            if self.is_modified():
                fallback_path = temporary_path.rename(find_fallback_path(self.target))
                raise create_conflict_error(self.path, fallback_path)
        remove_temporary_files(self.target.parent, self.target.name)
        # Without a record, the next command needs --overwrite. DataError: no home directory.
        with suppress(OSError, DataError):
            write_bytes(self._get_record_path(), digest.encode())

    def _read_record(self) -> str | None:
        try:
            return self._get_record_path().read_text(encoding="ascii", errors="replace")
        except (OSError, DataError):
            return None

    def _get_record_path(self) -> Path:
        return (
            get_cache_directory() / "outputs" / hashlib.sha256(os.fsencode(self.target)).hexdigest()
        )


def find_fallback_path(path: Path) -> Path:
    """Return an unused path beside `path`: `a.new.csv`, then `a.new_2.csv`, for `a.csv`."""
    stem, suffix = path.stem[:MAX_STEM_LENGTH], path.suffix[:MAX_SUFFIX_LENGTH]
    tags = ("new" if number == 1 else f"new_{number}" for number in count(1))
    candidates = (path.with_name(f"{stem}.{tag}{suffix}") for tag in tags)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def create_conflict_error(path: Path, fallback_path: Path) -> OutputError:
    return OutputError(
        f"{path} was modified while the command ran, so it was not replaced. "
        f"The new output is in {fallback_path}"
    )


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a directory, a device, a pipe or a symlink loop."""
    if os.path.exists(path):
        return not os.path.isfile(path)
    return os.path.islink(os.path.realpath(path))


def _compute_digest(path: Path) -> str:
    """Return the file's SHA-256. An absent file counts as empty."""
    try:
        return compute_file_checksum(path)
    except FileNotFoundError:
        return EMPTY_DIGEST
