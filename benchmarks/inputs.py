"""Generated inputs with overlapping classes, so that no classifier reaches 100% accuracy."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

LATENT_WIDTH = 128
CLUSTERS_PER_CLASS = 3  # With several clusters, a linear classifier is not optimal.


def generate_embeddings(
    row_count: int, width: int, class_count: int, seed: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return rectified, correlated features with a decaying spectrum, and their labels.

    They imitate a network's embedding. `seed` determines the samples; the class distributions
    depend only on `width` and `class_count`.
    """
    class_generator = torch.Generator().manual_seed(0)
    sample_generator = torch.Generator().manual_seed(seed + 1)
    spectrum = torch.arange(1, LATENT_WIDTH + 1) ** -0.5
    mixing = (
        spectrum[:, None]
        * torch.randn(LATENT_WIDTH, width, generator=class_generator)
        / spectrum.norm()
    )
    class_centers = torch.randn(class_count, 1, LATENT_WIDTH, generator=class_generator)
    cluster_centers = class_centers + 0.7 * torch.randn(
        class_count, CLUSTERS_PER_CLASS, LATENT_WIDTH, generator=class_generator
    )
    # More classes need a larger separation for the same accuracy.
    cluster_centers *= 0.12 + 0.065 * np.log(class_count)
    labels = torch.randperm(row_count, generator=sample_generator) % class_count
    features = torch.empty(row_count, width)
    for block, block_labels in zip(features.split(4096), labels.split(4096), strict=True):
        latent = cluster_centers[
            block_labels,
            torch.randint(CLUSTERS_PER_CLASS, block_labels.shape, generator=sample_generator),
        ]
        latent += torch.randn(latent.shape, generator=sample_generator)
        block.normal_(0, 0.2, generator=sample_generator).addmm_(latent, mixing).relu_()
    return features.numpy(), labels.numpy()


def write_fashion_images(directory: Path, start: int, stop: int, subclass_count: int = 1) -> Path:
    """Write images `start:stop` of the shuffled Fashion-MNIST sample as PNG files, by class.

    Each class is split into `subclass_count` identically distributed classes. An existing
    `directory` is reused.
    """
    if not directory.exists():
        with np.load(str(files("datamodules") / "sample/fashion.npz")) as sample:
            images, labels = sample["images"], sample["labels"]
        for index in np.random.default_rng(0).permutation(len(labels))[start:stop]:
            class_directory = directory / f"{labels[index]}_{index % subclass_count}"
            class_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[index].squeeze()).save(class_directory / f"{index}.png")
    return directory


def write_photos(directory: Path, count: int, width: int) -> Path:
    """Write `count` JPEG files in two classes: smooth shapes plus noise, to compress as photos."""
    if not directory.exists():
        rng, size = np.random.default_rng(0), (width, width * 3 // 4)
        noise = rng.integers(12, size=(size[1], size[0], 1), dtype=np.uint8)
        for index in range(count):
            (class_directory := directory / str(index % 2)).mkdir(parents=True, exist_ok=True)
            shapes = Image.fromarray(rng.integers(244, size=(30, 40, 3), dtype=np.uint8))
            pixels = np.asarray(shapes.resize(size, Image.Resampling.BILINEAR)) + noise
            Image.fromarray(pixels).save(class_directory / f"{index}.jpg", quality=90)
    return directory
