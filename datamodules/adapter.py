"""Reading a user's torch `Dataset` or `LightningDataModule` into samples."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from typing import Any

import numpy as np
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningDataModule
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    WeightedRandomSampler,
)

from datamodules.base import ImageDataModule
from datamodules.decoding.intensity import IntensityRanges
from datamodules.errors import DataError
from datamodules.inputs import convert_to_source, inspect_image
from datamodules.samples import SPLITS, Entry, Samples
from datamodules.settings import MIN_IMAGE_SIZE, DataSettings

# The default image size and channel count come from this many images.
INSPECTED_IMAGE_COUNT = 32

Part = tuple[str, Any, Iterable[int] | None]


class DatasetAdapter(ImageDataModule):
    """Reads every `(image, label)` item of the user's data once, and keeps the pixels in memory.

    Items with more than 8 bits may be read again, once the training split gives their range.

    Args:
        get_source: Returns a `LightningDataModule`, a `Dataset`, or a mapping from "train", "val"
            and "test" to data sets.
        settings: As for `ImageDataModule`.
        seed: Likewise.
        preferred_size: Likewise.
    """

    def __init__(
        self, get_source: Callable[[], Any], settings: DataSettings, seed: int, preferred_size: int
    ) -> None:
        super().__init__(settings, seed, preferred_size)
        self._get_source = get_source

    def read(self) -> Samples:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # Random splits and transforms must repeat.
            source = self._get_source()
            parts, random_state = _list_parts(source), torch.get_rng_state()

        def read_scaled(entries: list[Entry], ranges: IntensityRanges) -> Samples:
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(random_state)
                return self._read_parts(source, parts, ranges)

        samples = read_scaled([], self.create_decoder().intensity_ranges)
        samples.read_scaled = read_scaled
        return samples

    def _read_parts(self, source: Any, parts: list[Part], ranges: IntensityRanges) -> Samples:
        fallbacks = [source, *(dataset for split, dataset, _ in parts if split == "train")]
        entries: list[Entry] = []
        order: dict[str, int] = {}

        def iterate_images() -> Iterator[Any]:
            for split, dataset, indices in parts:
                # A split that lacks a class may number the others differently.
                class_names = _find_class_names([dataset, *fallbacks])
                items = dataset if indices is None else (dataset[index] for index in indices)
                for item in items:
                    name = f"{split}/{len(entries)}"
                    image, label, index = _unpack_item(item, name, class_names)
                    if split == "train":
                        order[label] = index
                    entries.append(Entry(name, label, split))
                    yield image

        images = iterate_images()
        if not (first_images := list(islice(images, INSPECTED_IMAGE_COUNT))):
            raise DataError("The data set has no items.")
        self.image_size, self.channels = size, channels = self._select_shape(first_images)
        decoder = replace(self.create_decoder(), intensity_ranges=ranges, with_thumbnails=True)
        intensities = {}
        sources = (convert_to_source(image, decoder) for image in chain(first_images, images))
        # They grow in place; stacking a list would double the memory.
        pixels, thumbnails = bytearray(), bytearray()
        for index, decoded in enumerate(decoder.decode_all(sources)):
            if isinstance(decoded, str):
                raise DataError(f"Cannot use the image of item {entries[index].name}: {decoded}.")
            pixels += decoded.pixels.tobytes()
            assert decoded.thumbnail is not None
            thumbnails += decoded.thumbnail.tobytes()
            if decoded.intensity is not None:
                intensities[entries[index].name] = decoded.intensity
        samples = self.from_array(
            np.frombuffer(pixels, np.uint8).reshape(-1, size, size, channels),
            entries,
            np.frombuffer(thumbnails, np.uint8).reshape(len(entries), -1),
        )
        samples.intensities = {
            entry.name: intensities[entry.name]
            for entry in samples.entries
            if entry.name in intensities
        }
        samples.class_order = sorted(order, key=lambda label: (order[label], label))
        return samples

    def _select_shape(self, images: list[Any]) -> tuple[int, int]:
        """Without settings, keep the size and the channel count that `images` have in memory."""
        size, is_gray = self.image_size, False
        if not any(isinstance(image, str | bytes | PathLike) for image in images):
            with suppress(DataError):  # Decoding reports it, with the item's name.
                sides, grays = zip(*map(inspect_image, images), strict=True)
                size, is_gray = min(size, max(MIN_IMAGE_SIZE, *sides)), all(grays)
        return self.settings.image_size or size, self.settings.channels or (1 if is_gray else 3)


def _list_parts(source: Any) -> list[Part]:
    """Return each split's name, data set, and indices in it; None to iterate the data set."""
    if isinstance(source, LightningDataModule):
        source = _get_dataloaders(source)
    if not isinstance(source, Mapping):
        source = {"train": source}
    if unknown := source.keys() - set(SPLITS):
        raise DataError(f"The splits must be train, val or test; got {min(map(repr, unknown))}.")
    parts = []
    for split, value in source.items():
        for part in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(part, Dataset | DataLoader):
                raise DataError(
                    "Expected a LightningDataModule, a Dataset, or a mapping from splits to data "
                    f"sets; got {type(part).__name__}."
                )
            dataset = part.dataset if isinstance(part, DataLoader) else part
            parts.append((split, dataset, _list_indices(part, dataset)))
    return parts


def _get_dataloaders(module: LightningDataModule) -> dict[str, Any]:
    module.prepare_data()
    loaders = {}
    for stage, splits in (("fit", ("train", "val")), ("test", ("test",))):
        module.setup(stage)
        for split in splits:
            with suppress(MisconfigurationException):  # The module does not define this split.
                loaders[split] = getattr(module, f"{split}_dataloader")()
    return {split: loader for split, loader in loaders.items() if loader is not None}


def _list_indices(part: Any, dataset: Any) -> Iterable[int] | None:
    """A loader's sampler may select one split from a shared data set, so it is respected."""
    if isinstance(dataset, IterableDataset):
        return None
    if not isinstance(part, DataLoader) or isinstance(part.sampler, RandomSampler):
        return range(len(dataset))
    if isinstance(part.sampler, WeightedRandomSampler):
        return [int(index) for index in part.sampler.weights.nonzero()]
    batches: Any = part.batch_sampler
    # A plain BatchSampler may drop the last batch, so its own sampler is read instead.
    indices = getattr(batches, "sampler", None) or chain.from_iterable(batches or [part.sampler])
    return sorted(set(map(int, indices)))


def _find_class_names(sources: list[Any]) -> list[str] | None:
    """Return the first `classes` attribute of `sources`, or of a data set that they wrap."""
    for source in sources:
        while source is not None:
            if isinstance(names := getattr(source, "classes", None), list | tuple | np.ndarray):
                return [str(name) for name in names]
            source = getattr(source, "dataset", None)
    return None


def _unpack_item(item: Any, name: str, class_names: list[str] | None) -> tuple[Any, str, int]:
    """Return the image, the class name, and the class index or 0 for a label that is text."""
    if isinstance(item, Mapping) and {"image", "label"} <= item.keys():
        item = item["image"], item["label"]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise DataError(f"Item {name} must be a pair (image, label); got {type(item).__name__}.")
    image, label = item[:2]
    if isinstance(label, str):
        return image, label, 0
    try:
        index = operator.index(label)
    except TypeError:
        raise DataError(
            f"The label of item {name} must be an integer or text; got {label!r}."
        ) from None
    if index < 0 or (class_names and index >= len(class_names)):
        raise DataError(f"The label of item {name} is not a class index; got {index}.")
    return image, class_names[index] if class_names else str(index), index
