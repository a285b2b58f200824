"""Color descriptors."""

import torch
from torch import Tensor

from heads.descriptors.planes import compute_histogram, split_rgb_planes


def compute_color_histogram(images: Tensor) -> Tensor:
    """Compute the fraction of pixels in each of 32 bins of red, then green, then blue.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 96]`.
    """
    level_counts = torch.cat(
        [compute_histogram(plane, 256) for plane in split_rgb_planes(images)], dim=1
    )
    return level_counts.view(-1, 96, 8).sum(dim=2) / (images.shape[1] * images.shape[2])


def compute_color_moments(images: Tensor) -> Tensor:
    """Compute the means of hue, saturation and value in `[0, 1]`, then their standard deviations.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 6]`.
    """
    planes = split_rgb_planes(images).flatten(2).float()
    red, green, blue = planes
    value = planes.amax(dim=0)
    chroma = value - planes.amin(dim=0)
    sector = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = (torch.where(red == value, green - blue, sector) / (6 * chroma).clamp(min=1)) % 1
    hsv = torch.stack([hue, chroma / value.clamp(min=1), value / 255], dim=1)
    mean = hsv.mean(dim=2, keepdim=True)
    return torch.cat([mean[..., 0], (hsv - mean).square().mean(dim=2).sqrt()], dim=1)
