"""Classes as a user would write them, outside Headway's packages."""

from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import Callback, LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from heads.base import Head
from heads.fitted import FittedHead


class TinyNetwork(nn.Module):
    def __init__(self, num_classes, in_channels=3, width=8):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(in_channels, width, 3), nn.BatchNorm2d(width)
        self.output = nn.Linear(width, num_classes)
        self.register_buffer("offset", torch.tensor(0.5), persistent=False)

    def compute_map(self, images):
        return self.norm(self.conv(images - self.offset)).relu()

    def forward(self, images):
        return self.output(self.compute_map(images).mean(dim=(2, 3)))


class Centroids(FittedHead, kind="centroids"):
    def scores(self, features):
        return -(features[:, None] - self.centroids).square().sum(dim=2)


@dataclass(repr=False, eq=False, kw_only=True)
class CentroidHead(Head):
    scale: float = 1.0

    def _fit(self, task):
        means = [task.features[task.labels == index].mean(dim=0) for index in range(task.classes)]
        return Centroids(centroids=self.scale * torch.stack(means))


class EpochWriter(Callback):
    """Appends each epoch's number, as counted by its own state, to the file `path`."""

    def __init__(self, path):
        self.path, self.count = path, 0

    @property
    def state_key(self):
        return f"EpochWriter {self.path}"

    def on_train_epoch_end(self, trainer, pl_module):
        self.count += 1
        with open(self.path, "a") as file:
            file.write(str(self.count))

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


def create_tensors(count=60, class_count=3, channels=3):
    """Return noisy float images `[count, channels, 12, 12]` whose brightness is their label."""
    labels = torch.arange(count) % class_count
    noise = torch.tensor(np.random.default_rng(0).random((count, channels, 12, 12))).float()
    return TensorDataset((noise + labels[:, None, None, None]) / class_count, labels)


class SamplerDataModule(LightningDataModule):
    """One data set, which samplers divide into a training and a validation split."""

    classes = ("dark", "medium", "bright")

    def __init__(self, train_count=45):
        super().__init__()
        self.train_count = train_count

    def setup(self, stage):
        self.dataset = create_tensors()

    def train_dataloader(self):
        sampler = SubsetRandomSampler(range(self.train_count))
        return DataLoader(self.dataset, 8, sampler=sampler, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.dataset, 8, sampler=range(self.train_count, 60))
