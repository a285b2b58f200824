"""A vision transformer that gives features from several depths, and at two resolutions."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from models.base import Network, NetworkError, Outputs
from models.pretrained import Freeze

# The blocks whose tokens are pooled, as fractions of the depth.
POOLED_DEPTHS = (0.25, 0.5, 0.75)


class LayeredTransformer(Network):
    """A timm `VisionTransformer` with a linear classifier on its class token.

    A *pass* runs the transformer at one resolution, and gives 10 feature groups: the last class
    token, then the class token, the patch mean and the patch maximum at each of `POOLED_DEPTHS`.
    Early layers describe texture, which matters for images unlike those of pretraining.

    Args:
        classes: The number of classes.
        channels: Unused: grayscale images are broadcast to RGB.
        image_size: Unused: images of any size are resized to `input_size`.
        name: A timm model name.
        input_size: The side of the main pass in pixels, rounded to whole patches.
        coarse_scale: The side of a cheaper first pass, as a fraction of that. None leaves it out.
        freeze: The number of leading blocks that are not trained, "none" or "all".
        pretrained: Whether to load the published weights.
        weights: The path of a weights file, which takes precedence over `pretrained`.

    Raises:
        NetworkError: If a parameter is invalid, or the weights cannot be loaded.
    """

    has_layers = True
    mean: Tensor
    deviation: Tensor
    coarse_resampling: Tensor

    def __init__(
        self,
        classes: int,
        channels: int,
        image_size: int,
        name: str,
        input_size: int,
        coarse_scale: float | None = None,
        freeze: Freeze = "all",
        pretrained: bool = False,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        from models import backbones  # timm takes seconds to import.

        patch_size = backbones.get_patch_size(name)
        side = max(2, round(input_size / patch_size))
        backbone = backbones.load_backbone(name, side * patch_size, pretrained, weights)
        model: Any = backbone.model
        self.backbone: Any = model
        sides = [max(1, round(side * coarse_scale)), side] if coarse_scale else [side]
        self._pass_sizes = [patch_size * pass_side for pass_side in sides]
        depth = len(model.blocks)
        self._pooled_indices = [min(depth - 1, round(depth * part)) for part in POOLED_DEPTHS]
        frozen_count = {"none": 0, "all": depth}[freeze] if isinstance(freeze, str) else freeze
        if frozen_count > depth:
            raise NetworkError(
                f"model.freeze must be at most {depth}, the number of blocks of {name}; "
                f"got {freeze}."
            )
        self._is_frozen = frozen_count == depth
        model.requires_grad_(not frozen_count)
        model.blocks[frozen_count:].requires_grad_(True)
        model.norm.requires_grad_(not self._is_frozen)
        self.classifier = nn.Linear(backbone.embedding_width, classes)
        nn.init.zeros_(self.classifier.weight)
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean))
        self.register_buffer("deviation", 255 * torch.tensor(backbone.std))
        # Resampling the position embedding is linear, so this matrix does it, also in ONNX.
        basis = torch.eye(side**2).view(1, -1, side, side)
        resampled = interpolate(basis, (sides[0],) * 2, mode="bicubic", antialias=True)
        self.register_buffer("coarse_resampling", resampled[0].flatten(1).T.contiguous())

    def preprocess(self, images: Tensor) -> Tensor:
        normalized = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        return _resize_planes(normalized, self._pass_sizes[-1])

    def outputs(self, images: Tensor) -> Outputs:
        groups, patches = self._run_pass(self.preprocess(images), len(self._pass_sizes) - 1)
        side = self._pass_sizes[-1] // self.backbone.patch_embed.patch_size[0]
        feature_map = patches.mT.unflatten(2, (side, side))
        return Outputs(feature_map, groups[:, 0], self.classifier(groups[:, 0]))

    def compute_layers(
        self, images: Tensor, select_rows: Callable[[Tensor], Tensor | None] | None = None
    ) -> Tensor:
        inputs = self.preprocess(images)
        first = self._run_pass(_resize_planes(inputs, self._pass_sizes[0]), 0)[0]
        if len(self._pass_sizes) == 1:
            return first[:, None]
        if select_rows is None or (rows := select_rows(first.flatten(1))) is None:
            return torch.stack([first, self._run_pass(inputs, 1)[0]], dim=1)
        second = torch.zeros_like(first)
        if rows.any():
            second[rows] = self._run_pass(inputs[rows], 1)[0]
        return torch.stack([first, second], dim=1)

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        parameters: Iterable[nn.Parameter] = self.backbone.parameters()
        return parameters

    def get_frozen_signature(self) -> list[object] | None:
        return [self._pass_sizes, self._pooled_indices] if self._is_frozen else None

    def forward_frozen(self, images: Tensor) -> Tensor:
        return self.compute_layers(images)

    def forward_trainable(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        return activations[:, -1, 0], self.classifier(activations[:, -1, 0])

    def _run_pass(self, inputs: Tensor, pass_index: int) -> tuple[Tensor, Tensor]:
        """Return the feature groups, `[N, 10, width]`, and the last block's input patches."""
        model, positions = self.backbone, self.backbone.pos_embed[0]
        prefix_count = model.num_prefix_tokens
        embedded_prefix_count = 0 if model.no_embed_class else prefix_count
        prefix_positions, positions = positions.tensor_split([embedded_prefix_count])
        if pass_index < len(self._pass_sizes) - 1:
            positions = self.coarse_resampling @ positions
        prefix = torch.cat([t for t in (model.cls_token, model.reg_token) if t is not None], dim=1)
        prefix = prefix + prefix_positions if embedded_prefix_count else prefix
        patches = model.patch_embed.proj(inputs).flatten(2).mT + positions
        tokens = model.norm_pre(
            torch.cat([prefix.expand(patches.shape[0], -1, -1), patches], dim=1)
        )
        groups: list[Tensor] = []
        for index, block in enumerate(model.blocks[:-1], start=1):
            tokens = block(tokens)
            for _ in range(self._pooled_indices.count(index)):
                normalized = model.norm(tokens)
                patches = normalized[:, prefix_count:]
                groups += [normalized[:, 0], patches.mean(dim=1), patches.amax(dim=1)]
        class_token = model.norm(_update_class_token(model.blocks[-1], tokens))
        return torch.stack([class_token, *groups], dim=1), tokens[:, prefix_count:]


def _resize_planes(planes: Tensor, size: int) -> Tensor:
    return (
        planes if planes.shape[2:] == (size, size) else interpolate(planes, size, mode="bilinear")
    )


def _update_class_token(block: Any, tokens: Tensor) -> Tensor:
    """Return `block(tokens)[:, 0]` at a quarter of the cost: no other token is read afterwards."""
    attention = block.attn
    projected = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
    query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)
    query, key = attention.q_norm(query[:, :, :1]), attention.k_norm(key)
    mixed = scaled_dot_product_attention(query, key, value).flatten(1)
    token = tokens[:, 0] + block.ls1(attention.proj(attention.norm(mixed)))
    updated: Tensor = token + block.ls2(block.mlp(block.norm2(token)))
    return updated
