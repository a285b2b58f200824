"""The features by which images are compared with each other, whichever classifier reads them."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

COLOR_GRID_SIDE, TEXTURE_GRID_SIDE = 4, 2
# A transformer's class token in its last block and in two earlier ones, which tell textures apart.
VIEW_GROUPS = [0, 7, 4]


def compute_appearance(images: Tensor, layers: Tensor | None) -> Tensor:
    """Return `[N, view_count, feature_count + 1]` for uint8 `images`, `[N, H, W, C]`.

    The last column is the image's contrast. The others are groups of the network's `layers` or,
    without a network, coarse maps of the color and of the edge strength at three scales.
    """
    step = max(1, images.shape[1] // 64)
    planes = images[:, ::step, ::step].permute(0, 3, 1, 2).float()
    contrast = planes.flatten(2).std(dim=2).amax(dim=1, keepdim=True)
    if layers is not None:  # Only the first pass runs on every image.
        views = layers[:, 0, VIEW_GROUPS[: layers.shape[2]]].float()
        return torch.cat([views, contrast[:, None].expand(-1, views.shape[1], -1)], dim=2)
    gray = planes.mean(dim=1, keepdim=True)
    maps = [adaptive_avg_pool2d(torch.cat([gray, planes - gray], dim=1), COLOR_GRID_SIDE)]
    for axis in (2, 3):
        for shift in (1, 2, 4):
            edges = (gray - gray.roll(shift, axis)).abs()
            maps.append(adaptive_avg_pool2d(edges, TEXTURE_GRID_SIDE).log1p())
    return torch.cat([*(part.flatten(1) for part in maps), contrast], dim=1)[:, None]
