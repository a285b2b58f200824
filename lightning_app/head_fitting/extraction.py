"""One pass over a split that computes every input that the run's classifiers read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import repeat

import torch
from torch import Tensor

from datamodules.base import ImageDataModule
from datamodules.batches import ArrayDataModule
from datamodules.progress import track_progress
from heads.numerics.precision import exact_inference
from lightning_app.devices import get_synchronized_time, is_finite
from lightning_app.errors import TrainingError
from lightning_app.evaluation.distinct import DistinctImages
from lightning_app.inference.pipeline import Features, Pipeline
from lightning_app.training.distributed import gather_objects


@dataclass
class SplitFeatures:
    """The features of one split, on the host and in the order of `data.splits`."""

    features: Features
    labels: Tensor  # [N]
    seconds: float  # the duration of the extraction
    distinct: DistinctImages


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs `pipeline` over the splits of `data`.

    Attributes:
        pipeline: The network, if there is one.
        data: The images.
        activations: The cached output of the network's frozen stages, if there is any.
    """

    pipeline: Pipeline
    data: ImageDataModule
    activations: ArrayDataModule | None = None

    def extract_split(
        self,
        split: str,
        names: Collection[str],
        device: torch.device,
        rank: int = 0,
        world_size: int = 1,
    ) -> SplitFeatures:
        """Compute the inputs `names` of `split` on `device`.

        Each of `world_size` processes computes the shard of its `rank`, and rank 0 gets the whole.
        """
        batches = self.data.get_batches(split, device, rank, world_size)
        description = f"Extracting {split} features"
        tracked = track_progress(batches, description, len(batches)) if rank == 0 else batches
        cached: Iterator[Tensor | None] = repeat(None)
        if self.activations is not None:
            cached = (
                rows for rows, _ in self.activations.get_batches(split, device, rank, world_size)
            )
        features: Features = {}
        start_time, offset = get_synchronized_time(device), 0
        with exact_inference():
            for (images, _), activations in zip(tracked if names else (), cached, strict=False):
                if not len(images):
                    continue
                batch_features = self.pipeline.extract_features(images, names, activations)
                for name, values in batch_features.items():
                    if (
                        name not in features
                    ):  # Filled in place: `torch.cat` would double the memory.
                        shape = (batches.sample_count, *values.shape[1:])
                        features[name] = torch.empty(shape, dtype=values.dtype)
                    features[name][offset : offset + len(images)] = values
                offset += len(images)
        if world_size > 1:
            shards = [shard for shard in gather_objects(features) if shard]
            features = {
                name: torch.cat([shard[name] for shard in shards]) for name in names if shards
            }
        for name, values in features.items():
            if not is_finite(values):
                raise TrainingError(
                    f"The network's output {name!r} is not finite on the {split} images. If "
                    "training diverged, start a new run with a lower optimizer.lr."
                )
        labels = torch.from_numpy(self.data.labels[self.data.splits[split]])
        seconds = get_synchronized_time(device) - start_time
        return SplitFeatures(features, labels, seconds, DistinctImages.from_split(self.data, split))
