"""Cached batches against ImageFolder and DataLoader.

Both sides deliver augmented uint8 batches. The peer gets its best number of workers.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.common import build_parser, load_data, measure_seconds, print_row
from benchmarks.data_rows import WORKER_COUNTS
from datamodules.augment import Augmentation, build_color_matrix
from datamodules.caltech101 import Caltech101
from datamodules.fruits360 import Fruits360
from lightning_app.commands.process import keep_freed_memory

IMAGE_COUNT = 4096
FRUITS = ("data=fruits48", "model=fc_cnn")
CALTECH = ("data=caltech101", "model=resnet18")


class ColorMatrixTransform:
    """Headway's hue and saturation augmentation in Pillow, which is faster than `ColorJitter`."""

    def __init__(self, augment: Augmentation) -> None:
        hue, saturation = torch.rand(2, 1000, 1, 1) * 2 - 1
        matrices = build_color_matrix(augment.hue * hue, 1 + augment.saturation * saturation)
        self.matrices = torch.nn.functional.pad(matrices, (0, 1)).flatten(1).tolist()

    def __call__(self, image: Image.Image) -> Image.Image:
        return image.convert("RGB", self.matrices[np.random.randint(1000)])


def measure_throughput(
    batches: Iterable[Any], augment: Callable[[Any], Any] = lambda images: images
) -> float:
    """Return images per second, excluding the first two batches and so the workers' startup."""
    batch_sizes = (len(augment(images)) for images, _ in batches)
    batch_size = max(islice(batch_sizes, 2))
    seconds, count = measure_seconds(lambda: sum(islice(batch_sizes, IMAGE_COUNT // batch_size)))
    return count / seconds


def measure_peer_throughput(directory: Path, steps: list[Any], batch_size: int) -> float:
    images = ImageFolder(directory, transforms.Compose([*steps, transforms.PILToTensor()]))
    return max(
        measure_throughput(DataLoader(images, batch_size, shuffle=True, num_workers=worker_count))
        for worker_count in WORKER_COUNTS
    )


def measure_headway_throughput(root: str | None, *overrides: str) -> float:
    data = load_data(root, *overrides)
    return median(
        measure_throughput(data.train_dataloader(), data.settings.augment) for _ in range(3)
    )


def main() -> None:
    root = build_parser(__doc__).parse_args().root
    root_path = Path(root) if root else None
    fruits, caltech = (
        Fruits360.source.resolve_directory(root_path) / "Training",
        Caltech101.source.resolve_directory(root_path),
    )
    augmentation = load_data(root, *FRUITS).settings.augment
    jitter = transforms.ColorJitter(hue=augmentation.hue, saturation=augmentation.saturation)
    flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    shift = [transforms.Resize((224, 224)), flips[0], transforms.RandomCrop(224, 18)]
    crop = [transforms.RandomResizedCrop(224, (0.5, 1)), flips[0]]
    cropped = (*CALTECH, "data.augment.shift=0", "data.augment.crop=0.5")
    cases = {
        "Fruits-360, ColorJitter": (FRUITS, measure_peer_throughput(fruits, [*flips, jitter], 64)),
        "Fruits-360, matrix": (
            FRUITS,
            measure_peer_throughput(fruits, [*flips, ColorMatrixTransform(augmentation)], 64),
        ),
        "Caltech-101, flip and shift": (CALTECH, measure_peer_throughput(caltech, shift, 32)),
        "Caltech-101, flip and crop": (cropped, measure_peer_throughput(caltech, crop, 32)),
    }
    keep_freed_memory()  # As `headway train` does. It cannot be undone, so the peers ran first.
    for name, (overrides, peer_rate) in cases.items():
        headway_rate = measure_headway_throughput(root, *overrides)
        print_row(
            name,
            images_per_second=headway_rate,
            peer_images_per_second=peer_rate,
            ratio=headway_rate / peer_rate,
        )


if __name__ == "__main__":
    main()
