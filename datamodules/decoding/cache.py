"""Decoded images, cached in a memory-mapped file that later runs reuse.

The pixel file is append-only, and a row is valid only once the atomically replaced index lists it.
A killed build therefore leaves a valid cache, and concurrent readers are unaffected.
"""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from datamodules.decoding.decoder import DecodedImage, Decoder, map_files
from datamodules.decoding.intensity import Intensity, IntensityRanges
from datamodules.decoding.limits import AmbiguousPageError
from datamodules.decoding.thumbnail import THUMBNAIL_BYTES
from datamodules.errors import DataError
from datamodules.progress import track_progress
from datamodules.samples import Entry, Samples, Skipped, hash_bytes, hash_file, hash_pixels
from datamodules.storage import get_cache_directory, remove_temporary_files, write_bytes

# Increment this when `Decoder` returns different pixels for a file, or `CacheRecord` changes.
CACHE_VERSION = 5
# A smaller file is read once, for both its pixels and its hash.
MAX_BUFFERED_BYTES = 2**25
# A record's key is the file's name. If it was rescaled, this and the intensity ranges follow.
KEY_SEPARATOR = "\0"


class CacheRecord(NamedTuple):
    """One file's item in the index, where it is stored as a JSON array.

    Attributes:
        signature: The file's size and timestamps when it was decoded.
        row: Its row in the pixel file.
        digest: The hash of its pixels.
        file_digest: The hash of its bytes.
        intensity: The fields of its `Intensity`, if it has more than 8 bits.
    """

    signature: str
    row: int
    digest: str
    file_digest: str
    intensity: Sequence[Any] | None


class ImageCache:
    """The decoded images of one directory.

    Args:
        root: The directory that entry names are relative to.
        decoder: Decodes the files.
        variant: A JSON value in the cache key, which separates different selections of files.
    """

    def __init__(self, root: Path, decoder: Decoder, variant: object = None) -> None:
        self.root, self.decoder = root, decoder
        # A row holds the pixels, followed by the thumbnail.
        self.pixel_bytes = decoder.size**2 * decoder.channels
        self.row_bytes = self.pixel_bytes + THUMBNAIL_BYTES * decoder.with_thumbnails
        key = json.dumps(
            [CACHE_VERSION, str(root.resolve()), repr(decoder), THUMBNAIL_BYTES, variant]
        )
        self.directory = (
            get_cache_directory()
            / "images"
            / f"{decoder.size}px-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        )
        self.pixels_file = self.directory / "pixels.u8"
        self.index_file = self.directory / "index.json"

    def load(self, entries: list[Entry]) -> Samples:
        """Return the samples of `entries`, decoding only new and changed files.

        Unreadable files are listed in `Samples.skipped`, and retried by the next call.

        Raises:
            DataError: If no file is readable, a file has several pages and none is selected, disk
                space is insufficient, or a worker process dies.
        """
        return self._load_scaled(entries, self.decoder.intensity_ranges)

    def _load_scaled(self, entries: list[Entry], ranges: IntensityRanges) -> Samples:
        """Like `load`, but with a second row for each image that `ranges` scale differently."""
        signatures = {
            entry.name: _get_file_signature(os.path.join(self.root, entry.name))
            for entry in entries
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "lock"):
            remove_temporary_files(self.directory)
            records = self._read_valid_records(signatures)
            keys = {name: name for name in signatures}
            errors = self._append_images(records, signatures, keys, self.decoder)
            if ranges != self.decoder.intensity_ranges:
                decoder = replace(self.decoder, intensity_ranges=ranges)
                rescaled_keys = {
                    name: f"{name}{KEY_SEPARATOR}{json.dumps(ranges)}"
                    for name, record in records.items()
                    if name in keys
                    and record.intensity
                    and not decoder.is_current(Intensity(*record.intensity))
                }
                errors |= self._append_images(records, signatures, rescaled_keys, decoder)
                keys |= rescaled_keys
            if len(errors) == len(signatures):
                name, cause = next(iter(errors.items()))
                raise DataError(f"No image in {self.root} can be read. {name}: {cause}.")
            shape = (_count_rows(records), self.row_bytes)
            rows = np.memmap(self.pixels_file, np.uint8, "r", shape=shape)
        size, channels = self.decoder.size, self.decoder.channels
        readable_entries = [entry for entry in entries if entry.name not in errors]
        selected = [records[keys[entry.name]] for entry in readable_entries]
        return Samples(
            readable_entries,
            rows[:, : self.pixel_bytes].reshape(-1, size, size, channels),
            np.array([record.row for record in selected]),
            [record.digest for record in selected],
            [Skipped(*item) for item in errors.items()],
            [record.file_digest for record in selected],
            self.root,
            thumbnails=rows[:, self.pixel_bytes :] if self.decoder.with_thumbnails else None,
            intensities={
                entry.name: Intensity(*record.intensity)
                for entry, record in zip(readable_entries, selected, strict=True)
                if record.intensity
            },
            read_scaled=self._load_scaled,
        )

    def _read_valid_records(self, signatures: dict[str, str]) -> dict[str, CacheRecord]:
        try:
            stored_records = {
                name: CacheRecord(*fields)
                for name, fields in json.loads(self.index_file.read_bytes())
            }
            stored_row_count = self.pixels_file.stat().st_size // self.row_bytes
        except (FileNotFoundError, ValueError):
            stored_records, stored_row_count = {}, 0
        valid_records = {
            key: record
            for key, record in stored_records.items()
            if record.signature == signatures.get(key.partition(KEY_SEPARATOR)[0])
        }
        if (
            _count_rows(stored_records) <= stored_row_count <= 2 * len(valid_records)
            and valid_records
        ):
            return valid_records
        # The file is truncated or mostly stale. Unlinking keeps other runs' memory maps valid.
        self.index_file.unlink(missing_ok=True)
        self.pixels_file.unlink(missing_ok=True)
        return {}

    def _append_images(
        self,
        records: dict[str, CacheRecord],
        signatures: dict[str, str],
        keys: dict[str, str],
        decoder: Decoder,
    ) -> dict[str, str]:
        """Add the `keys`, by file name, that `records` lacks. Return the errors by file name."""
        names = [name for name, key in keys.items() if key not in records]
        required_bytes = len(names) * self.row_bytes
        if required_bytes > shutil.disk_usage(self.directory).free:
            raise DataError(
                f"The image cache requires {required_bytes / 1e9:.1f} GB in {self.directory}, "
                "which exceeds the free space. "
                "Set HEADWAY_HOME to a larger disk, or lower data.image_size."
            )
        errors, initial_count = {}, len(records)
        decoded = map_files(partial(self._read_file, decoder), names, self.row_bytes)
        with self.pixels_file.open("ab", buffering=2**20) as file:
            # Pad a partial row that a killed process left.
            file.write(bytes(-file.tell() % self.row_bytes))
            row = file.tell() // self.row_bytes
            try:
                for name, outcome in zip(
                    names, track_progress(decoded, "Decoding", len(names)), strict=True
                ):
                    if isinstance(outcome, AmbiguousPageError):
                        raise DataError(f"{self.root / name} {outcome}.")
                    if isinstance(outcome, str):
                        errors[name] = outcome
                        continue
                    (pixels, thumbnail, intensity), file_digest = outcome
                    file.write(pixels.data)
                    if thumbnail is not None:
                        file.write(thumbnail.data)
                    records[keys[name]] = CacheRecord(
                        signatures[name], row, hash_pixels(pixels), file_digest, intensity
                    )
                    row += 1
            except RuntimeError as error:  # A decoding process was killed, or crashed.
                raise DataError(f"Decoding stopped: {error}") from None
            finally:  # Also after Ctrl-C, so that the next run resumes.
                if len(records) > initial_count:
                    file.flush()
                    os.fsync(file.fileno())
                    write_bytes(self.index_file, json.dumps(list(records.items())).encode())
        return errors

    def _read_file(
        self, decoder: Decoder, name: str
    ) -> tuple[DecodedImage, str] | AmbiguousPageError | str:
        """Return the image in the file `name` and the hash of its bytes, or the error."""
        path = self.root / name
        try:
            if path.stat().st_size > MAX_BUFFERED_BYTES:
                return decoder.decode(path), hash_file(path)
            content = path.read_bytes()
            return decoder.decode(io.BytesIO(content)), hash_bytes(content)
        except AmbiguousPageError as error:  # Raised in a worker, it would gain a traceback.
            return error
        except (DataError, OSError, ValueError) as error:
            return getattr(error, "strerror", None) or str(error)


def _count_rows(records: dict[str, CacheRecord]) -> int:
    return max((record.row + 1 for record in records.values()), default=0)


def _get_file_signature(path: str) -> str:
    """Return the size, mtime and ctime of `path`. The ctime detects copies that preserve mtime."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
