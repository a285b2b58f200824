"""Computing a network's frozen stages once, instead of once an epoch."""

import errno
import hashlib
import json
import os
import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from datamodules.augment import Augmentation
from datamodules.base import ImageDataModule
from datamodules.batches import ArrayDataModule
from datamodules.progress import track_progress
from datamodules.storage import get_cache_directory, translate_cache_errors, write_bytes
from heads.numerics.precision import exact_inference
from lightning_app.training.feature_store import FeatureStore, open_feature_store
from models import Network

MAX_CACHE_BYTES, MAX_STORED_BYTES = 8 * 10**9, 2**16


@translate_cache_errors()
def cache_activations(
    network: Network,
    data: ImageDataModule,
    device: torch.device,
    mirror_average: bool,
    is_trained: bool = True,
) -> ArrayDataModule | None:
    """Run the frozen stages of `network` on the images of `data`, and cache their output.

    The file is named by the frozen weights and the pixels, so other seeds, resumed runs and other
    ranks find it, and add only what it lacks. Only the latest file is kept, but small
    activations also stay in the `FeatureStore`, so that changed data repeats little.

    Args:
        network: The network to train.
        data: The images and their splits.
        device: Where to run the stages.
        mirror_average: Whether validation and test images need their mirrors too.
        is_trained: Whether any epoch is trained. Otherwise the augmentation does not apply.

    Returns:
        A data module with the splits of `data`, whose rows are `[view_count, ...]` activations.
        None if nothing is frozen, the augmentation is more than a mirror, or the file is too big.
    """
    augment = data.settings.augment if is_trained else Augmentation(flip=mirror_average)
    signature = network.get_frozen_signature()
    if signature is None or replace(augment, flip=False) != Augmentation():
        return None
    required = np.zeros((len(data.labels), 1 + augment.flip), bool)
    for split, indices in data.splits.items():
        required[indices, : 1 + (split == "train" or mirror_average)] = True
    images, _ = next(iter(data.get_batches("train", device)))
    with exact_inference():
        shape = (*required.shape, *network.to(device).forward_frozen(images[:1]).shape[1:])
    directory = get_cache_directory() / "activations"
    directory.mkdir(parents=True, exist_ok=True)
    network_key = _compute_network_key(network, [type(network).__name__, shape[2:], *signature])
    file_key = hashlib.sha256(json.dumps([network_key, shape, data.samples.digests]).encode())
    file = directory / f"{file_key.hexdigest()[:24]}.npy"
    try:
        with FileLock(directory.with_suffix(".lock")):
            if _is_intact(file, shape) or _allocate_file(file, shape):
                _compute_missing_views(file, required, network, network_key, data, device)
                return data.with_values(np.load(file, mmap_mode="r"))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        file.unlink(missing_ok=True)  # Training works without the cache, only more slowly.
    return None


def _is_intact(file: Path, shape: tuple[int, ...]) -> bool:
    """Reading past the end of a truncated memory-mapped file would kill the process."""
    done_file = file.with_suffix(".done")
    if not (file.exists() and done_file.exists()):
        return False
    return file.stat().st_size > 4 * prod(shape) and done_file.stat().st_size == prod(shape[:2])


def _allocate_file(file: Path, shape: tuple[int, ...]) -> bool:
    """Replace the cache with an empty array of `shape`. Return False if it would be too large."""
    if 4 * prod(shape) > min(MAX_CACHE_BYTES, shutil.disk_usage(file.parent).free / 2):
        return False
    for older_file in file.parent.iterdir():
        with suppress(PermissionError):  # On Windows, while another run reads it.
            older_file.unlink()
    np.lib.format.open_memmap(file, "w+", np.float32, shape)
    if hasattr(os, "posix_fallocate"):  # On a full tmpfs, even reading a hole raises SIGBUS.
        with file.open("rb+") as stream:
            os.posix_fallocate(stream.fileno(), 0, file.stat().st_size)
    write_bytes(file.with_suffix(".done"), bytes(prod(shape[:2])))
    return True


def _compute_missing_views(
    file: Path,
    required: NDArray[np.bool_],
    network: Network,
    network_key: str,
    data: ImageDataModule,
    device: torch.device,
) -> None:
    """A view counts only once the `.done` file, which is replaced atomically, marks it."""
    done = np.fromfile(file.with_suffix(".done"), bool).reshape(required.shape)
    layout = np.load(file, mmap_mode="r")
    # Activations of whole networks are small enough to keep for every image ever seen.
    is_small = layout.strides[1] <= MAX_STORED_BYTES
    # Not through the memory map, where a full disk raises SIGBUS instead of an error.
    with (
        file.open("rb+") as stream,
        open_feature_store() if is_small else nullcontext(FeatureStore(None)) as store,
    ):

        def get_key(row: int, view: int) -> str:
            return f"{network_key} {data.samples.digests[row]} {view}"

        def write_view(row: int, view: int, content: bytes) -> None:
            stream.seek(layout.offset + row * layout.strides[0] + view * layout.strides[1])
            stream.write(content)

        for view, title in enumerate(("images", "mirror images")[: required.shape[1]]):
            missing = []
            for row in np.flatnonzero(required[:, view] & ~done[:, view]).tolist():
                if (content := store.read(get_key(row, view))) is None:
                    missing.append(row)
                else:
                    write_view(row, view, content)
            batches = replace(
                data.get_batches("train", device), indices=np.array(missing, np.int64)
            )
            rows, description = iter(missing), f"Running the frozen stages on {title}"
            for images, _ in track_progress(batches, description, len(batches)):
                with exact_inference():
                    values = network.forward_frozen(images.flip(2) if view else images)
                contents = {}
                for activations, row in zip(values.cpu().contiguous().numpy(), rows, strict=False):
                    contents[get_key(row, view)] = content = activations.tobytes()
                    write_view(row, view, content)
                store.write(contents)
        stream.flush()
        os.fsync(stream.fileno())
    write_bytes(file.with_suffix(".done"), (done | required).tobytes())


def _compute_network_key(network: Network, parameters: list[object]) -> str:
    key = hashlib.sha256(json.dumps(parameters).encode())
    for tensor in (*network.parameters(), *network.buffers()):
        if not tensor.requires_grad:
            key.update(tensor.cpu().numpy().tobytes())
    return key.hexdigest()[:24]
