"""A cheap approximation of an ELM-LRF fit, by which a search ranks sets of filters."""

import torch
from torch import Tensor

from heads.elm_lrf.fitted import Geometry, compute_pooled_responses, extract_patches, pool_windows
from heads.numerics.ridge import solve_batched_ridge

GRID_SIZE = 3
MAX_MOMENT_COUNT = 32**2
# The penalty, as a fraction of the features' mean eigenvalue.
PROXY_RIDGE = 0.3


class FilterProxy:
    """Pools on a coarse grid, so that the ridge regression is small.

    Args:
        images: `[image_count, channels, height, width]`.
        field_size: Side length of a filter.
        geometry: The settings of the full model.
    """

    def __init__(self, images: Tensor, field_size: int, geometry: Geometry) -> None:
        position_count = max(images.shape[2:]) - field_size + 1
        stride = max(geometry.stride, -(-position_count // GRID_SIZE))
        self.images = images.float()
        self.geometry = geometry._replace(stride=stride, reach=max(geometry.reach, stride // 2))
        self.moments: Tensor | None = None
        if not geometry.rectify and (images.shape[1] * field_size**2) ** 2 <= MAX_MOMENT_COUNT:
            self.moments = torch.cat(
                [self._compute_moments(block, field_size) for block in self.images.split(16)]
            )

    def _compute_moments(self, images: Tensor, field_size: int) -> Tensor:
        """Compute each window's second moment `S`, `[image_count, window_count, patch_size**2]`.

        A pooled squared response is `w' S w`. `S` is the same for every filter `w`, so it is
        computed once.
        """
        patches = extract_patches(images, field_size).flatten(3)
        return pool_windows((patches[..., None] * patches[..., None, :]).flatten(3), self.geometry)

    def compute_features(self, filters: Tensor, offsets: Tensor) -> Tensor:
        """Compute the pooled responses of each filter set.

        Args:
            filters: `[population, filter_count, channels, field_size, field_size]`.
            offsets: `[population, filter_count]`.

        Returns:
            `[population, image_count, window_count * filter_count]`.
        """
        if self.moments is None:  # All sets at once, so that each patch is prepared only once.
            concatenated = filters.flatten(0, 1), offsets.flatten()
            pooled = compute_pooled_responses(self.images, *concatenated, self.geometry)
            return pooled.view(*pooled.shape[:2], *offsets.shape).permute(2, 0, 1, 3).flatten(2)
        flat_filters = filters.flatten(2)
        outer_products = (flat_filters[..., None] * flat_filters[..., None, :]).flatten(2)
        squares = self.moments.flatten(0, 1) @ outer_products.mT
        return squares.clamp_(min=0).sqrt_().view(len(filters), len(self.images), -1)


def estimate_error(features: Tensor, targets: Tensor) -> Tensor:
    """Estimate the held-out squared error, which unlike accuracy seldom ties.

    Args:
        features: `[population, image_count, width]`. They are centered in place.
        targets: One-hot labels, `[image_count, class_count]`.

    Returns:
        Generalized cross-validation errors, `[population]`.
    """
    return solve_batched_ridge(features, targets, PROXY_RIDGE).cross_validation_error


def compute_holdout_error(
    features: Tensor, targets: Tensor, holdout_features: Tensor, holdout_targets: Tensor
) -> Tensor:
    """Fit on `features`, and measure the squared error on held-out images.

    Args:
        features: `[population, image_count, width]`. They are centered in place.
        targets: One-hot labels, `[image_count, class_count]`.
        holdout_features: `[population, holdout_count, width]`.
        holdout_targets: `[holdout_count, class_count]`.

    Returns:
        Mean squared errors, `[population]`.
    """
    fit = solve_batched_ridge(features, targets, PROXY_RIDGE)
    predictions = (holdout_features - fit.mean) @ fit.weight + targets.mean(dim=0)
    return (predictions - holdout_targets).square().sum(dim=2).mean(dim=1)
