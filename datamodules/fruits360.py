"""Fruits-360 (Oltean and Muresan): frames from videos of rotating fruit."""

import re

from datamodules.base import ImageDataModule
from datamodules.samples import Entry, Samples
from datamodules.sources.archives import Remote, Source
from datamodules.sources.files import find_images

DIRECTORY_SPLITS = {"Training": "train", "Test": "test"}
# Consecutive frames are near-duplicates, so they are grouped to stay in one split.
FRAMES_PER_GROUP = 24
# Releases after 2018 added a second variety and numbered the first.
CLASS_ALIASES = {"Apple Red Yellow 1": "Apple Red Yellow"}


class Fruits360(ImageDataModule):
    """100 x 100 RGB images, with the official test split."""

    native_size = 100
    source = Source(
        "fruits360",
        markers=["Training/Apple Braeburn"],
        remotes=[Remote("https://github.com/Horea94/Fruit-Images-Dataset/archive/master.zip")],
    )

    def read(self) -> Samples:
        directory = self.source.resolve_directory(self.root)
        entries = []
        for split_directory, split in DIRECTORY_SPLITS.items():
            for parts in find_images(directory / split_directory):
                name = "/".join((split_directory, *parts))
                label = CLASS_ALIASES.get(parts[0], parts[0])
                entries.append(Entry(name, label, split, _get_frame_group(name)))
        return self.from_files(directory, entries)


def _get_frame_group(name: str) -> str:
    """Return the group of the file `name`, or "" if it is not named like a frame.

    Frames are named `FRAME_100.jpg`, with a prefix such as `r_` for each additional video.
    """
    match = re.fullmatch(r"(.*?)(\d+)_100\.jpg", name)
    return f"{match[1]}{int(match[2]) // FRAMES_PER_GROUP}" if match else ""
