"""The fitted ELM-LRF with stacked layers, and the features that it computes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from heads.elm_lrf.fitted import MAX_CPU_RESPONSES, MAX_GPU_RESPONSES, pool_with_weights
from heads.fitted import Linear, split_into_blocks

# Limits the amplification of flat patches. Whitened patches have a mean squared length of 1.
SQUARED_LENGTH_FLOOR = 1e-3
MAX_FEATURE_VALUES = 2**24


class FieldLayer(NamedTuple):
    """Whitens each patch, applies rectified filters, and pools by the root of the mean square.

    Args:
        whitening: `[component_count, channels, field_size, field_size]`.
        offsets: Added to the whitened patch to center it, `[component_count]`.
        contrast_exponent: Scalar. The patch's length is raised to this power, so 0 normalizes it.
        filters: Unit vectors, `[component_count, filter_count]`.
        row_weights: The pooling weights along the height, `[pooled_height, response_height]`.
        column_weights: Those along the width, `[pooled_width, response_width]`.
        projection: Reduces the pooled responses, `[filter_count, output_channels]`. None in the
            last layer.
    """

    whitening: Tensor
    offsets: Tensor
    contrast_exponent: Tensor
    filters: Tensor
    row_weights: Tensor
    column_weights: Tensor
    projection: Tensor | None = None

    def transform_maps(self, maps: Tensor) -> Tensor:
        """Apply the layer, with zero padding.

        Args:
            maps: `[image_count, height, width, channels]`.

        Returns:
            `[image_count, pooled_height, pooled_width, output_channels]`.
        """
        budget = (MAX_CPU_RESPONSES if maps.is_cpu else MAX_GPU_RESPONSES) // max(
            self.filters.shape
        )
        blocks = split_into_blocks(maps, budget // (maps.shape[1] * maps.shape[2]))
        return torch.cat([self._transform_block(block) for block in blocks])

    def _transform_block(self, maps: Tensor) -> Tensor:
        planes, padding = maps.to(self.offsets).permute(0, 3, 1, 2), self.whitening.shape[2] // 2
        patches = conv2d(planes, self.whitening, self.offsets, padding=padding).permute(0, 2, 3, 1)
        squared_lengths = patches.square().sum(dim=3, keepdim=True) + SQUARED_LENGTH_FLOOR
        patches = patches * squared_lengths ** ((self.contrast_exponent - 1) / 2)
        squares = (patches @ self.filters).relu_().square_()
        pooled = pool_with_weights(squares, self.row_weights, self.column_weights).sqrt_()
        pooled = pooled.view(-1, len(self.row_weights), len(self.column_weights), pooled.shape[2])
        return pooled if self.projection is None else pooled @ self.projection


def apply_layers(layers: Sequence[FieldLayer], maps: Tensor) -> Tensor:
    """Return the output of `layers` for `maps`. Both are `[image_count, height, width, depth]`."""
    for layer in layers:
        maps = layer.transform_maps(maps)
    return maps


class StackedFields(Linear, kind="stacked_fields"):
    """A linear output layer on the output of several `FieldLayer`s, for channels-last images.

    Args:
        geometry: The image's height, width and channel count, then the number of views, `[4]`.
            With 2 views, the features are averaged with those of the horizontal flip.
        mean: Scalar that is subtracted from the input.
        weight: Output weights, `[window_count * filter_count, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
        **tensors: The fields of each layer, as `FIELD_INDEX`, such as `filters_0`.
    """

    geometry: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        *self.image_shape, self.view_count = self.geometry.tolist()
        self._layer_count = sum(name.startswith("filters_") for name in tensors)

    def append_layer(self, layer: FieldLayer) -> None:
        """Register the tensors of `layer`, which becomes the last."""
        for name, tensor in layer._asdict().items():
            if tensor is not None:
                self.register_buffer(f"{name}_{self._layer_count}", tensor.contiguous())
        self._layer_count += 1

    def get_layers(self) -> list[FieldLayer]:
        """Return the layers, from the input on."""
        return [
            FieldLayer._make(getattr(self, f"{name}_{index}", None) for name in FieldLayer._fields)
            for index in range(self._layer_count)
        ]

    def list_views(self, features: Tensor) -> list[Tensor]:
        """Return each view of flattened images, centered, `[image_count, height, width, depth]`."""
        images = (features.to(self.mean) - self.mean).unflatten(1, self.image_shape)
        return [images, images.flip(2)] if self.view_count == 2 else [images]

    def scores(self, features: Tensor) -> Tensor:
        """Apply the layers and the output layer to each view, and average the results.

        Args:
            features: `[image_count, height * width * channels]`.

        Returns:
            Scores before temperature scaling, `[image_count, class_count]`.
        """
        layers, scores = self.get_layers(), []
        row_count = MAX_FEATURE_VALUES // max(len(self.weight), 32 * features.shape[1])
        for block in split_into_blocks(features, row_count):
            views = [apply_layers(layers, view).flatten(1) for view in self.list_views(block)]
            scores.append(torch.stack([view @ self.weight for view in views]).mean(dim=0))
        return torch.cat(scores) + self.bias
