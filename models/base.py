"""The interface of every network: preprocessing, a feature map, an embedding and logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from torch import Tensor, nn


class NetworkError(ValueError):
    """A network cannot be built with the given settings. The message states what to change."""


class Outputs(NamedTuple):
    """The results of one forward pass.

    Attributes:
        feature_map: `[N, channels, height, width]`.
        embedding: `[N, embedding_width]`.
        logits: `[N, class_count]`.
    """

    feature_map: Tensor
    embedding: Tensor
    logits: Tensor


class Network(nn.Module, ABC):
    """Base class of networks. Inputs are `[N, H, W, C]` images from 0 to 255, of any dtype."""

    classifier: nn.Module
    # Whether `compute_layers` and `forward_trainable` on its result are implemented.
    has_layers: ClassVar[bool] = False

    @abstractmethod
    def preprocess(self, images: Tensor) -> Tensor:
        """Convert `images` (`[N, H, W, C]`) to the first layer's float input, `[N, C, H, W]`."""

    @abstractmethod
    def outputs(self, images: Tensor) -> Outputs:
        """Return the feature map, embedding and logits of `images` (`[N, H, W, C]`)."""

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits (`[N, class_count]`) of `images` (`[N, H, W, C]`)."""
        return self.outputs(images).logits

    def compute_layers(
        self, images: Tensor, select_rows: Callable[[Tensor], Tensor | None] | None = None
    ) -> Tensor:
        """Return features from several depths, `[N, pass_count, group_count, width]`.

        Args:
            images: `[N, H, W, C]`.
            select_rows: Maps the flattened first pass to the mask of the images that need the
                second, which is zero for the others. None, or its result None, selects all.
        """
        raise NotImplementedError

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters that learn at `optimizer.backbone_lr_share` of the rate."""
        return ()

    def get_frozen_signature(self) -> list[object] | None:
        """Return what determines `forward_frozen` besides the frozen weights, as JSON values.

        None means that no stage is frozen. Otherwise the next two methods are implemented.
        """
        return None

    def forward_frozen(self, images: Tensor) -> Tensor:
        """Return the frozen stages' activations (`[N, ...]`) for `images` (`[N, H, W, C]`)."""
        raise NotImplementedError

    def forward_trainable(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        """Run the rest of the network.

        Args:
            activations: The output of `forward_frozen`, `[N, ...]`.

        Returns:
            The embedding, `[N, embedding_width]`, and the logits, `[N, class_count]`.
        """
        raise NotImplementedError


class SequentialNetwork(Network):
    """Applies `body` for the feature map, `neck` for the embedding, and then `classifier`."""

    body: nn.Module
    neck: nn.Module

    def outputs(self, images: Tensor) -> Outputs:
        feature_map = self.body(self.preprocess(images))
        embedding = self.neck(feature_map)
        return Outputs(feature_map, embedding, self.classifier(embedding))
