"""Short vectors whose cosine is high for an image and its edited copy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, normalize

from datamodules.decoding.decoder import Pixels
from datamodules.samples import Indices
from datamodules.splitting.near_duplicates.planes import (
    ORIENTATION_COUNT,
    blur_planes,
    get_chroma,
    get_luma,
    orient_planes,
)

DESCRIPTOR_LENGTH = 64
GRID_SIDE = 6
BLOCK_ROWS = 128
# The number of simulated edits, and the standard deviation of each entry of their affine matrices.
SIMULATED_EDIT_COUNT, SIMULATED_EDIT_SCALE = 384, 0.07
SHRINKAGE = 0.05


def compute_descriptors(thumbnails: Pixels, rows: Indices) -> Tensor:
    """Describe `thumbnails[rows]` in each orientation.

    Returns:
        Unit vectors in float16, `[row_count, ORIENTATION_COUNT, DESCRIPTOR_LENGTH]`.
    """
    sample_rows = rows[np.linspace(0, len(rows) - 1, SIMULATED_EDIT_COUNT).astype(int)]
    mean, projection = _fit_projection(thumbnails[sample_rows])
    descriptors = torch.empty(len(rows), ORIENTATION_COUNT, DESCRIPTOR_LENGTH, dtype=torch.float16)
    for start in range(0, len(rows), BLOCK_ROWS):
        block = thumbnails[rows[start : start + BLOCK_ROWS]]
        maps = _orient_maps(_compute_maps(get_luma(block), get_chroma(block)))
        descriptors[start : start + BLOCK_ROWS] = normalize((maps - mean) @ projection, dim=2)
    return descriptors


def _compute_maps(luma: Tensor, chroma: Tensor) -> Tensor:
    """Return coarse maps of brightness, color, edge strength and edge direction, `[N, 7, 6, 6]`.

    The margin is left out, because crops remove it and rotations fill it.
    """
    luma = blur_planes(luma[..., 4:-4, 4:-4], 1.0, 28)
    diagonal = luma[..., 1:, 1:] - luma[..., :-1, :-1]
    antidiagonal = luma[..., 1:, :-1] - luma[..., :-1, 1:]
    energy = diagonal.square() + antidiagonal.square() + 1
    # The cosine and the sine of twice the gradient's angle.
    directions = (2 * diagonal * antidiagonal, diagonal.square() - antidiagonal.square())
    maps = []
    for planes, noise_level in (
        (luma, 0.5),
        (chroma[..., 1:-1, 1:-1], 1.0),
        (energy.sqrt(), 0.1),
        (energy.log(), 0.05),
        (torch.cat(directions, dim=1) / energy, 0.02),
    ):
        cells = blur_planes(planes, 0.4 * planes.shape[-1] / GRID_SIDE, GRID_SIDE)
        cells -= cells.mean(dim=(2, 3), keepdim=True)
        variance = cells.square().mean(dim=(1, 2, 3), keepdim=True)
        maps.append(cells * (variance + noise_level**2).rsqrt())
    return torch.cat(maps, dim=1)


def _orient_maps(maps: Tensor) -> Tensor:
    """Return what `_compute_maps` gives for each orientation, flattened to `[N, 8, 252]`."""
    oriented = torch.stack([orient_planes(maps, index) for index in range(ORIENTATION_COUNT)], 1)
    oriented[:, 4:, -2] *= -1  # A transposition negates the cosine.
    oriented[:, [1, 2, 5, 6], -1] *= -1  # One reflection negates the sine.
    return oriented.flatten(2)


def _fit_projection(thumbnails: Pixels) -> tuple[Tensor, Tensor]:
    """Find the directions in which `thumbnails` differ most, relative to what edits change.

    This is linear discriminant analysis, with each image and a random warp of it as one class.

    Returns:
        The mean of the flattened maps, `[252]`, and the projection, `[252, DESCRIPTOR_LENGTH]`.
    """
    noise = torch.randn(len(thumbnails), 2, 3, generator=torch.Generator().manual_seed(0))
    warps = torch.eye(2, 3) + SIMULATED_EDIT_SCALE * noise
    planes = get_luma(thumbnails), get_chroma(thumbnails)
    warped = (
        grid_sample(part, affine_grid(warps, list(part.shape), False), "bilinear", "border", False)
        for part in planes
    )
    maps, warped_maps = (
        _orient_maps(_compute_maps(*pair)).flatten(0, 1) for pair in (planes, warped)
    )
    within, total = (maps - warped_maps).T.cov().double(), maps.T.cov().double()
    within.diagonal().add_(SHRINKAGE * within.diagonal().mean() + 1e-6)
    whitening = torch.linalg.inv(torch.linalg.cholesky(within)).T
    _, vectors = torch.linalg.eigh(whitening.T @ total @ whitening)
    return maps.mean(dim=0), (whitening @ vectors[:, -DESCRIPTOR_LENGTH:]).float()
