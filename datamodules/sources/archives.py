"""Locating a public data set on disk, or downloading it from its official URL."""

import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from datamodules.errors import DataError, format_names
from datamodules.storage import (
    compute_file_checksum,
    get_cache_directory,
    remove_temporary_files,
    translate_cache_errors,
)

MAX_SEARCH_DEPTH = 3
ARCHIVE_SUFFIXES = (".zip", ".tar.gz")


@dataclass(frozen=True)
class Remote:
    """A file to download.

    Args:
        url: The file's URL.
        md5: Its checksum. Only a ZIP archive may omit it, because tar extraction trusts the paths.
        inner_archive: The path of a nested archive, which is also extracted.
    """

    url: str
    md5: str | None = None
    inner_archive: str | None = None

    @property
    def name(self) -> str:
        """The file name at the end of `url`."""
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Source:
    """A public data set.

    Args:
        name: Its directory name in the cache, and its name in messages.
        markers: Glob patterns, of which at least one matches in the data set's directory.
        remotes: The files to download.
    """

    name: str
    markers: Sequence[str]
    remotes: Sequence[Remote]

    @translate_cache_errors()
    def resolve_directory(self, root: Path | None) -> Path:
        """Return the data set's directory, after downloading and extracting it if necessary.

        Args:
            root: A directory that contains the data set or its archives, or one archive. None uses
                the cache directory, and allows downloads.

        Raises:
            DataError: If the data set is missing, damaged or ambiguous, or the download fails.
        """
        if root and (directory := self._find_directory(root)):
            return directory
        if root and not all(
            self._get_local_path(root, remote).is_file() for remote in self.remotes
        ):
            raise DataError(
                f"{root} does not contain {self.name}: expected {' or '.join(self.markers)}. "
                "Unset data.root to download it."
            )
        cache_directory = get_cache_directory() / "datasets" / self.name
        if root and not self.remotes[0].md5:  # It may be a different release from the cached one.
            digest = compute_file_checksum(self._get_local_path(root, self.remotes[0]))
            cache_directory = cache_directory.with_name(f"{self.name}-{digest[:16]}")
        cache_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_directory.with_suffix(".lock")):
            _remove_stale_files(cache_directory)
            for remote in self.remotes:
                is_archive = remote.name.endswith(ARCHIVE_SUFFIXES)
                if is_archive and self._find_directory(cache_directory):
                    continue
                file = self._get_local_path(root or cache_directory, remote)
                if not _is_valid_file(remote, file):
                    if root:
                        raise DataError(f"{file} is damaged, or is not the official {remote.name}.")
                    _download_remote(remote, file)
                if is_archive:
                    _extract_archive(file, remote.inner_archive, cache_directory / "unpacked")
            if directory := self._find_directory(cache_directory):
                return directory
        raise DataError(
            f"The files in {cache_directory} are not {self.name}. Delete them to download it again."
        )

    def _get_local_path(self, root: Path, remote: Remote) -> Path:
        return root if root.is_file() and len(self.remotes) == 1 else root / remote.name

    def _find_directory(self, root: Path) -> Path | None:
        for depth in range(MAX_SEARCH_DEPTH + 1):
            directories = {
                match.parents[marker.count("/")]
                for marker in self.markers
                for match in root.glob("[!._]*/" * depth + marker)
            }
            if len(directories) > 1:
                raise DataError(
                    f"{root} contains multiple copies of {self.name}: "
                    f"{format_names(sorted(directories))}. Set data.root to one of them."
                )
            if directories:
                return directories.pop()
        return None


def _download_remote(remote: Remote, destination: Path) -> None:
    # Imported here, so that only downloads need the HTTP libraries.
    from datamodules.sources.transfer import TransferError, download_file

    try:
        download_file(remote.url, destination, partial(_is_valid_file, remote))
    except TransferError as error:
        raise DataError(
            f"Download {remote.url} manually to {destination.parent}, or set data.root "
            f"to a copy. The download failed: {error}."
        ) from None


def _is_valid_file(remote: Remote, file: Path) -> bool:
    """Check `file` against `remote.md5` or, without one, against a ZIP archive's own CRCs."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        if remote.md5:
            return hashlib.file_digest(content, "md5").hexdigest() == remote.md5
        try:
            with zipfile.ZipFile(content) as archive:
                return archive.testzip() is None
        except Exception:  # Each compression method has its own exception types.
            return False


def _remove_stale_files(directory: Path) -> None:
    """Remove the temporary files and extraction directories that killed processes left."""
    remove_temporary_files(directory)
    for path in directory.glob(".????????/"):  # `tempfile` appends 8 characters to the prefix.
        shutil.rmtree(path, ignore_errors=True)


def _extract_archive(archive: Path, inner_archive: str | None, destination: Path) -> None:
    from torchvision.datasets.utils import extract_archive  # Slow to import, and rarely needed.

    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".") as temporary_directory:
        content_directory = Path(temporary_directory, "content")
        try:
            extract_archive(archive, content_directory)
            if inner_archive:
                extract_archive(content_directory / inner_archive, content_directory)
        except Exception as error:  # Each archive format has its own exception types.
            raise DataError(
                f"Cannot extract {archive}: {error}. Delete it and try again."
            ) from None
        shutil.rmtree(destination, ignore_errors=True)
        content_directory.rename(destination)
