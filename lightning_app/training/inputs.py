"""What a network is trained on: images, or the cached activations of its frozen stages."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from datamodules.base import ImageDataModule
from datamodules.batches import ArrayDataModule
from models import Network


class TrainingInputs(Protocol):
    """A data module, and the forward pass that fits its batches."""

    @property
    def datamodule(self) -> ArrayDataModule: ...

    def compute_logits(self, network: Network, inputs: Tensor, augment: bool) -> Tensor:
        """Return the logits (`[N, class_count]`) of a batch's `inputs`, augmented or not."""


@dataclass(frozen=True)
class ImageInputs:
    """Batches of uint8 images, `[N, H, W, C]`."""

    datamodule: ImageDataModule

    def compute_logits(self, network: Network, inputs: Tensor, augment: bool) -> Tensor:
        logits: Tensor = network(self.datamodule.settings.augment(inputs) if augment else inputs)
        return logits


@dataclass(frozen=True)
class ActivationInputs:
    """Batches of activations, `[N, view_count, ...]`. The second view, if any, is the mirror."""

    datamodule: ArrayDataModule

    def compute_logits(self, network: Network, inputs: Tensor, augment: bool) -> Tensor:
        if not augment:
            return network.forward_trainable(inputs[:, 0])[1]
        rows = torch.arange(len(inputs), device=inputs.device)
        return network.forward_trainable(inputs[rows, torch.randint_like(rows, inputs.shape[1])])[1]
