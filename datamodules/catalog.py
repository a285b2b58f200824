"""The data module classes, by the value of `data.kind`."""

from datamodules.base import ImageDataModule
from datamodules.caltech101 import Caltech101
from datamodules.cifar10 import CIFAR10
from datamodules.corel import Corel
from datamodules.fashion_mnist import FashionMNIST, FashionSample
from datamodules.folder import Folder
from datamodules.fruits360 import Fruits360

DATA_MODULES: dict[str, type[ImageDataModule]] = {
    "caltech101": Caltech101,
    "cifar10": CIFAR10,
    "corel": Corel,
    "fashion_mnist": FashionMNIST,
    "fashion_sample": FashionSample,
    "folder": Folder,
    "fruits360": Fruits360,
}
