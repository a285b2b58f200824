"""How `evaluate` recognises a model's training and validation images, and edited copies."""

import csv
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import yaml
from numpy.typing import NDArray
from safetensors import SafetensorError

from datamodules.decoding.cache import ImageCache
from datamodules.decoding.decoder import Decoder
from datamodules.errors import DataError
from datamodules.samples import Entry, Indices, Samples, hash_file
from datamodules.settings import MIN_IMAGE_SIZE
from datamodules.splitting.groups import find_duplicate_groups, group_near_duplicates
from lightning_app.evaluation.distinct import SplitData
from lightning_app.evaluation.split_record import SplitRecord, match_fingerprints
from lightning_app.file_names import CONFIG, SAMPLES
from lightning_app.inference.deferral import Mask
from lightning_app.inference.serialization import SEEN, SavedModel

SPLITS = ("train", "val")

Hashes = dict[str, NDArray[np.int64]]


@dataclass
class SeenImages:
    """Masks of the evaluated images that were training images and validation images.

    by_file: whether the files' bytes could be compared. Otherwise only decoded pixels were, which
        another version of Pillow may change.
    by_content: whether the masks include near-duplicates of those images.
    """

    train: Mask
    val: Mask
    by_file: bool
    by_content: bool = False


def save_seen_hashes(model: SavedModel, data: SplitData) -> None:
    """Write the hashes of the training and validation images of `data` into `model`."""
    hashes = {
        f"{split}{suffix}": _truncate_digests(digests[index] for index in data.splits[split])
        for split in SPLITS
        for suffix, digests in (("", data.samples.digests), ("_files", data.samples.file_digests))
    }
    model.write_file(SEEN, safetensors.numpy.save(hashes))


def find_copies(model: SavedModel, samples: Samples) -> tuple[Indices, SeenImages | None]:
    """Return the duplicate group of each of `samples`, and which of them `model` has seen.

    A model holds only hashes, so near-duplicates are recognised only while its run directory and
    its images are still there. The second value is None if the model keeps no record at all.
    """
    record = SplitRecord.read(model.directory.resolve().parent)
    if record and not match_fingerprints(record.fingerprint, model.manifest.data_fingerprint):
        record = None  # The model was moved into the directory of another run.
    include_near_duplicates = record is None or record.near_duplicates
    seen = _match_hashes(model.directory, samples)
    known = _read_known_images(record, model.manifest.page) if record and seen else None
    if seen is None or known is None:
        return find_duplicate_groups(samples, include_near_duplicates), seen
    assert samples.thumbnails is not None and known.thumbnails is not None
    count, entries = len(samples.entries), samples.entries + known.entries
    thumbnails = np.concatenate([samples.thumbnails[samples.rows], known.thumbnails[known.rows]])
    digests = samples.digests + known.file_digests
    groups, _ = group_near_duplicates(entries, digests, thumbnails, np.arange(len(entries)), count)
    # A file may have been replaced since the run.
    known_now = _match_hashes(model.directory, known)
    assert known_now is not None
    is_unchanged = known_now.train | known_now.val
    known_splits = np.where(is_unchanged, [entry.split for entry in known.entries], "")
    train, val = (np.isin(groups[:count], groups[count:][known_splits == name]) for name in SPLITS)
    train |= seen.train
    samples.near_duplicate_groups = groups[:count]
    is_complete = not known.skipped and bool(is_unchanged.all())
    return groups[:count], SeenImages(train, (val | seen.val) & ~train, seen.by_file, is_complete)


def _read_known_images(record: SplitRecord, page: int | None) -> Samples | None:
    """Return the thumbnails of the run's training and validation images, if any is readable."""
    if not (record.near_duplicates and record.root and os.path.isdir(record.root)):
        return None
    entries = [
        Entry(record.names[index], record.labels[index], split)
        for split in SPLITS
        for index in record.splits[split]
    ]
    decoder = Decoder(MIN_IMAGE_SIZE, 1, with_thumbnails=True, page=page)
    try:
        return ImageCache(Path(record.root), decoder, record.fingerprint).load(entries)
    except (DataError, OSError):  # The images are gone, or the cache cannot be written.
        return None


def _match_hashes(model_directory: Path, samples: Samples) -> SeenImages | None:
    try:
        hashes = safetensors.numpy.load_file(model_directory / SEEN)
    except (FileNotFoundError, SafetensorError):
        return None
    if "train_files" not in hashes:
        hashes |= _hash_version_1_files(model_directory.resolve().parent)
    pixels, files = _truncate_digests(samples.digests), _truncate_digests(samples.file_digests)
    train, val = (
        np.isin(pixels, hashes[split]) | np.isin(files, hashes.get(f"{split}_files", []))
        for split in SPLITS
    )
    return SeenImages(train, val & ~train, by_file="train_files" in hashes)


def _hash_version_1_files(run_directory: Path) -> Hashes:
    """Format version 1 has no file hashes, so hash the files that the run lists, if all exist."""
    with suppress(OSError, KeyError, TypeError, csv.Error, yaml.YAMLError):
        root = Path(yaml.safe_load((run_directory / CONFIG).read_bytes())["data"]["root"])
        root = root.parent if root.is_file() else root
        samples_file = run_directory / SAMPLES
        with samples_file.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            rows = list(csv.DictReader(file))
        return {
            f"{split}_files": _truncate_digests(
                hash_file(root / row["path"]) for row in rows if row["split"] == split
            )
            for split in SPLITS
        }
    return {}


def _truncate_digests(digests: Iterable[str]) -> NDArray[np.int64]:
    return np.fromiter((int(digest[:15], 16) for digest in digests), np.int64)
