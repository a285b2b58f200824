"""The in-memory representation of a data set."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.decoding.decoder import Pixels
from datamodules.decoding.intensity import Intensity, IntensityRanges
from datamodules.errors import DataError
from datamodules.storage import compute_file_checksum

DIGEST_LENGTH = 20
SPLITS = ("train", "val", "test")
Indices = NDArray[np.int64]


class Entry(NamedTuple):
    """One labeled image.

    Attributes:
        name: The path relative to the data set's root, or the index in an archive.
        label: The class name.
        split: The split that the data set assigns. Missing splits are held out from "train".
        group: Images of the same group stay in one split. "" means no group.
    """

    name: str
    label: str
    split: str = "train"
    group: str = ""


class Skipped(NamedTuple):
    """A file or table row that is not used: its `name`, and the `cause` as a message."""

    name: str
    cause: str


@dataclass
class Samples:
    """The decoded images of a data set. Entry `i` is the image `images[rows[i]]`.

    Attributes:
        entries: One entry per readable image.
        images: uint8 `[row_count, size, size, channels]`, in memory or memory-mapped.
        rows: The row of `images` for each entry, `[entry_count]`.
        digests: The hash of each entry's pixels. It depends on the image size and Pillow's version.
        skipped: The files that are not used.
        file_digests: The hash of each entry's bytes before decoding, which depends on neither.
        root: The directory that the entries' names are relative to, if they are files.
        class_order: The source's own order of class names. None sorts them.
        notes: Sentences that tell the user how the source was interpreted.
        thumbnails: uint8 `[row_count, THUMBNAIL_BYTES]` from `create_thumbnail`, with the rows of
            `images`. Without them, only exact duplicates are found.
        near_duplicate_groups: The result of that search, once it has run, `[entry_count]`.
        intensities: By entry name, how each image with more than 8 bits was scaled.
        read_scaled: Reads the given entries again with other intensity ranges.
    """

    entries: list[Entry]
    images: Pixels
    rows: Indices
    digests: list[str]
    skipped: list[Skipped] = field(default_factory=list)
    file_digests: list[str] = field(default_factory=list)
    root: Path | None = None
    class_order: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    thumbnails: Pixels | None = None
    near_duplicate_groups: Indices | None = None
    intensities: dict[str, Intensity] = field(default_factory=dict)
    read_scaled: "Callable[[list[Entry], IntensityRanges], Samples] | None" = None

    @classmethod
    def from_arrays(cls, entries: list[Entry], images: Pixels, originals: Pixels) -> "Samples":
        """Create samples from images in memory.

        Args:
            entries: One entry per image.
            images: uint8 `[N, size, size, channels]`.
            originals: The images before resizing, `[N, H, W, C]`, which give `file_digests`.
        """
        digests = [hash_pixels(image) for image in images]
        file_digests = (
            digests if originals is images else [hash_pixels(image) for image in originals]
        )
        return cls(entries, images, np.arange(len(images)), digests, [], file_digests)

    def with_intensity_ranges(self, ranges: IntensityRanges) -> "Samples":
        """Return a copy whose images with more than 8 bits are scaled by `ranges`."""
        assert self.read_scaled is not None
        scaled = self.read_scaled(self.entries, ranges)
        if scaled.entries != self.entries:
            cause = "".join(f" {name}: {cause}." for name, cause in scaled.skipped[:1])
            raise DataError(f"The images changed between two reads of the data set.{cause}")
        return replace(
            self,
            images=scaled.images,
            rows=scaled.rows,
            digests=scaled.digests,
            thumbnails=scaled.thumbnails,
            intensities=scaled.intensities,
        )


def hash_pixels(pixels: Pixels) -> str:
    """Return a truncated SHA-256 hex digest of `pixels`, an array of any shape."""
    return hash_bytes(pixels.tobytes())


def hash_file(path: Path) -> str:
    """Return a truncated SHA-256 hex digest of the file at `path`."""
    return compute_file_checksum(path)[:DIGEST_LENGTH]


def hash_bytes(content: bytes) -> str:
    """Return what `hash_file` gives for a file with this `content`."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]
