"""The fitted ELM with local receptive fields, and the features that it computes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from heads.fitted import Linear, split_into_blocks

# Maximum number of filter responses in memory. On a CPU they should fit in the cache.
MAX_CPU_RESPONSES, MAX_GPU_RESPONSES = 2**21, 2**28
# Limits the amplification of flat patches. Pixel values lie in [0, 1].
CONTRAST_FLOOR = 10 / 255**2


class Geometry(NamedTuple):
    """The input shape and the pooling settings. Flags are integers, so that one tensor stores all.

    Args:
        height: Image height.
        width: Image width.
        channels: Number of image channels.
        reach: A pooling window spans `2 * reach + 1` positions.
        stride: Step between pooling windows.
        normalize: 1 divides each patch by its contrast.
        rectify: 1 keeps only positive responses.
        mirror: 1 averages the features of an image and its horizontal flip.
    """

    height: int
    width: int
    channels: int
    reach: int
    stride: int
    normalize: int
    rectify: int
    mirror: int


def extract_patches(images: Tensor, field_size: int) -> Tensor:
    """Return a view of every patch that lies fully inside the image.

    Args:
        images: `[image_count, channels, height, width]`.
        field_size: Side length of a patch.

    Returns:
        `[image_count, rows, columns, channels, field_size, field_size]`.
    """
    return images.unfold(2, field_size, 1).unfold(3, field_size, 1).permute(0, 2, 3, 1, 4, 5)


def compute_inverse_contrast(patches: Tensor) -> Tensor:
    """Compute the factor that scales each patch to unit variance, limited by `CONTRAST_FLOOR`.

    Args:
        patches: Flattened patches, `[..., patch_size]`.

    Returns:
        `[..., 1]`.
    """
    variance = patches.square().mean(-1, keepdim=True) - patches.mean(-1, keepdim=True).square()
    return variance.clamp(min=0).add(CONTRAST_FLOOR).rsqrt()


def pool_windows(maps: Tensor, geometry: Geometry) -> Tensor:
    """Sum over square windows, with zero padding.

    Args:
        maps: `[image_count, height, width, depth]`.
        geometry: Gives the windows' `reach` and `stride`.

    Returns:
        `[image_count, window_count, depth]`.
    """
    masks = (_build_window_mask(size, geometry, maps) for size in maps.shape[1:3])
    return pool_with_weights(maps, *masks)


def pool_with_weights(maps: Tensor, row_weights: Tensor, column_weights: Tensor) -> Tensor:
    """Multiply each spatial axis by a matrix, which is several times faster than `avg_pool2d`.

    Args:
        maps: `[image_count, height, width, depth]`.
        row_weights: `[pooled_height, height]`.
        column_weights: `[pooled_width, width]`.

    Returns:
        `[image_count, pooled_height * pooled_width, depth]`.
    """
    _, _, width, depth = maps.shape
    row_sums = torch.bmm(row_weights.expand(maps.shape[0], -1, -1), maps.flatten(2)).view(
        -1, width, depth
    )
    sums = torch.bmm(column_weights.expand(row_sums.shape[0], -1, -1), row_sums)
    return sums.view(-1, len(row_weights) * len(column_weights), depth)


def _build_window_mask(size: int, geometry: Geometry, template: Tensor) -> Tensor:
    """Return `[window_count, size]`, 1 where a window covers a position. The grid is centered."""
    positions = torch.arange(size, device=template.device)
    centers = positions[(size - 1) % geometry.stride // 2 :: geometry.stride]
    return ((centers[:, None] - positions).abs() <= geometry.reach).to(template)


def compute_pooled_responses(
    images: Tensor, filters: Tensor, offsets: Tensor, geometry: Geometry
) -> Tensor:
    """Apply a valid convolution followed by square-root pooling.

    Args:
        images: `[image_count, channels, height, width]`.
        filters: `[filter_count, channels, field_size, field_size]`.
        offsets: Added to each filter's responses, `[filter_count]`.
        geometry: The normalization, rectification and pooling settings.

    Returns:
        `[image_count, window_count, filter_count]`.
    """
    # As part of the matrix product, the offsets need no extra pass over the responses.
    weights = torch.cat([filters.flatten(1), offsets[:, None]], dim=1).T
    budget = (MAX_CPU_RESPONSES if images.is_cpu else MAX_GPU_RESPONSES) // max(weights.shape)
    pooled = []
    for block in split_into_blocks(images, budget // (images.shape[2] * images.shape[3])):
        patches = extract_patches(block, filters.shape[2]).flatten(3)
        if geometry.normalize:  # The patches have fewer elements than the responses.
            patches = patches * compute_inverse_contrast(patches)
        responses = pad(patches, (0, 1), value=1) @ weights
        responses = responses.relu_() if geometry.rectify else responses.abs_()
        is_single_position = responses.shape[1] * responses.shape[2] == 1
        pooled.append(
            responses[:, 0]
            if is_single_position
            else pool_windows(responses.square_(), geometry).sqrt_()
        )
    return torch.cat(pooled)


class ReceptiveFields(Linear, kind="receptive_fields"):
    """A linear output layer on the pooled filter responses of flattened channels-last images.

    Args:
        geometry: The fields of `Geometry`, `[8]`.
        mean: Scalar that is subtracted from the input.
        input_scale: Scalar that then multiplies the input.
        filters: `[filter_count, channels, field_size, field_size]`.
        offsets: `[filter_count]`.
        feature_scale: Multiplies the pooled responses: a scalar, or `[expanded_width]`.
        weight: Output weights, `[expanded_width, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    geometry: Tensor
    input_scale: Tensor
    filters: Tensor
    offsets: Tensor
    feature_scale: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self.shape = Geometry(*self.geometry.tolist())

    def reshape_to_images(self, centered: Tensor) -> Tensor:
        """Scale flattened rows and reshape them to channels-first images.

        Args:
            centered: `[image_count, height * width * channels]`.

        Returns:
            `[image_count, channels, height, width]`.
        """
        return (centered * self.input_scale).view(-1, *self.shape[:3]).permute(0, 3, 1, 2)

    def compute_features(self, images: Tensor) -> Tensor:
        """Compute the scaled pooled responses.

        Args:
            images: `[image_count, channels, height, width]`.

        Returns:
            `[image_count, window_count * filter_count]`.
        """
        pooled = compute_pooled_responses(images, self.filters, self.offsets, self.shape)
        return pooled.flatten(1).mul_(self.feature_scale)

    def expand_features(self, centered: Tensor) -> Tensor:
        """Compute the features, averaged with those of the flipped image if `mirror` is set.

        Args:
            centered: `[image_count, height * width * channels]`.

        Returns:
            `[image_count, window_count * filter_count]`.
        """
        images = self.reshape_to_images(centered)
        if self.shape.mirror:
            return (self.compute_features(images) + self.compute_features(images.flip(3))) / 2
        return self.compute_features(images)
