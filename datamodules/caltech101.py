"""Caltech-101 (Fei-Fei, Fergus and Perona), without its background class."""

from datamodules.base import ImageDataModule
from datamodules.samples import Samples
from datamodules.sources.archives import Remote, Source
from datamodules.sources.directories import read_directories


class Caltech101(ImageDataModule):
    """101 object classes, with one directory per class."""

    source = Source(
        "caltech101",
        markers=["airplanes/image_0001.jpg"],
        remotes=[
            Remote(
                "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
                "3138e1922a9193bfa496528edbbc45d0",
                inner_archive="caltech-101/101_ObjectCategories.tar.gz",
            )
        ],
    )

    def read(self) -> Samples:
        directory = self.source.resolve_directory(self.root)
        entries, skipped = read_directories(directory)
        object_entries = [entry for entry in entries if entry.label != "BACKGROUND_Google"]
        return self.from_files(directory, object_entries, skipped)
