"""The user's own images: a directory, an archive, or a table of paths and labels."""

from datamodules.base import ImageDataModule
from datamodules.errors import DataError
from datamodules.samples import Samples
from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from datamodules.storage import translate_cache_errors


class Folder(ImageDataModule):
    """Reads the directory, archive or table at `data.root`."""

    def read(self) -> Samples:
        if self.root is None:
            raise DataError(
                "data=folder requires data.root=PATH: a directory of images, an archive or a table."
            )
        settings = self.settings
        options = ReadOptions(
            path_column=settings.path_column,
            label_column=settings.label_column,
            group_column=settings.group_column,
            image_directory=settings.image_directory,
            class_depth=settings.class_depth,
            is_legacy=settings.split_method == "shuffled",
        )
        listing = read_source(self.root, options)
        with translate_cache_errors():
            samples = self.from_files(listing.root, listing.entries, listing.skipped)
        samples.notes[:0] = listing.notes
        return samples
