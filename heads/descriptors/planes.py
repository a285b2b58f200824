"""Operations that the descriptors share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def cache_per_device(build: Callable[[], NDArray[Any]]) -> Callable[[torch.device], Tensor]:
    """Decorate a function that builds a constant, so that it runs once per device.

    Args:
        build: Returns the constant as an array.

    Returns:
        A function from a device to the constant as a tensor on that device.
    """

    def build_on_device(device: torch.device) -> Tensor:
        return torch.from_numpy(build()).to(device)

    get_cached = cache(build_on_device)
    # The exporter's tensors hold no values, so they must not be cached.
    return lambda device: (
        build_on_device(device) if torch.compiler.is_exporting() else get_cached(device)
    )


def split_rgb_planes(images: Tensor) -> Tensor:
    """Split images into channel planes. A grayscale image gives three equal planes.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        A contiguous tensor, `[3, image_count, height, width]`.
    """
    return images.expand(-1, -1, -1, 3).permute(3, 0, 1, 2).contiguous()


def convert_to_gray(images: Tensor) -> Tensor:
    """Convert images to integer gray levels, exactly as Pillow does.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        int32, `[image_count, height, width]`.
    """
    red, green, blue = split_rgb_planes(images).int()
    scaled: Tensor = (19595 * red).add_(green, alpha=38470).add_(blue, alpha=7471)
    return scaled.add_(2**15).bitwise_right_shift_(16)


def compute_histogram(bins: Tensor, bin_count: int, weights: Tensor | None = None) -> Tensor:
    """Compute one histogram per image.

    Args:
        bins: Bin indices, `[image_count, ...]`.
        bin_count: Number of bins.
        weights: Weights with the shape of `bins`. None counts each element as 1.

    Returns:
        `[image_count, bin_count]`.
    """
    index = bins.flatten(1).long()
    increments = torch.ones((), device=bins.device).expand_as(index) if weights is None else weights
    return increments.new_zeros(index.shape[0], bin_count).scatter_add_(
        1, index, increments.flatten(1)
    )
