"""CIFAR-10 (Krizhevsky), from the official archive or from a copy with a directory per class."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.base import ImageDataModule
from datamodules.decoding.decoder import Pixels
from datamodules.errors import DataError
from datamodules.samples import Entry, Samples
from datamodules.sources.archives import Remote, Source
from datamodules.sources.directories import read_directories

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCH_SPLITS = {**{f"data_batch_{number}": "train" for number in range(1, 6)}, "test_batch": "test"}
URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"


class CIFAR10(ImageDataModule):
    """10 classes of 32 x 32 RGB images, with the official test split."""

    native_size = 32
    source = Source(
        "cifar10",
        markers=["data_batch_1", "[Tt]rain/automobile"],
        remotes=[Remote(URL, "c58f30108f718f92721af3b95e74349a")],
    )

    def read(self) -> Samples:
        directory = self.source.resolve_directory(self.root)
        if not (directory / "data_batch_1").exists():
            return self.from_files(directory, *read_directories(directory))
        arrays, entries = [], []
        for name, split in BATCH_SPLITS.items():
            images, labels = _read_batch(directory / name)
            arrays.append(images)
            entries += [Entry(f"{name}/{i}", label, split) for i, label in enumerate(labels)]
        return self.from_array(np.concatenate(arrays), entries)


class _ArrayUnpickler(pickle.Unpickler):
    """Loads only NumPy arrays, because an untrusted pickle could execute arbitrary code."""

    def find_class(self, module: str, name: str) -> Any:
        constructors = {"ndarray": np.ndarray, "dtype": np.dtype}
        return {**constructors, "_reconstruct": np.empty(0).__reduce__()[0]}[name]


def _read_batch(path: Path) -> tuple[Pixels, list[str]]:
    try:
        with path.open("rb") as file:
            batch = _ArrayUnpickler(file, encoding="latin1").load()
        labels = [CLASSES[label] for label in batch["labels"]]
        images = batch["data"].reshape(len(labels), 3, 32, 32)
    except Exception:  # A damaged pickle can raise any exception type.
        raise DataError(f"{path} is missing or damaged. It is part of {URL}") from None
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels
