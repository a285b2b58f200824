"""ImageNet networks from timm and torchvision, with a new classifier."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from models.base import Network, NetworkError, Outputs
from models.layers import replace_strided_pointwise_convs
from models.winograd import replace_with_winograd_convs

Freeze = int | Literal["none", "all"]
CENTER_WEIGHT_STD = 0.3  # a Gaussian's standard deviation, as a fraction of the side
# Backbones that are split into convolutional stages support every input of at least this size.
MIN_SAFE_INPUT_SIZE = 64


class Pretrained(Network):
    """A backbone in stages, of which the last returns the embedding, and a linear classifier.

    Args:
        classes: The number of classes.
        channels: Unused: grayscale images are broadcast to RGB.
        image_size: Unused: images of any size are resized to `input_size`.
        name: A timm model name, or "googlenet".
        input_size: The backbone's input side in pixels.
        freeze: The number of leading stages that are not trained, "none" or "all".
        pooled_stages: With 2, the embedding also contains the channel means of the stage before the
            feature map, whose texture features transfer better to images unlike ImageNet's.
        centred: Whether pooling weights the image center, where subjects usually are, more heavily.
            It has no effect on VGG, whose dense layers are position-dependent.
        pretrained: Whether to load the published weights.
        weights: The path of a weights file, which takes precedence over `pretrained`.

    Raises:
        NetworkError: If a parameter is invalid, or the weights cannot be loaded.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        classes: int,
        channels: int,
        image_size: int,
        name: str,
        input_size: int,
        freeze: Freeze = "none",
        pooled_stages: int = 1,
        centred: bool = False,
        pretrained: bool = False,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        from models import backbones  # timm takes seconds to import.

        backbone = backbones.load_backbone(name, input_size, pretrained, weights)
        self.backbone, self.input_size = backbone.model, input_size
        self._stages = backbone.stages  # Views of `backbone`, which holds the weights.
        stage_count = len(self._stages)
        self.frozen_stage_count = (
            {"none": 0, "all": stage_count}[freeze] if isinstance(freeze, str) else freeze
        )
        if self.frozen_stage_count > stage_count:
            raise NetworkError(
                f"model.freeze must be at most {stage_count}, the number of stages of {name}; "
                f"got {freeze}."
            )
        for stage in self._stages[: self.frozen_stage_count]:
            stage.requires_grad_(False)
        self._pooled_stage_index = (
            stage_count - 2 if pooled_stages == 2 and stage_count > 2 else None
        )
        self.centred = (
            centred and stage_count > 2 and not isinstance(self._stages[-1], backbones.DenseStage)
        )
        self.classifier = nn.Linear(
            backbone.embedding_width + self._compute_pooled_width(), classes
        )
        # With zero weights, the first step backpropagates no noise into the pretrained features.
        nn.init.zeros_(self.classifier.weight)
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean))
        self.register_buffer("deviation", 255 * torch.tensor(backbone.std))
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.ndim == 4:  # `Module.to` would fail on the weights of a Conv3d.
                tensor.data = tensor.data.to(memory_format=torch.channels_last)
        is_convolutional = stage_count > 2
        if input_size != backbones.get_published_input_size(name) and not (
            is_convolutional and input_size >= MIN_SAFE_INPUT_SIZE
        ):
            try:
                self._run_blank_image()
            except Exception:  # timm's shape checks raise several exception types.
                raise backbones.create_input_size_error(name, input_size) from None
        replace_with_winograd_convs(self.backbone)
        replace_strided_pointwise_convs(self.backbone)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. Frozen stages stay in eval mode, to fix their statistics."""
        super().train(mode)
        for stage in self._stages[: self.frozen_stage_count]:
            stage.eval()
        return self

    def preprocess(self, images: Tensor) -> Tensor:
        normalized = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        size = (self.input_size, self.input_size)
        return (
            normalized
            if normalized.shape[2:] == size
            else interpolate(normalized, size, mode="bilinear")
        )

    def outputs(self, images: Tensor) -> Outputs:
        last_index = len(self._stages) - 1
        feature_map, means = self._forward_stages(self.preprocess(images), 0, last_index)
        embedding = torch.cat(
            [self._forward_stages(feature_map, last_index, last_index + 1)[0], *means], dim=1
        )
        return Outputs(
            self._convert_to_feature_map(feature_map), embedding, self.classifier(embedding)
        )

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        return self.backbone.parameters()

    def get_frozen_signature(self) -> list[object] | None:
        return (
            [self.input_size, self.frozen_stage_count, self.centred]
            if self.frozen_stage_count
            else None
        )

    def forward_frozen(self, images: Tensor) -> Tensor:
        """Return the input of `forward_trainable` (`[N, ...]`) for `images` (`[N, H, W, C]`)."""
        if self._is_backbone_frozen:
            return self.outputs(images).embedding
        return self._forward_stages(self.preprocess(images), 0, self._first_uncached_stage_index)[0]

    def forward_trainable(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        if activations.ndim == 4:
            activations = activations.contiguous(memory_format=torch.channels_last)
        if not self._is_backbone_frozen:
            embedding, means = self._forward_stages(
                activations, self._first_uncached_stage_index, len(self._stages)
            )
            activations = torch.cat([embedding, *means], dim=1)
        return activations, self.classifier(activations)

    @property
    def _is_backbone_frozen(self) -> bool:
        """A backbone with two stages is one module, so freezing either stage freezes both."""
        stage_count = len(self._stages)
        return self.frozen_stage_count >= (1 if stage_count == 2 else stage_count)

    @property
    def _first_uncached_stage_index(self) -> int:
        """Where `forward_trainable` starts: the first trainable stage, or an earlier pooled one."""
        return min(self.frozen_stage_count, self._pooled_stage_index or self.frozen_stage_count)

    def _forward_stages(
        self, activations: Tensor, start: int, stop: int
    ) -> tuple[Tensor, list[Tensor]]:
        """Run the stages in `range(start, stop)` on `activations`.

        Returns:
            Their output, and a list with the channel means (`[N, C]`) of the input of stage
            `_pooled_stage_index`, which is empty if that stage is not in the range.
        """
        means = []
        for index in range(start, stop):
            if index == self._pooled_stage_index:
                means.append(self._apply_center_weights(activations).mean(dim=(2, 3)))
            is_last = index == len(self._stages) - 1
            activations = self._stages[index](
                self._apply_center_weights(activations) if is_last else activations
            )
        return activations, means

    def _apply_center_weights(self, feature_map: Tensor) -> Tensor:
        if not self.centred:
            return feature_map
        side = feature_map.shape[2]
        offsets = (torch.arange(side, device=feature_map.device) + 0.5) / side - 0.5
        gaussian = (-0.5 * (offsets / CENTER_WEIGHT_STD) ** 2).exp()
        return feature_map * (gaussian[:, None] * gaussian / gaussian.mean() ** 2)

    def _compute_pooled_width(self) -> int:
        if self._pooled_stage_index is None:
            return 0
        with torch.no_grad():
            self.backbone.eval()  # This forward pass must not update the batch statistics.
            blank_image = torch.zeros(1, 3, 64, 64)
            return self._forward_stages(blank_image, 0, self._pooled_stage_index)[0].shape[1]

    def _run_blank_image(self) -> None:
        """Run one forward pass that changes neither batch statistics nor the random state."""
        self.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            self.outputs(torch.zeros(1, self.input_size, self.input_size, 3))

    def _convert_to_feature_map(self, features: Tensor | Sequence[Tensor]) -> Tensor:
        """Convert tokens, channels-last maps and multi-branch outputs to `[N, C, H, W]`."""
        prefix_token_count = getattr(self.backbone, "num_prefix_tokens", 0)
        if not isinstance(features, Tensor):
            # The last branch is the coarsest. EfficientViM's is `[N, C, L]`; those of CrossViT and
            # CoaT are `[N, L, C]` and start with a class token.
            is_channels_first = type(self.backbone).__module__.endswith(".efficientvim")
            features = features[-1].mT if is_channels_first else features[-1][:, 1:]
            prefix_token_count = 0
        if features.ndim == 2:
            return features[:, :, None, None]
        if features.ndim == 3:
            patches = features[:, prefix_token_count:].mT
            side = round(patches.shape[2] ** 0.5)
            row_count = side if side**2 == patches.shape[2] else 1
            return patches.reshape(*patches.shape[:2], row_count, patches.shape[2] // row_count)
        is_channels_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if is_channels_last else features
