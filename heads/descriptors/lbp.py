"""Uniform local binary patterns (Ojala, Pietikainen and Maenpaa, 2002)."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from heads.descriptors.planes import cache_per_device, compute_histogram, convert_to_gray

# Counterclockwise from the right, as (row offset, column offset).
NEIGHBOR_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
# At a diagonal point of the unit circle, the bilinear weight of the two sides over the corner's.
SIDE_WEIGHT = math.sqrt(2) - 1


def compute_lbp(images: Tensor) -> Tensor:
    """Compute the frequencies of the 59 patterns of 8 neighbors at radius 1.

    Differences are interpolated instead of gray levels, so ties in flat areas are exact.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 59]`, in scikit-image's `nri_uniform` order.
    """
    center = convert_to_gray(images).float()
    _, height, width = center.shape
    padded = pad(center, (1, 1, 1, 1))
    differences = [
        padded[:, 1 + y :, 1 + x :][:, :height, :width] - center for y, x in NEIGHBOR_OFFSETS
    ]
    code = torch.zeros_like(center)
    for bit in (1, 3, 5, 7, 0, 2, 4, 6):  # Diagonals first: they read their sides' differences.
        if bit % 2:
            differences[bit].add_(
                differences[bit - 1] + differences[(bit + 1) % 8], alpha=SIDE_WEIGHT
            )
        code.add_(differences[bit].ge_(0), alpha=2**bit)
    return compute_histogram(code, 256) @ _get_pattern_bins(images.device) / (height * width)


@cache_per_device
def _get_pattern_bins() -> NDArray[np.float32]:
    """Return each code's one-hot bin, `[256, 59]`. Non-uniform patterns share the last bin."""
    bins = [0] + [58] * 254 + [57]  # A uniform pattern is one circular run of ones.
    for run_length in range(1, 8):
        for rotation in range(8):
            run = (2**run_length - 1) << (-rotation % 8)
            bins[(run | run >> 8) & 255] = 1 + 8 * (run_length - 1) + rotation
    return np.eye(59, dtype=np.float32)[bins]
