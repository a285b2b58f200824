"""Histograms of oriented gradients."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from heads.descriptors.planes import cache_per_device, compute_histogram, convert_to_gray

ORIENTATION_COUNT = 9
DIFFERENCE_COUNT = 511  # Differences of gray levels run from -255 to 255.


def compute_hog(images: Tensor) -> Tensor:
    """Compute HOG (Dalal and Triggs, 2005): 5 x 5 cells in 4 x 4 blocks of 2 x 2, with L2-Hys.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 576]`.
    """
    blocks = _group_into_blocks(_compute_cell_histograms(images, 5)).flatten(3) / (
        images.shape[1] // 5 * (images.shape[2] // 5)
    )
    clipped = (blocks * (blocks.square().sum(3, keepdim=True) + 1e-10).rsqrt()).clamp(max=0.2)
    return (clipped * (clipped.square().sum(3, keepdim=True) + 1e-10).rsqrt()).flatten(1)


def compute_drhog(images: Tensor) -> Tensor:
    """Compute one histogram for each of 3 x 3 half-overlapping blocks.

    Each histogram is divided by its L1 norm plus 0.01.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 81]`.
    """
    blocks = _group_into_blocks(_compute_cell_histograms(images, 4)).sum(dim=(3, 4))
    return (blocks / (blocks.sum(dim=3, keepdim=True) + 0.01)).flatten(1)


def compute_mirrored_drhog(images: Tensor) -> Tensor:
    """Average DRHOG over each image and its horizontal flip, which makes it flip-invariant.

    Args:
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        `[image_count, 81]`.
    """
    return (compute_drhog(images) + compute_drhog(images.flip(2))) / 2


def _group_into_blocks(cells: Tensor) -> Tensor:
    """Return all 2 x 2 neighborhoods of cells, `[image_count, rows, columns, 2, 2, 9]`."""
    return cells.unfold(1, 2, 1).unfold(2, 2, 1).permute(0, 1, 2, 4, 5, 3)


def _compute_cell_histograms(images: Tensor, grid_size: int) -> Tensor:
    """Sum gradient magnitudes by cell and orientation: `[image_count, grid_size, grid_size, 9]`."""
    gray, device = convert_to_gray(images), images.device
    cell_height, cell_width = gray.shape[1] // grid_size, gray.shape[2] // grid_size
    height, width = grid_size * cell_height, grid_size * cell_width
    gradient_y = pad(gray[:, 2:] - gray[:, :-2], (0, 0, 1, 1))[:, :height, :width]
    gradient_x = pad(gray[:, :, 2:] - gray[:, :, :-2], (1, 1))[:, :height, :width]
    table_indices = (gradient_x + (255 * DIFFERENCE_COUNT + 255)).add_(
        gradient_y, alpha=DIFFERENCE_COUNT
    )
    orientation_bins = (
        _get_orientation_table(device)
        .index_select(0, table_indices.flatten())
        .view(table_indices.shape)
    )
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
    cell_indices = rows[:, None] // cell_height * grid_size + columns // cell_width
    magnitude = (gradient_y * gradient_y).addcmul_(gradient_x, gradient_x).float().sqrt_()
    sums = compute_histogram(
        orientation_bins + cell_indices * ORIENTATION_COUNT,
        grid_size * grid_size * ORIENTATION_COUNT,
        magnitude,
    )
    return sums.view(-1, grid_size, grid_size, ORIENTATION_COUNT)


@cache_per_device
def _get_orientation_table() -> NDArray[np.uint8]:
    """Return the bin of every possible gradient. A lookup is exact and faster than `arctan2`."""
    differences = np.arange(-255, 256)
    degrees: NDArray[np.float64] = np.degrees(np.arctan2(differences[:, None], differences)) % 180
    return (degrees // (180 / ORIENTATION_COUNT)).ravel().astype(np.uint8)
