"""The distance between two thumbnails after one is warped onto the other.

Distinct pictures can share their layout, as X-rays do, or their texture. Only copies of one picture
still agree at every scale, after the best affine warp and whatever their brightness.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from datamodules.splitting.near_duplicates.planes import blur_planes

# The distance that unrelated pictures have, and the largest that is returned.
UNRELATED_DISTANCE = 0.8
# Each level of the alignment: the side in pixels, the number of iterations, and the correlation
# below which a pair is unrelated. These limits are met by over 99% of edited copies.
LEVELS = ((16, 4, 0.65), (32, 2, 0.55))
DAMPING, STEP_SIZE = 0.003, 1.1
MAX_ZOOM, MIN_OVERLAP = 1.7, 0.7


def compute_distances(first: Tensor, second: Tensor, warps: Tensor) -> Tensor:
    """Return a distance from 0 to `UNRELATED_DISTANCE` for each pair of luma planes.

    Args:
        first: `[N, 1, side, side]`.
        second: The same shape.
        warps: The initial map from points of `first` to points of `second`, `[N, 3, 3]`, in
            coordinates from -1 to 1.
    """
    distances, rows = torch.full((len(first),), UNRELATED_DISTANCE), torch.arange(len(first))
    for side, iteration_count, min_correlation in LEVELS:
        warps, correlations = _refine_warps(first, second, warps, side, iteration_count)
        zoom = torch.linalg.svdvals(warps[:, :2, :2].nan_to_num()).log().abs().amax(dim=1).exp()
        is_related = (correlations >= min_correlation) & (zoom <= MAX_ZOOM)
        if not is_related.any():
            return distances
        first, second, warps, rows = (part[is_related] for part in (first, second, warps, rows))
    distances[rows] = _compare_bands(first, second, warps).clamp(0, UNRELATED_DISTANCE)
    return distances


def _refine_warps(
    first: Tensor, second: Tensor, warps: Tensor, side: int, iteration_count: int
) -> tuple[Tensor, Tensor]:
    """Take inverse compositional Lucas-Kanade steps (Baker and Matthews, 2004) at `side` pixels."""
    template, image = (
        _normalize_detail(small - blur_planes(small, 2.5), 3.75, 1.0)
        for small in (blur_planes(p, 0.6 * p.shape[-1] / side, side) for p in (first, second))
    )
    differences = [template.roll(-1, axis) - template.roll(1, axis) for axis in (-1, -2)]
    gradients = _crop_center(torch.cat(differences, dim=1)).flatten(2) * (side / 4)
    jacobian = (gradients[:, :, None] * _get_center_points(side)).flatten(1, 2)
    hessian = jacobian @ jacobian.mT
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    diagonal += DAMPING * diagonal.mean(dim=1, keepdim=True) + 1e-3
    solver, template = STEP_SIZE * torch.linalg.inv(hessian), _crop_center(template)
    for _ in range(iteration_count):
        warped, is_inside = _warp_center(image, warps)
        errors = ((warped - template) * is_inside).flatten(2)
        step = (errors @ jacobian.mT @ solver).view(-1, 2, 3)
        warps = warps - warps @ pad(step, (0, 0, 0, 1))
    warped, is_inside = _warp_center(image, warps)
    return warps, _correlate(torch.cat([template, warped], dim=1) * is_inside)


def _compare_bands(first: Tensor, second: Tensor, warps: Tensor) -> Tensor:
    """Return the largest weighted `1 - correlation` in a fine, a medium and a coarse band."""
    warped, is_inside = _warp_center(second, warps)
    pair = torch.cat([_crop_center(first), warped], dim=1)
    smooth = blur_planes(pair, 1.6)
    fine = _normalize_detail(blur_planes(pair, 0.7) - smooth, 3.0, 0.7) * is_inside
    smooth = smooth[..., ::2, ::2].contiguous()
    coarse = blur_planes(smooth, 1.8)
    medium = _normalize_detail(smooth - coarse, 3.0, 0.7) * is_inside[..., ::2, ::2]
    coarse -= coarse.mean(dim=(2, 3), keepdim=True)
    # Coarser bands have fewer independent values, so they agree more by chance.
    bands = ((fine, 1.0), (medium, 1.5), (coarse, 3.0))
    distances = torch.stack([weight * (1 - _correlate(band)) for band, weight in bands]).amax(0)
    has_overlap = is_inside.float().mean(dim=(1, 2, 3)) >= MIN_OVERLAP
    return distances.where(has_overlap, UNRELATED_DISTANCE)


def _normalize_detail(detail: Tensor, sigma: float, noise_level: float) -> Tensor:
    """Divide by the local amplitude, so that a shared frame or caption cannot dominate."""
    return blur_planes(detail.square(), sigma).add_(noise_level**2).rsqrt_().mul_(detail)


def _correlate(pair: Tensor) -> Tensor:
    """Return the cosine, `[N]`, of the two planes in `pair`, `[N, 2, side, side]`; 0 if flat."""
    first, second = pair.flatten(2).unbind(1)
    norms: Tensor = first.norm(dim=1) * second.norm(dim=1)
    return (first * second).sum(dim=1) / (norms + 1e-2)


def _crop_center(planes: Tensor) -> Tensor:
    """Keep the central three quarters of each side, which a crop or a rotation leaves intact."""
    margin = planes.shape[-1] // 8
    return planes[..., margin:-margin, margin:-margin]


@cache
def _get_center_points(side: int) -> Tensor:
    """Return `(x, y, 1)` for each pixel of `_crop_center`, `[3, pixel_count]`."""
    axis = (torch.arange(side) + 0.5) * 2 / side - 1
    x, y = torch.meshgrid(axis, axis, indexing="xy")
    return _crop_center(torch.stack([x, y, torch.ones_like(x)])).flatten(1)


def _warp_center(planes: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Sample `planes` at the warped center points. Also return which of them lie inside."""
    center_side = _crop_center(planes).shape[-1]
    points = warps[:, :2] @ _get_center_points(planes.shape[-1])
    points = points.unflatten(2, (center_side, center_side))
    warped = grid_sample(planes, points.permute(0, 2, 3, 1), "bilinear", "border", False)
    return warped, points.abs().amax(dim=1, keepdim=True) < 0.98
