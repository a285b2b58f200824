"""Checking that a stored network is continued on the data that it was trained on."""

import csv
from pathlib import Path

import numpy as np

from datamodules.base import ImageDataModule
from datamodules.samples import SPLITS, Samples
from lightning_app.config.compose import read_config
from lightning_app.errors import RunDirectoryError
from lightning_app.evaluation.split_record import SplitRecord, match_fingerprints
from lightning_app.file_names import CONFIG, SAMPLES


def record_splits(data: ImageDataModule, run_directory: Path) -> None:
    """Write the splits of `data` into `run_directory`."""
    root, entries = data.samples.root, data.samples.entries
    SplitRecord(
        fingerprint=data.compute_fingerprint(),
        root=str(root.absolute()) if root else None,
        near_duplicates=data.settings.near_duplicates,
        names=[entry.name for entry in entries],
        labels=[entry.label for entry in entries],
        splits={split: indices.tolist() for split, indices in data.splits.items()},
    ).write(run_directory)


def restore_splits(data: ImageDataModule, samples: Samples, run_directory: Path) -> bool:
    """Give `data` the splits that `run_directory` records. Return whether they fit `samples`."""
    record = SplitRecord.read(run_directory)
    if record is None or record.names != [entry.name for entry in samples.entries]:
        return False
    data.set_samples(
        samples, {key: np.array(rows, np.int64) for key, rows in record.splits.items()}
    )
    return match_fingerprints(data.compute_fingerprint(), record.fingerprint)


def require_same_data(data: ImageDataModule, fingerprint: str, run_directory: Path) -> None:
    """Raise `RunDirectoryError` unless `data` is what the run in `run_directory` recorded.

    Other files would be split differently, and training images would end up in the test split.
    It is enough that either the decoded pixels or the files' bytes are equal.
    """
    if match_fingerprints(data.compute_fingerprint(), fingerprint):
        return
    message = f"The images or labels have changed since the run in {run_directory} was started."
    if ":" not in fingerprint:  # Format version 1 recorded only the pixels.
        if _are_files_older_than_run(data, run_directory) and _has_listed_splits(
            data, run_directory
        ):
            return
        message += " If they were only copied, use the version of Pillow that the run had."
    raise RunDirectoryError(f"{message} Restore them, or start a new run.")


def _has_listed_splits(data: ImageDataModule, run_directory: Path) -> bool:
    """Whether the splits are those in the run's `samples.csv`, which only a finished run has."""
    if not (file := run_directory / SAMPLES).exists():
        return True
    with file.open(encoding="utf-8", errors="surrogateescape", newline="") as text:
        listed = [(Path(row["path"]), row["split"]) for row in csv.DictReader(text)]
    entries = data.samples.entries
    return listed == [(Path(entries[i].name), name) for name in SPLITS for i in data.splits[name]]


def _are_files_older_than_run(data: ImageDataModule, run_directory: Path) -> bool:
    """Whether the data is at its original path, with no file or directory changed since the run.

    The run's start is in the name of its TensorBoard file, which survives copying the run.
    """
    event_files = run_directory.glob("tensorboard/events.out.tfevents.*")
    start_time = min((int(file.name.split(".")[3]) for file in event_files), default=0)
    if data.settings.root != read_config(run_directory / CONFIG)["data"]["root"]:
        return False
    if (root := data.samples.root) is None:
        return False
    names = [Path(entry.name) for entry in data.samples.entries]
    if data.root and data.root.is_file():  # A table holds the labels, so directories do not count.
        paths = {data.root, *(root / name for name in names)}
    else:
        paths = {root / part for name in names for part in (name, *name.parents)}
    statuses = (path.stat() for path in paths)
    return all(int(max(status.st_ctime, status.st_mtime)) < start_time for status in statuses)
