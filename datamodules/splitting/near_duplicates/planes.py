"""Operations on batches of square image planes, `[..., side, side]`."""

from functools import cache

import torch
from torch import Tensor

from datamodules.decoding.decoder import Pixels
from datamodules.decoding.thumbnail import CHROMA_SIZE, LUMA_SIZE

# The symmetries of a square. Bit 0 of an index mirrors, bit 1 flips, and bit 2 then transposes.
ORIENTATION_COUNT = 8


def get_luma(thumbnails: Pixels) -> Tensor:
    """Return the luma planes of `thumbnails` as floats, `[N, 1, LUMA_SIZE, LUMA_SIZE]`."""
    values = torch.from_numpy(thumbnails[:, : LUMA_SIZE**2].astype("float32"))
    return values.view(-1, 1, LUMA_SIZE, LUMA_SIZE)


def get_chroma(thumbnails: Pixels) -> Tensor:
    """Return the chroma planes of `thumbnails` as floats, `[N, 2, CHROMA_SIZE, CHROMA_SIZE]`."""
    values = torch.from_numpy(thumbnails[:, LUMA_SIZE**2 :].astype("float32"))
    return values.view(-1, 2, CHROMA_SIZE, CHROMA_SIZE)


def orient_planes(planes: Tensor, orientation: int) -> Tensor:
    """Return `planes` in one of the `ORIENTATION_COUNT` orientations."""
    planes = planes.flip([axis for bit, axis in ((1, -1), (2, -2)) if orientation & bit])
    return planes.mT if orientation & 4 else planes


def build_orientation_matrices() -> Tensor:
    """Return each orientation's map from its points `(x, y, 1)` to the source's, `[8, 3, 3]`."""
    matrices = []
    for orientation in range(ORIENTATION_COUNT):
        matrix = torch.tensor([1 - 2 * (orientation & 1), 1 - (orientation & 2), 1]).diag()
        matrices.append(matrix[:, [1, 0, 2]] if orientation & 4 else matrix)
    return torch.stack(matrices).float()


def blur_planes(planes: Tensor, sigma: float, output_side: int | None = None) -> Tensor:
    """Apply a Gaussian of `sigma` input pixels, and sample the result at `output_side` points."""
    kernel = _build_gaussian_matrix(planes.shape[-1], output_side or planes.shape[-1], sigma)
    rows = (planes @ kernel).flatten(0, -3)
    blurred = torch.bmm(kernel.T.expand(len(rows), -1, -1), rows)
    return blurred.view(*planes.shape[:-2], *blurred.shape[1:])


@cache
def _build_gaussian_matrix(input_side: int, output_side: int, sigma: float) -> Tensor:
    centers = (torch.arange(output_side) + 0.5) * input_side / output_side - 0.5
    weights = ((torch.arange(input_side)[:, None] - centers) / sigma).square().div(-2).softmax(0)
    return weights.where(weights > 1e-6, 0).float()  # Denormal numbers would slow the products.
