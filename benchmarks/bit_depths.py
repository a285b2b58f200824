"""The same gray photos at 8, 10, 12 and 16 bits and as floats, through `headway train`.

Every copy has the same `train`, `val` and `test` directories, so only the storage differs:

    python -m benchmarks.bit_depths PHOTO_DIRECTORY [--photo-count 400]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.common import print_row, run_train_command
from datamodules.sources.files import find_images

# By name, the white level and the sample type.
STORAGE_FORMATS = {
    "8 bits": (255, "uint8"),
    "10 bits": (1023, "uint16"),
    "12 bits": (4095, "uint16"),
    "16 bits": (65535, "uint16"),
    "floats": (1, "float32"),
}
# The photos of each class are assigned to these splits in turn.
SPLIT_CYCLE = ("train", "test", "train", "val", "train", "test", "train", "test")


def select_photos(root: Path, photo_count: int) -> dict[Path, Path]:
    """Return equally many random photos of each class directory, by their path in a copy."""
    paths_by_class: dict[str, list[Path]] = {}
    for parts in find_images(root):
        paths_by_class.setdefault(parts[0], []).append(root.joinpath(*parts))
    rng, photos = np.random.default_rng(0), {}
    for label, paths in paths_by_class.items():
        indices = rng.permutation(len(paths))[: photo_count // len(paths_by_class)]
        for position, index in enumerate(indices):
            split = SPLIT_CYCLE[position % len(SPLIT_CYCLE)]
            photos[Path(split, label, f"{position}.tif")] = paths[index]
    return photos


def write_copy(photos: dict[Path, Path], root: Path, white: int, dtype: str) -> None:
    """Store the luma of `photos` below `root`. It is computed in floats, so it exceeds 8 bits."""
    for name, source in photos.items():
        with Image.open(source) as image:
            values = np.asarray(image.convert("RGB").convert("F")) * (white / 255)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / name, (values if white == 1 else values.round()).astype(dtype))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo_directory", type=Path, help="has a directory per class")
    parser.add_argument("--photo-count", type=int, default=400)
    arguments = parser.parse_args()
    photos = select_photos(arguments.photo_directory, arguments.photo_count)
    for name, (white, dtype) in STORAGE_FORMATS.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = Path(temporary_directory)
            write_copy(photos, root / "photos", white, dtype)
            os.environ["HEADWAY_HOME"] = str(root / "home")
            settings = ("data=folder", "model=resnet18", f"data.root={root / 'photos'}")
            seconds, results = run_train_command(root / "run", *settings)
            manifest = json.loads((root / "run/model/manifest.json").read_bytes())
        scores = results["classifiers"][results["selected"]]
        print_row(
            "bit_depths",
            storage=name,
            intensity_ranges=manifest["intensity_ranges"],
            selected=results["selected"],
            test_accuracy=scores["test_accuracy"],
            test_log_loss=scores["test_log_loss"],
            seconds=seconds,
        )


if __name__ == "__main__":
    main()
