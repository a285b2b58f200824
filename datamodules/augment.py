"""Batched augmentation on the batch's own device, with a separate random draw for each image."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

UnitInterval = Annotated[float, Field(ge=0, le=1)]
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
MAX_CROP_ASPECT_RATIO = 4 / 3


@dataclass(frozen=True)
class Augmentation:
    """Random image transforms. The defaults disable all of them.

    Args:
        flip: Whether to flip each image horizontally with probability 0.5.
        flip_vertical: Whether to flip each image vertically with probability 0.5.
        shift: Maximum translation, as a fraction of the side. Edge pixels are replicated.
        crop: Minimum area of a random resized crop, as a fraction of the image.
        hue: Maximum rotation of the colors around the gray axis, as a fraction of 360 degrees.
        saturation: Maximum relative change in saturation.
        brightness: Maximum relative change in brightness.
        erase: Probability that a random rectangle is filled with a random color.
    """

    flip: bool = False
    flip_vertical: bool = False
    shift: UnitInterval = 0.0
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    saturation: UnitInterval = 0.0
    brightness: UnitInterval = 0.0
    erase: UnitInterval = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        """Return augmented `images` (uint8 `[N, H, W, C]`), without modifying the input."""
        if self.flip or self.flip_vertical or self.shift:
            images = self._flip_and_shift(images)
        if self.crop < 1:
            images = self._crop_and_resize(images)
        if self.hue or self.saturation or self.brightness:
            images = self._jitter_colors(images)
        if self.erase:
            images = self._erase_rectangles(images)
        return images

    def _flip_and_shift(self, images: Tensor) -> Tensor:
        image_count, height, width, _ = images.shape
        device = images.device
        if self.flip_vertical or self.shift:
            images = _gather_rows(
                images, self._sample_source_indices(image_count, height, self.flip_vertical, device)
            )
        if self.flip or self.shift:
            images = _gather_columns(
                images, self._sample_source_indices(image_count, width, self.flip, device)
            )
        return images

    def _sample_source_indices(
        self, image_count: int, side: int, flip: bool, device: torch.device
    ) -> Tensor:
        """Return the source index of each output pixel along one axis, `[image_count, side]`."""
        max_offset = round(self.shift * side)
        offsets = torch.randint(-max_offset, max_offset + 1, (image_count, 1), device=device)
        indices = (torch.arange(side, device=device) + offsets).clamp(0, side - 1)
        if flip:
            is_flipped = torch.rand(image_count, 1, device=device) < 0.5
            indices = torch.where(is_flipped, side - 1 - indices, indices)
        return indices

    def _crop_and_resize(self, images: Tensor) -> Tensor:
        """Interpolate bilinearly one axis at a time: twice as fast as `grid_sample` on a CPU."""
        image_count, height, width, _ = images.shape
        area, aspect, top, left = torch.rand(4, image_count, 1, device=images.device)
        scale = (self.crop + (1 - self.crop) * area).sqrt()
        aspect_scale = MAX_CROP_ASPECT_RATIO ** (aspect - 0.5)
        lower_indices, upper_indices, weights = _compute_interpolation(
            width, left, (scale * aspect_scale).clamp(max=1)
        )
        weights = (
            weights[:, None]
            .repeat_interleave(images.shape[3], dim=2)
            .view(image_count, 1, width, -1)
        )
        images = _interpolate(
            _gather_columns(images, lower_indices), _gather_columns(images, upper_indices), weights
        )
        lower_indices, upper_indices, weights = _compute_interpolation(
            height, top, (scale / aspect_scale).clamp(max=1)
        )
        return _interpolate(
            _gather_rows(images, lower_indices),
            _gather_rows(images, upper_indices),
            weights[:, :, None, None],
        )

    def _jitter_colors(self, images: Tensor) -> Tensor:
        """Apply hue, saturation and brightness as one matrix per image: all are linear in RGB."""
        image_count, height, width, channels = images.shape
        hue_shift, saturation, brightness = (
            torch.rand(3, image_count, 1, 1, device=images.device) * 2 - 1
        )
        matrix = 1 + self.brightness * brightness
        if channels == 3:
            matrix = matrix * build_color_matrix(
                self.hue * hue_shift, 1 + self.saturation * saturation
            )
        # Several pixels per row: a matmul with only 3 columns is four times slower on a CPU.
        pixels_per_row = math.gcd(height * width, 4)
        block_matrix = torch.kron(
            torch.eye(pixels_per_row, device=images.device)[None], matrix.mT.contiguous()
        )
        values: Tensor = (
            images.reshape(image_count, -1, pixels_per_row * channels).float() @ block_matrix
        )
        return values.round_().clamp_(0, 255).short().byte().view(images.shape)

    def _erase_rectangles(self, images: Tensor) -> Tensor:
        image_count, height, width, channels = images.shape
        device = images.device
        area, aspect, top, left, erase_draw = torch.rand(5, image_count, 1, device=device)
        scale = (0.02 + 0.23 * area).sqrt()
        aspect_scale = ((aspect - 0.5) * math.log(3)).exp()
        row_mask = _create_span_mask(height, top, scale * aspect_scale) & (erase_draw < self.erase)
        column_mask = _create_span_mask(width, left, scale / aspect_scale)
        fill_color = torch.randint(
            256, (image_count, 1, 1, channels), device=device, dtype=images.dtype
        )
        return torch.where(
            row_mask[:, :, None, None] & column_mask[:, None, :, None], fill_color, images
        )


def _create_span_mask(side: int, position: Tensor, length: Tensor) -> Tensor:
    """Return a `[N, side]` mask of one span per image.

    `length` is a fraction of `side`, and `position` a fraction of the remainder. Both are `[N, 1]`.
    """
    centers = (torch.arange(side, device=position.device) + 0.5) / side
    start = position * (1 - length)
    return (centers >= start) & (centers < start + length)


def _compute_interpolation(
    side: int, position: Tensor, length: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute how to resize the span of `_create_span_mask` to `side` pixels.

    Returns:
        The lower and upper source index of each output pixel, and the weight of the upper one in
        units of 1/128. All are `[N, side]`.
    """
    centers = torch.arange(side, device=position.device) + 0.5
    points = (position * (1 - length) * side + centers * length - 0.5).clamp(0, side - 1)
    lower_indices = points.long()
    return (
        lower_indices,
        (lower_indices + 1).clamp(max=side - 1),
        (128 * points.frac()).round().short(),
    )


def _interpolate(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """Interpolate by `weights / 128` in 16-bit fixed point: half the memory traffic of float32."""
    start = first.short()
    return (
        second.short().sub_(start).mul_(weights).add_(64).bitwise_right_shift_(7).add_(start).byte()
    )


def _gather_rows(images: Tensor, row_indices: Tensor) -> Tensor:
    """Return `images` with row `i` of image `n` taken from row `row_indices[n, i]`."""
    image_count, height, *_ = images.shape
    index = row_indices + torch.arange(image_count, device=images.device)[:, None] * height
    return (
        images.reshape(image_count * height, -1).index_select(0, index.flatten()).view(images.shape)
    )


def _gather_columns(images: Tensor, column_indices: Tensor) -> Tensor:
    """Return `images` with column `i` of image `n` taken from column `column_indices[n, i]`."""
    image_count, height, _, channels = images.shape
    flat_indices = column_indices[:, :, None] * channels + torch.arange(
        channels, device=images.device
    )
    # One index row per image, shared by all its pixel rows, keeps the gather in cache.
    index = flat_indices.view(image_count, 1, -1).expand(-1, height, -1)
    return images.reshape(image_count, height, -1).gather(2, index).view(images.shape)


def build_color_matrix(hue_shift: Tensor, saturation: Tensor) -> Tensor:
    """Build the matrices that rotate the hue of RGB column vectors, then scale their saturation.

    Args:
        hue_shift: Rotation as a fraction of 360 degrees, `[N, 1, 1]`.
        saturation: Scale factor, `[N, 1, 1]`. 0 gives gray, and 1 changes nothing.

    Returns:
        `[N, 3, 3]`.
    """
    identity = torch.eye(3, device=hue_shift.device)
    cross = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    angle = 2 * math.pi * hue_shift
    rotation = angle.cos() * identity + angle.sin() * cross + (1 - angle.cos()) / 3
    gray = sum(weight * rotation[:, channel, None] for channel, weight in enumerate(LUMA_WEIGHTS))
    return saturation * rotation + (1 - saturation) * gray
