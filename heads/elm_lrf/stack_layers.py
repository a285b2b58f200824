"""Drawing the layers of a stacked ELM-LRF from unlabeled images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from heads.elm_lrf.filters import WHITENING_FLOOR, draw_directions, sample_patches
from heads.elm_lrf.stack import FieldLayer
from heads.numerics.scaling import compute_principal_axes

LATER_FIELD_SIZE = 3
# The number of values that `decode_settings` reads.
SETTING_COUNT = 7
# Smaller pooling weights become zero, because subnormal numbers slow a CPU down.
MIN_POOLING_WEIGHT = 1e-4


class LayerSettings(NamedTuple):
    """What a search selects for a layer.

    Args:
        whitening_exponent: Each principal component is divided by this power of its variance.
        contrast_exponent: As in `FieldLayer`.
        pooling_width: The Gaussian's standard deviation, as a fraction of the step between windows.
        mean_fraction: The fraction of each channel's mean that a patch keeps.
    """

    whitening_exponent: float
    contrast_exponent: float
    pooling_width: float
    mean_fraction: float = 1.0


def decode_settings(position: Sequence[float]) -> tuple[LayerSettings, LayerSettings]:
    """Return the settings of the first layer and of all later ones.

    Args:
        position: `SETTING_COUNT` values from -3 to 3. Zeros give the defaults.
    """
    first, later = position[:4], position[4:]
    return (
        LayerSettings(
            0.5 + first[0] / 12,
            0.25 + first[1] / 8,
            2 ** (first[2] / 3 - 1),
            math.exp(first[3] - 3),
        ),
        LayerSettings(0.25 + later[0] / 12, later[1] / 4, 2 ** (later[2] / 3 - 1)),
    )


@dataclass(frozen=True)
class StackPlan:
    """The sizes of a stack.

    Args:
        filter_counts: Of each layer.
        field_size: Side length of the first layer's patches.
        stride: Step between the pooling windows of every layer but the last.
        grid_size: The last layer has at most this many windows along each axis.
        channel_count: A layer passes on at most this many principal components of its responses.
        component_count: A patch keeps at most this many principal components.
        patch_count: Minimum size of the sample that gives those components and the filters.
    """

    filter_counts: Sequence[int]
    field_size: int
    stride: int
    grid_size: int
    channel_count: int = 64
    component_count: int = 256
    patch_count: int = 30_000

    def create_proxy(self) -> "StackPlan":
        """Return a narrow plan, which is cheap enough for a search to score many times."""
        return replace(
            self,
            filter_counts=[min(count, 96) for count in self.filter_counts],
            channel_count=32,
            component_count=96,
            patch_count=4000,
        )

    def draw_layers(
        self, images: Tensor, position: Sequence[float], generator: torch.Generator
    ) -> list[FieldLayer]:
        """Draw each layer's filters from the output of the layers before it.

        Args:
            images: Centered, `[image_count, height, width, channels]`.
            position: As for `decode_settings`.
            generator: Source of all random numbers.
        """
        (first, later), layers, maps = decode_settings(position), [], images
        for index, filter_count in enumerate(self.filter_counts):
            is_last = index == len(self.filter_counts) - 1
            field_size = min(LATER_FIELD_SIZE if index else self.field_size, *maps.shape[1:3])
            settings = later if index else first
            layer = self._draw_layer(maps, field_size, filter_count, settings, is_last, generator)
            if not is_last:
                responses = layer.transform_maps(maps)
                rows = responses.flatten(0, 2)
                projection = _find_leading_axes(rows - rows.mean(dim=0), self.channel_count)[1]
                layer, maps = layer._replace(projection=projection), responses @ projection
            layers.append(layer)
        return layers

    def _draw_layer(
        self,
        maps: Tensor,
        field_size: int,
        filter_count: int,
        settings: LayerSettings,
        is_last: bool,
        generator: torch.Generator,
    ) -> FieldLayer:
        patch_count = max(self.patch_count, 4 * filter_count)  # So that few filters are equal.
        patches = sample_patches(maps.permute(0, 3, 1, 2), field_size, patch_count, generator)
        centered = patches - (mean := patches.mean(dim=0))

        def attenuate_channel_means(rows: Tensor) -> Tensor:
            planes = rows.reshape(len(rows), -1, field_size**2)
            removed = (1 - settings.mean_fraction) * planes.mean(dim=2, keepdim=True)
            return (planes - removed).flatten(1)

        variances, axes = _find_leading_axes(
            attenuate_channel_means(centered), self.component_count
        )
        factors = (variances + WHITENING_FLOOR * variances.mean()) ** -settings.whitening_exponent
        factors /= (variances * factors.square()).sum().sqrt()
        whitening = attenuate_channel_means((axes * factors).T)
        row_weights, column_weights = (
            _build_pooling_weights(
                size + 1 - field_size % 2,
                min(size, self.grid_size) if is_last else -(-size // self.stride),
                settings.pooling_width,
            ).to(maps)
            for size in maps.shape[1:3]
        )
        return FieldLayer(
            whitening.unflatten(1, (-1, field_size, field_size)),
            -whitening @ mean,
            mean.new_tensor(settings.contrast_exponent),
            draw_directions(centered @ whitening.T, filter_count, generator).T.contiguous(),
            row_weights,
            column_weights,
        )


def _find_leading_axes(centered: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the largest variances and their axes. Constant rows get one arbitrary axis."""
    variances, axes = compute_principal_axes(centered)
    if not len(variances):
        return centered.new_ones(1), centered.new_ones(centered.shape[1], 1)
    return variances[:max_count], axes[:, :max_count]


def _build_pooling_weights(size: int, window_count: int, width: float) -> Tensor:
    """Return evenly spaced Gaussian windows that each sum to 1, `[window_count, size]`."""
    step = size / window_count
    distances = (torch.arange(window_count)[:, None] + 0.5) * step - torch.arange(size) - 0.5
    weights = (-0.5 * (distances / (width * step)).square()).softmax(dim=1)
    return weights.where(weights > MIN_POOLING_WEIGHT / step, 0)
