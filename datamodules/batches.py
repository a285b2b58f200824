"""Batches of uint8 images, without a DataLoader or worker processes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.errors import DataError
from datamodules.parallel import map_in_threads
from datamodules.samples import Indices

# The images are copied to a GPU if they need less than this fraction of its free memory.
MAX_GPU_MEMORY_FRACTION = 0.3
UPLOAD_CHUNK_BYTES = 2**27

Batch = tuple[Tensor, Tensor]  # images [N, H, W, C], labels [N]


class ImageStore:
    """Serves samples on one device: from GPU memory if they fit there, otherwise from the host.

    Args:
        images: Images or cached activations, `[row_count, ...]`.
        rows: The row of `images` for each sample, `[sample_count]`.
        labels: The class index of each sample, `[sample_count]`.
        device: The device of the batches.
    """

    def __init__(
        self, images: NDArray[Any], rows: Indices, labels: Indices, device: torch.device
    ) -> None:
        self.images, self.rows, self.device = images, rows, device
        self.labels = torch.as_tensor(labels, device=device)
        self.device_images: Tensor | None = None
        byte_count = len(rows) * images[0].nbytes
        if (
            device.type == "cuda"
            and byte_count < MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        ):
            dtype = torch.from_numpy(np.empty(0, images.dtype)).dtype
            device_images = torch.empty(len(rows), *images.shape[1:], dtype=dtype, device=device)
            for chunk in np.array_split(np.arange(len(rows)), -(-byte_count // UPLOAD_CHUNK_BYTES)):
                device_images[chunk[0] : chunk[-1] + 1] = self._read_images(chunk)
            self.device_images = device_images

    def iterate_batches(self, indices: Indices, batch_sizes: list[int]) -> Iterator[Batch]:
        """Yield consecutive batches of samples.

        Args:
            indices: Sample indices, `[sum(batch_sizes)]`.
            batch_sizes: The number of samples in each batch.

        Yields:
            Images `[batch_size, ...]` and labels `[batch_size]`.
        """
        index_batches = torch.as_tensor(indices, device=self.device).split(batch_sizes)
        if self.device_images is not None:
            image_batches: Iterator[Tensor] = (
                self.device_images[batch_indices] for batch_indices in index_batches
            )
        else:
            # A thread prefetches, so that disk I/O overlaps the training step.
            image_batches = map_in_threads(
                self._read_images, np.split(indices, np.cumsum(batch_sizes)[:-1]), worker_count=1
            )
        for images, batch_indices in zip(image_batches, index_batches, strict=True):
            yield (
                images.to(self.device, non_blocking=self.device.type == "cuda"),
                self.labels[batch_indices],
            )

    def _read_images(self, indices: Indices) -> Tensor:
        batch = torch.from_numpy(np.asarray(self.images[self.rows[indices]]))
        return batch.pin_memory() if self.device.type == "cuda" else batch


@dataclass
class Batches:
    """One rank's shard of a split. All ranks get the same number of batches.

    Without shuffling, the shards are consecutive and contain each sample exactly once. With it,
    they have equal sizes, and a last batch of size 1, which batch normalization rejects, is
    dropped.

    Args:
        store: The source of the samples.
        indices: The sample indices of the whole split, `[split_size]`.
        batch_size: The maximum number of samples in a batch.
        get_shuffle_seed: Called when an epoch's first batch is requested. None disables shuffling.
        rank: The index of this process.
        world_size: The number of processes.
    """

    store: ImageStore
    indices: Indices
    batch_size: int
    get_shuffle_seed: Callable[[], list[int]] | None = None
    rank: int = 0
    world_size: int = 1

    @property
    def sample_count(self) -> int:
        """The number of samples that this rank yields in an epoch."""
        return sum(self._compute_batch_sizes())

    def __len__(self) -> int:
        return len(self._compute_batch_sizes())

    def __iter__(self) -> Iterator[Batch]:
        indices, batch_sizes = self.indices, self._compute_batch_sizes()
        if self.get_shuffle_seed is not None:
            indices = np.random.default_rng(self.get_shuffle_seed()).permutation(indices)
        shard = np.array_split(indices, self.world_size)[self.rank]
        if batch_sizes:
            yield from self.store.iterate_batches(shard[: sum(batch_sizes)], batch_sizes)

    def _compute_batch_sizes(self) -> list[int]:
        min_shard_size, extra_count = divmod(len(self.indices), self.world_size)
        if self.get_shuffle_seed is not None:
            full_batch_count, remainder = divmod(min_shard_size, self.batch_size)
            return [self.batch_size] * full_batch_count + [remainder] * (remainder > 1)
        shard_size = min_shard_size + (self.rank < extra_count)
        starts = range(0, min_shard_size + (extra_count > 0), self.batch_size)
        return [min(self.batch_size, shard_size - start) for start in starts]


class ArrayDataModule(LightningDataModule):
    """Serves rows of an array in batches, split by split.

    Args:
        batch_size: The number of samples in a training batch, on each device.
        seed: Seeds the order of the training batches, together with the epoch.

    Attributes:
        labels: `[sample_count]` class indices.
        splits: The sample indices of "train", "val" and "test". "val" may be empty.
    """

    def __init__(self, batch_size: int, seed: int) -> None:
        super().__init__()
        self.batch_size, self.seed = batch_size, seed
        self.splits: dict[str, Indices] = {}
        self._stores: dict[torch.device, ImageStore] = {}

    def set_values(self, values: NDArray[Any], rows: Indices, labels: Indices) -> None:
        """Set the samples: sample `i` is `values[rows[i]]`, with the class index `labels[i]`.

        Args:
            values: Images or cached activations, `[row_count, ...]`.
            rows: Indices into `values`, `[sample_count]`.
            labels: `[sample_count]`.
        """
        self._values, self._rows, self.labels = values, rows, labels

    def with_values(self, values: NDArray[Any]) -> "ArrayDataModule":
        """Return a module with these labels and splits that serves `values`.

        Args:
            values: One row per sample, `[sample_count, ...]`.
        """
        module = ArrayDataModule(self.batch_size, self.seed)
        module.set_values(values, np.arange(len(self.labels)), self.labels)
        module.splits = self.splits
        return module

    def get_batches(
        self, split: str, device: torch.device, rank: int = 0, world_size: int = 1
    ) -> Batches:
        """Return the unshuffled shard of `split` for `rank` of `world_size`, on `device`."""
        if device not in self._stores:
            self._stores[device] = ImageStore(self._values, self._rows, self.labels, device)
        # Without gradients, larger batches fit; a GPU needs them for full utilization.
        batch_size = self.batch_size * (2 if device.type == "cuda" else 1)
        return Batches(self._stores[device], self.splits[split], batch_size, None, rank, world_size)

    def get_training_batches(self, device: torch.device, rank: int, world_size: int) -> Batches:
        """Return the training shard for `rank` of `world_size` on `device`, shuffled each epoch."""
        batches = self.get_batches("train", device, rank, world_size)
        batches.batch_size = self.batch_size
        batches.get_shuffle_seed = lambda: [
            self.seed,
            self.trainer.current_epoch if self.trainer else 0,
        ]
        if not len(batches):
            raise DataError(
                "Each process requires at least two training images. Lower trainer.devices; "
                f"got {len(batches.indices)} images for {world_size} processes."
            )
        return batches

    def train_dataloader(self) -> Batches:
        """Return the training batches for the trainer's device and rank."""
        return self.get_training_batches(*self._get_placement())

    def val_dataloader(self) -> Batches:
        """Return the validation batches for the trainer's device and rank."""
        return self.get_batches("val", *self._get_placement())

    def _get_placement(self) -> tuple[torch.device, int, int]:
        if (trainer := self.trainer) is None:
            return torch.device("cpu"), 0, 1
        return trainer.strategy.root_device, trainer.global_rank, trainer.world_size
