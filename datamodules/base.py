"""The base class of image data modules: class selection, splits and fingerprints."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from datamodules.batches import ArrayDataModule
from datamodules.decoding.cache import ImageCache
from datamodules.decoding.decoder import Decoder, Pixels, resize_to_pixels
from datamodules.decoding.intensity import (
    SAMPLE_KINDS,
    IntensityRanges,
    describe_scaling,
    estimate_ranges,
)
from datamodules.decoding.thumbnail import create_thumbnail
from datamodules.errors import DataError, find_closest_name, format_names
from datamodules.samples import SPLITS, Entry, Indices, Samples, Skipped
from datamodules.settings import DataSettings
from datamodules.splitting.carving import create_splits
from datamodules.splitting.groups import assign_groups, find_duplicate_groups
from datamodules.splitting.splits import assign_folds

MAX_CLASSES = 20_000


class ImageDataModule(ArrayDataModule, ABC):
    """Base class of data sets. A subclass implements `read` with `from_files` or `from_array`.

    Args:
        settings: The `data` section of the config.
        seed: Seeds the batch order, the folds and, without `settings.split_seed`, the splits.
        preferred_size: Image side in pixels if `settings.image_size` is unset. It is capped at
            `native_size`.

    Attributes:
        native_size: The side of the data set's images in pixels, if they all have the same one.
        samples: The result of `read`. This and the following attributes require `setup`.
        classes: The class names, in index order.
        labels: The class index of each entry, `[sample_count]`.
        duplicate_groups: An index that the copies of one picture share, `[sample_count]`.
        groups: Likewise, but also shared through `Entry.group`. No fold divides a group.
        splits: The entry indices of "train", "val" and "test". "val" may be empty.
        intensity_ranges: The ranges by which images with more than 8 bits are scaled.
    """

    native_size: ClassVar[int | None] = None

    def __init__(self, settings: DataSettings, seed: int = 0, preferred_size: int = 224) -> None:
        super().__init__(settings.batch_size, seed)
        self.settings = settings
        self.channels: int = settings.channels or 3
        self.root = Path(settings.root).expanduser() if settings.root else None
        if self.root and not self.root.exists():
            raise DataError(f"data.root does not exist: {self.root}")
        max_size = self.native_size or preferred_size
        self.image_size = settings.image_size or min(max_size, preferred_size)

    @abstractmethod
    def read(self) -> Samples:
        """Read the data set and return its samples."""

    def create_decoder(self) -> Decoder:
        """Return the decoder that the settings describe."""
        setting = self.settings.intensity_range
        ranges = dict.fromkeys(SAMPLE_KINDS, setting) if isinstance(setting, tuple) else {}
        return Decoder(
            self.image_size,
            self.channels,
            with_thumbnails=self.settings.near_duplicates,
            intensity_ranges=None if setting == "legacy" else ranges,
            page=self.settings.page,
            pillow_only=setting == "legacy",
        )

    def from_files(
        self, root: Path, entries: list[Entry], unlabelled: Sequence[Skipped] = ()
    ) -> Samples:
        """Decode the entries that the settings select, through the image cache.

        Args:
            root: The directory that the entries' names are relative to.
            entries: One entry per image file.
            unlabelled: Files without a label, which are appended to `Samples.skipped`.

        Returns:
            The samples of the selected files that are readable.
        """
        selected_entries = [entries[index] for index in self._select_indices(entries)]
        table_name = self.root.name if self.root and self.root.is_file() else None
        variant = [table_name, self.settings.classes, self.settings.use_given_test]
        samples = ImageCache(root, self.create_decoder(), variant).load(selected_entries)
        samples.skipped += unlabelled
        return samples

    def from_array(
        self, images: Pixels, entries: list[Entry], thumbnails: Pixels | None = None
    ) -> Samples:
        """Return the samples that the settings select, resized to `image_size` and `channels`.

        Args:
            images: uint8 `[N, H, W, C]`.
            entries: One entry per image.
            thumbnails: uint8 `[N, THUMBNAIL_BYTES]`. By default they are created from `images`.
        """
        selected_indices = self._select_indices(entries)
        images = originals = images[selected_indices]
        size, channels = self.image_size, self.channels
        if images.shape[1:] != (size, size, channels):
            pil_images = (Image.fromarray(pixels.squeeze()) for pixels in images)
            images = np.stack([resize_to_pixels(image, size, channels) for image in pil_images])
        samples = Samples.from_arrays(
            [entries[index] for index in selected_indices], images, originals
        )
        if thumbnails is not None:
            samples.thumbnails = thumbnails[selected_indices]
        elif self.settings.near_duplicates:
            samples.thumbnails = np.stack(
                [create_thumbnail(Image.fromarray(pixels.squeeze())) for pixels in originals]
            )
        return samples

    def setup(self, stage: str = "fit") -> None:
        """Read and split the data set on the first call. Lightning's `stage` is ignored."""
        if not self.splits:
            self.set_samples(self.read())

    def set_samples(self, samples: Samples, splits: dict[str, Indices] | None = None) -> None:
        """Find the classes of `samples`, which `read` returned. Without `splits`, split them."""
        self.samples, self.classes = samples, self._find_classes(samples.entries)
        if samples.class_order:
            present_classes = set(self.classes)
            self.classes = [name for name in samples.class_order if name in present_classes]
        _, self.image_size, _, self.channels = samples.images.shape
        class_indices = {name: index for index, name in enumerate(self.classes)}
        labels = np.array([class_indices[entry.label] for entry in samples.entries])
        self.set_values(samples.images, samples.rows, labels)
        self.duplicate_groups = find_duplicate_groups(samples, self.settings.near_duplicates)
        self.groups = assign_groups(samples, self.duplicate_groups)
        self.splits = splits or create_splits(
            samples, labels, self.groups, self.find_given_splits(samples), self.settings, self.seed
        )
        self._source_samples = samples
        self.set_intensity_ranges(self._select_intensity_ranges())

    def set_intensity_ranges(self, ranges: IntensityRanges) -> None:
        """Scale the images with more than 8 bits by `ranges`. The splits do not change."""
        self.intensity_ranges, samples = ranges, self._source_samples
        if not samples.intensities:
            return
        decoder = replace(self.create_decoder(), intensity_ranges=ranges)
        if ranges != self.create_decoder().intensity_ranges and not all(
            map(decoder.is_current, samples.intensities.values())
        ):
            samples = samples.with_intensity_ranges(ranges)
        notes = describe_scaling(samples.intensities, ranges, self.settings.intensity_range is None)
        # A copy, because runs with other splits share the source's samples.
        self.samples = replace(samples, notes=[*samples.notes, *notes])
        self.set_values(samples.images, samples.rows, self.labels)

    def assign_folds(self, fold_count: int) -> Indices:
        """Return each training sample's fold index, `[train_count]`, for `fold_count` folds."""
        train_indices, rng = self.splits["train"], np.random.default_rng(self.seed)
        return assign_folds(self.labels[train_indices], self.groups[train_indices], fold_count, rng)

    def compute_fingerprint(self) -> str:
        """Return `PIXELS:FILES`, two hashes of every image's name, label, split and content.

        The first identifies an image by its decoded pixels, and the second by its file's bytes.
        """
        entries, hashes = self.samples.entries, []
        for digests in (self.samples.digests, self.samples.file_digests):
            rows = [[(*entries[i][:2], digests[i]) for i in self.splits[name]] for name in SPLITS]
            hashes.append(hashlib.sha256(json.dumps(rows).encode()).hexdigest())
        return ":".join(hashes)

    def find_given_splits(self, samples: Samples) -> dict[str, Indices]:
        """Return the indices of each split in `samples`. Without a test split, val becomes it."""
        split_names = np.array([entry.split for entry in samples.entries])
        splits = {split: np.flatnonzero(split_names == split) for split in SPLITS}
        if not len(splits["test"]) and self.settings.use_given_test:
            splits["val"], splits["test"] = splits["test"], splits["val"]
        return {split: indices for split, indices in splits.items() if len(indices)}

    def _select_intensity_ranges(self) -> IntensityRanges:
        setting, intensities = self.settings.intensity_range, self.samples.intensities
        if isinstance(setting, tuple):
            # A range in integer counts must not apply to a float tensor given for prediction.
            kinds = sorted({intensity.kind for intensity in intensities.values()})
            return dict.fromkeys(kinds or SAMPLE_KINDS, setting)
        if setting is not None or not intensities:
            return self.create_decoder().intensity_ranges
        names = (self.samples.entries[index].name for index in self.splits["train"])
        return estimate_ranges([intensities[name] for name in names if name in intensities])

    def _select_indices(self, entries: list[Entry]) -> list[int]:
        present_classes = {entry.label for entry in entries}
        for name in self.settings.classes or ():
            if name not in present_classes:
                raise DataError(
                    f"data.classes contains {name!r}, which is not in the data set. "
                    f"Did you mean {find_closest_name(name, present_classes)!r}?"
                )
        selected_classes = set(self.settings.classes or present_classes)
        if len(selected_classes) > MAX_CLASSES:
            raise DataError(
                f"At most {MAX_CLASSES:,} classes are supported; got {len(selected_classes):,}."
            )
        return [
            index
            for index, entry in enumerate(entries)
            if entry.label in selected_classes
            and (self.settings.use_given_test or entry.split != "test")
        ]

    def _find_classes(self, entries: list[Entry]) -> list[str]:
        train_classes = {entry.label for entry in entries if entry.split == "train"}
        if missing_classes := sorted({entry.label for entry in entries} - train_classes):
            raise DataError(
                f"These classes have no readable training image: {format_names(missing_classes)}. "
                "Add training images, or remove the classes from the other splits."
            )
        if len(train_classes) < 2:
            raise DataError(
                "Training requires at least two classes with readable images; "
                f"got only {format_names(list(train_classes))}."
            )
        return sorted(train_classes)
