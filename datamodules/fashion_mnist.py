"""Fashion-MNIST (Xiao, Rasul and Vollgraf; Zalando Research), in full or as the bundled sample."""

import gzip
import zlib
from importlib.resources import files
from pathlib import Path

import numpy as np

from datamodules.base import ImageDataModule
from datamodules.decoding.decoder import Pixels
from datamodules.errors import DataError
from datamodules.samples import Entry, Samples
from datamodules.sources.archives import Remote, Source

CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
BASE_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}


class FashionMNIST(ImageDataModule):
    """10 classes of 28 x 28 grayscale images, with the official test split."""

    native_size = 28
    source = Source(
        "fashion_mnist",
        markers=["train-images?idx3-ubyte", "train-images?idx3-ubyte.gz"],
        remotes=[Remote(f"{BASE_URL}/{name}", md5) for name, md5 in CHECKSUMS.items()],
    )

    def read(self) -> Samples:
        directory = self.source.resolve_directory(self.root)
        arrays, entries = [], []
        for prefix, split in (("train", "train"), ("t10k", "test")):
            images, labels = read_split(directory, prefix)
            arrays.append(images)
            entries += [
                Entry(f"{prefix}/{i}", CLASSES[label], split) for i, label in enumerate(labels)
            ]
        return self.from_array(np.concatenate(arrays), entries)


class FashionSample(ImageDataModule):
    """A subset of the official training file, created by `scripts/draw_fashion_sample.py`."""

    native_size = 28

    def read(self) -> Samples:
        if self.root:
            raise DataError(
                "data.root requires a data set that reads it, such as data=folder; "
                f"got {self.root}."
            )
        with (files("datamodules") / "sample/fashion.npz").open("rb") as file, np.load(file) as npz:
            rows = zip(npz["indices"], npz["labels"], npz["is_test"], strict=True)
            entries = [
                Entry(f"train/{index}", CLASSES[label], "test" if is_test else "train")
                for index, label, is_test in rows
            ]
            return self.from_array(npz["images"], entries)


def read_split(directory: Path, prefix: str) -> tuple[Pixels, Pixels]:
    """Read one pair of IDX files.

    Args:
        directory: The directory that contains the files, compressed or not.
        prefix: "train" or "t10k".

    Returns:
        Images `[N, 28, 28, 1]` and class indices `[N]`.
    """
    images = _read_idx(directory, f"{prefix}-images-idx3-ubyte", (28, 28))
    labels = _read_idx(directory, f"{prefix}-labels-idx1-ubyte", ())
    if len(images) != len(labels) or labels.max(initial=0) >= len(CLASSES):
        raise DataError(f"The {prefix} labels in {directory} do not match the images.")
    return images[..., None], labels


def _read_idx(directory: Path, name: str, item_shape: tuple[int, ...]) -> Pixels:
    # Files that were extracted on Windows have a dot before "idx".
    file_names = (name, name.replace("-idx", ".idx"), f"{name}.gz")
    path = next(
        (directory / file_name for file_name in file_names if (directory / file_name).is_file()),
        None,
    )
    if path is None:
        raise DataError(f"{directory} has no {name}.gz. Download it from {BASE_URL}/{name}.gz")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        values = np.frombuffer(content, np.uint8, offset=8 + 4 * len(item_shape))
        return values.reshape(int.from_bytes(content[4:8]), *item_shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        raise DataError(f"{path} is damaged. Replace it with {BASE_URL}/{name}.gz") from None
