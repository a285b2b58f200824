"""The cache directory, and atomic file writes."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datamodules.errors import DataError

# The name of a temporary file is short whatever its target's is, and unique among threads.
TEMPORARY_NAME = ".headway-{target}-{token}.tmp"


def get_cache_directory() -> Path:
    """Return the directory for downloads and decoded images: `HEADWAY_HOME`, if it is set."""
    try:
        return Path(os.environ.get("HEADWAY_HOME") or "~/.cache/headway").expanduser()
    except RuntimeError:
        raise DataError(
            "There is no home directory for the cache. Set HEADWAY_HOME to a writable directory."
        ) from None


@contextmanager
def translate_cache_errors() -> Iterator[None]:
    """Turn an `OSError` about the cache directory into a `DataError` that names `HEADWAY_HOME`."""
    try:
        yield
    except OSError as error:
        if not isinstance(error.filename, str | Path):
            raise
        path, directory = Path(error.filename).absolute(), get_cache_directory().absolute()
        # Creating the cache directory fails at its first missing ancestor.
        is_missing_ancestor = path in directory.parents and not os.path.isdir(path)
        if not (is_missing_ancestor or path.is_relative_to(directory)):
            raise
        raise DataError(
            f"Cannot use the cache directory {directory}: {error.strerror}: {path}. "
            "Set HEADWAY_HOME to a writable directory."
        ) from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has finished writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    name = TEMPORARY_NAME.format(target=_hash_name(path.name), token=secrets.token_hex(8))
    temporary_path = path.with_name(name)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically with `content`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    """Replace `path` atomically with `content` as indented JSON in UTF-8."""
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    # File names that are not UTF-8 become JSON escapes.
    write_bytes(path, text.encode(errors="backslashreplace"))


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_temporary_file(path: Path) -> bool:
    """Return whether `path` is named like a temporary file of `write_atomically`."""
    return path.match(TEMPORARY_NAME.format(target="*", token="*"))


def remove_temporary_files(directory: Path, target_name: str | None = None) -> None:
    """Remove the temporary files that killed processes left.

    Args:
        directory: The directory to clean. No other process may be writing the targets.
        target_name: The name of the file whose temporary files are removed. None removes all.
    """
    target = "*" if target_name is None else _hash_name(target_name)
    for path in directory.glob(TEMPORARY_NAME.format(target=target, token="*")):
        with suppress(OSError):
            path.unlink()


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
