"""Frozen embeddings of the photo benchmark and of all 200 bird classes, computed once and kept."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms

from benchmarks import photo_sets

# Each backbone's arguments for `timm.create_model`, and its image size.
BACKBONES: dict[str, tuple[dict[str, Any], int]] = {
    "resnet18": ({"model_name": "resnet18.tv_in1k"}, 224),
    "dinov2": ({"model_name": "vit_small_patch14_dinov2.lvd142m", "img_size": 182}, 182),
}
FULL_CUB200_NAME = "cub200_all"  # with the published split, in the directories train and test
BATCH_SIZE = 16


class Embeddings(NamedTuple):
    """The features, `[row_count, width]`, and the labels, `[row_count]`, of both splits."""

    train: NDArray[np.float32]
    train_labels: NDArray[Any]
    test: NDArray[np.float32]
    test_labels: NDArray[Any]


def embed_images(model: Any, paths: list[Path], size: int) -> torch.Tensor:
    """Run a timm `model` on the images in `paths`, each resized to a square of side `size`."""
    transform = transforms.Compose(
        [
            transforms.Resize((size, size)),
            transforms.ToTensor(),
            transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]),
        ]
    )
    batches = (paths[start : start + BATCH_SIZE] for start in range(0, len(paths), BATCH_SIZE))
    with torch.inference_mode():
        return torch.cat(
            [
                model(torch.stack([transform(Image.open(path).convert("RGB")) for path in batch]))
                for batch in batches
            ]
        )


def load_embeddings(directory: Path, cache: Path, backbone: str, name: str) -> Embeddings:
    """Return the embeddings of the set `name` in `directory`, from `cache` if they are there."""
    if not (file := cache / f"{backbone}-{name}.npz").exists():
        splits = (
            {split: sorted(directory.glob(f"cub200/{split}/*/*")) for split in ("train", "test")}
            if name == FULL_CUB200_NAME
            else photo_sets.draw_photos(directory / name)
        )
        options, size = BACKBONES[backbone]
        model = timm.create_model(**options, pretrained=True, num_classes=0).eval()
        arrays: dict[str, Any] = {}
        for split, paths in splits.items():
            arrays[split] = embed_images(model, paths, size).numpy()
            arrays[f"{split}_labels"] = np.array([path.parent.name for path in paths])
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, **arrays)
    with np.load(file) as saved:
        return Embeddings(**saved)
