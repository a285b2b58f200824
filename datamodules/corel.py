"""Wang's Corel-1000: the files `0.jpg` to `999.jpg`, 100 per class."""

from datamodules.base import ImageDataModule
from datamodules.samples import Entry, Samples
from datamodules.sources.archives import Remote, Source

CLASSES = (
    *("africa", "beach", "monuments", "buses", "dinosaurs"),
    *("elephants", "flowers", "horses", "mountains", "food"),
)


class Corel(ImageDataModule):
    """10 classes of photos. The number in a file's name determines its class."""

    source = Source(
        "corel", markers=["999.jpg"], remotes=[Remote("http://wang.ist.psu.edu/~jwang/test1.zip")]
    )

    def read(self) -> Samples:
        entries = [Entry(f"{number}.jpg", CLASSES[number // 100]) for number in range(1000)]
        return self.from_files(self.source.resolve_directory(self.root), entries)
