"""Unpacking a user's ZIP or tar archive into the cache, once for each version of the file."""

import hashlib
import os
import posixpath
import re
import shutil
import stat
import tarfile
import time
import zipfile
from pathlib import Path
from typing import IO

from filelock import FileLock

from datamodules.errors import DataError
from datamodules.progress import show_progress_bar, track_progress
from datamodules.storage import get_cache_directory, translate_cache_errors

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
UNSUPPORTED_SUFFIXES = (".7z", ".rar")
MAX_MEMBERS = 1_000_000
MAX_UNPACKED_BYTES = 100 * 10**9
# An archive that unpacks to more than `RATIO_EXEMPT_BYTES` may expand at most by this factor.
MAX_COMPRESSION_RATIO, RATIO_EXEMPT_BYTES = 200, 10**9
MAX_LINK_HOPS = 8
# A running command may still be reading an earlier version of the archive.
RETENTION_SECONDS = 24 * 3600
CHUNK_BYTES = 2**20


def has_archive_suffix(name: str) -> bool:
    """Return whether the file `name` is named like an archive, even an unsupported one."""
    return name.lower().endswith((".zip", *TAR_SUFFIXES, *UNSUPPORTED_SUFFIXES))


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file that is named like an archive."""
    return has_archive_suffix(path.name) and path.is_file()


@translate_cache_errors()
def unpack_archive(archive: Path) -> Path:
    """Return a directory in the cache with the content of `archive`. It contains no links.

    Raises:
        DataError: If the archive is damaged, encrypted or over a limit, or refers to a path outside
            itself, or if the cache is not writable.
    """
    if archive.name.lower().endswith(UNSUPPORTED_SUFFIXES):
        raise DataError(f"{archive} is not a ZIP or tar archive. Unpack it, and use the directory.")
    path_hash = hashlib.sha256(os.fsencode(archive.resolve())).hexdigest()[:16]
    parent = get_cache_directory() / "archives" / path_hash
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "lock"):
        directory = parent / _compute_signature(archive)
        for path in parent.glob("*/"):
            is_expired = time.time() - path.stat().st_mtime > RETENTION_SECONDS
            if path != directory and (is_expired or path.suffix == ".tmp"):
                # Rename first, so that a kill leaves no incomplete directory under a valid name.
                shutil.rmtree(path.replace(path.with_suffix(".tmp")), ignore_errors=True)
        if not directory.is_dir():
            temporary_directory = directory.with_suffix(".tmp")
            temporary_directory.mkdir()
            try:
                _Extractor(archive, temporary_directory).extract_members()
                if _compute_signature(archive) != directory.name:
                    raise DataError(f"{archive} changed while it was unpacked. Try again.")
                temporary_directory.rename(directory)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)
        os.utime(directory)
    return directory


def _compute_signature(archive: Path) -> str:
    """Hash the size and timestamps of `archive`. The ctime detects copies that preserve mtime."""
    status = archive.stat()
    fields = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def _read_zip64_member_count(file: IO[bytes]) -> int:
    """Return the count in the ZIP64 end record, or 0. `ZipFile` would first parse every member."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2**17))
    tail = file.read()
    offset = tail.rfind(b"PK\x06\x06")
    has_locator = offset >= 0 and tail[offset + 56 : offset + 60] == b"PK\x06\x07"
    return int.from_bytes(tail[offset + 32 : offset + 40], "little") if has_locator else 0


class _Extractor:
    """Writes the members of `archive` to the empty `directory`. A link becomes a copy."""

    def __init__(self, archive: Path, directory: Path) -> None:
        self._archive, self._directory = archive, directory
        self._archive_bytes = archive.stat().st_size
        self._free_bytes = shutil.disk_usage(directory).free
        self._member_count = self._byte_count = 0
        self._file_names: set[str] = set()
        self._link_targets: dict[str, str] = {}

    def extract_members(self) -> None:
        with self._archive.open("rb") as file:
            is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)
            is_zip |= self._archive.suffix.lower() == ".zip"
            file.seek(0)
            try:
                (self._extract_zip if is_zip else self._extract_tar)(file)
                self._copy_link_targets()
            except DataError:
                raise
            except Exception as error:  # Each compression method has its own exception types.
                cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
                problem = "it is damaged, incomplete or compressed by an unsupported method"
                if isinstance(error, OSError) and error.errno:
                    problem = f"its files cannot be written below HEADWAY_HOME ({self._directory})"
                raise DataError(
                    f"Cannot unpack {self._archive}: {problem}: {cause.rstrip(':.')}."
                ) from None

    def _extract_zip(self, file: IO[bytes]) -> None:
        self._check_limits(_read_zip64_member_count(file), 0)
        try:  # Many programs write UTF-8 names without setting the flag that says so.
            archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(file)
        with archive:
            members = archive.infolist()
            self._reserve_space(len(members), sum(member.file_size for member in members))
            if any(member.flag_bits & 1 for member in members):
                raise DataError(
                    f"{self._archive} is encrypted. Unpack it with its password, "
                    "and use the directory."
                )
            for member in track_progress(members, "Unpacking", len(members)):
                name = self._validate_name(member.filename)
                if stat.S_ISLNK(member.external_attr >> 16):
                    with archive.open(member) as content:
                        self._add_symlink(name, os.fsdecode(content.read(4096)))
                elif not member.filename.endswith(("/", "\\")):
                    self._write_file(name, archive.open(member))

    def _extract_tar(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file) as archive, show_progress_bar("Unpacking") as report:
            for member in archive:
                self._reserve_space(1, member.size)
                name = self._validate_name(member.name)
                if member.issym():
                    self._add_symlink(name, member.linkname)
                elif member.islnk():
                    self._link_targets[name] = self._validate_name(member.linkname)
                elif member.isfile() and (content := archive.extractfile(member)):
                    self._write_file(name, content)
                report(file.tell(), self._archive_bytes)
            # `tarfile` ends silently at a truncated or damaged header, and before gzip's checksum.
            if archive.fileobj.tell() - archive.offset != tarfile.BLOCKSIZE:
                raise EOFError("the end-of-archive marker is missing")
            while padding := archive.fileobj.read(CHUNK_BYTES):
                self._reserve_space(0, len(padding))
                if padding.strip(b"\0"):
                    raise tarfile.ReadError("invalid member header")

    def _reserve_space(self, member_count: int, byte_count: int) -> None:
        self._member_count += member_count
        self._byte_count += byte_count
        self._check_limits(self._member_count, self._byte_count)

    def _check_limits(self, member_count: int, byte_count: int) -> None:
        limit = None
        if member_count > MAX_MEMBERS:
            limit = f"{MAX_MEMBERS:,} members"
        elif byte_count > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES / 10**9:g} GB unpacked"
        elif byte_count > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * self._archive_bytes):
            limit = f"{MAX_COMPRESSION_RATIO} times its size when unpacked"
        if limit:
            raise DataError(
                f"{self._archive} exceeds the limit of {limit}. If you trust it, unpack it "
                "yourself and use the directory."
            )
        if byte_count > self._free_bytes:
            raise DataError(
                f"Unpacking {self._archive} requires at least {byte_count / 1e9:.1f} GB in "
                f"{get_cache_directory()}, which exceeds the free space. "
                "Set HEADWAY_HOME to a larger disk."
            )

    def _validate_name(self, name: str) -> str:
        """Return the member path `name` in normal form, or raise if it leaves the archive."""
        path = posixpath.normpath(name.replace("\\", "/")) if name != "/" else "."
        has_drive = re.match(r"[A-Za-z]:/", path) or (os.name == "nt" and ":" in path)
        if has_drive or path.partition("/")[0] in ("", ".."):
            raise DataError(f"{self._archive} refers to {name!r}, which is outside the archive.")
        return path

    def _add_symlink(self, name: str, target: str) -> None:
        self._link_targets[name] = self._validate_name(
            posixpath.join(posixpath.dirname(name), target)
        )

    def _write_file(self, name: str, content: IO[bytes]) -> None:
        path = self._directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # A repeated name replaces the file, as in tar. A clash in letter case is an error.
        with content, path.open("wb" if name in self._file_names else "xb") as file:
            shutil.copyfileobj(content, file, CHUNK_BYTES)
        self._file_names.add(name)

    def _copy_link_targets(self) -> None:
        for name, target in self._link_targets.items():
            for _ in range(MAX_LINK_HOPS):
                target = self._link_targets.get(target, target)
            if target not in self._file_names:
                raise DataError(
                    f"In {self._archive}, the link {name!r} does not lead to a file in the "
                    "archive. Unpack it yourself, and use the directory."
                )
            if target != name:
                self._reserve_space(0, (self._directory / target).stat().st_size)
                self._write_file(name, (self._directory / target).open("rb"))
