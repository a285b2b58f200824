"""Conversion of search positions to the filters of an ELM-LRF."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.elm_lrf.fitted import compute_inverse_contrast, extract_patches
from heads.numerics.scaling import Covariance

MAX_PATCH_COUNT = 30_000
# The number of retained axes, and the exponent of the variance that divides each. In a feature map
# the low-variance axes are mostly noise: full whitening loses 3 to 20 points of accuracy.
PIXEL_WHITENING, CHANNEL_WHITENING = (512, 0.5), (128, 0.25)
# Added to the patches' variances, as a fraction of their mean, so that noise is not amplified.
WHITENING_FLOOR = 0.1
# A rectified filter responds above this many standard deviations of its input. Without
# positions to pool over, the threshold is lower so that few responses are zeroed.
THRESHOLD, UNPOOLED_THRESHOLD = 1.0, -1.0
# Each step multiplies a small singular value by 1.5, so these steps raise one of 1e-6 to 1.
POLAR_STEPS = 40


def orthogonalize(filters: Tensor) -> Tensor:
    """Find the nearest matrices with orthonormal rows or, if there are too many rows, columns.

    That is `U V'` of the SVD. Newton-Schulz iteration computes it without host-device
    synchronization.

    Args:
        filters: `[..., filter_count, patch_size]`.

    Returns:
        A tensor of the same shape.
    """
    if filters.shape[-2] < filters.shape[-1]:
        return orthogonalize(filters.mT).mT
    matrices = filters.double().reshape(-1, *filters.shape[-2:])
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True)
    for _ in range(POLAR_STEPS):
        matrices = torch.baddbmm(matrices, matrices, matrices.mT @ matrices, beta=1.5, alpha=-0.5)
    return matrices.to(filters).view(filters.shape)


def sample_patches(
    images: Tensor, field_size: int, max_count: int, generator: torch.Generator
) -> Tensor:
    """Return all patches that lie fully inside `images`, or `max_count` random ones.

    Args:
        images: `[image_count, channels, height, width]`.
        field_size: Side length of a patch.
        max_count: Maximum number of patches.
        generator: Source of the random numbers.

    Returns:
        `[patch_count, channels * field_size**2]` in float32.
    """
    windows = extract_patches(images, field_size)
    if windows.shape[:3].numel() > max_count:
        image, row, column = (
            torch.randint(limit, (max_count,), generator=generator, device=images.device)
            for limit in windows.shape[:3]
        )
        windows = windows[image, row, column]
    return windows.reshape(-1, images.shape[1] * field_size**2).float()


def draw_directions(patches: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw `count` rows of `patches`, `[patch_count, width]`, and scale them to unit length."""
    # Flat patches are common and make poor filters, so sampling is weighted by norm.
    norms = patches.norm(dim=1) + 1e-6
    return _normalize_rows(
        patches[norms.multinomial(count, count > len(norms), generator=generator)]
    )


@dataclass(frozen=True)
class RandomFilters:
    """The paper's filters: a position holds the filter weights, which are then orthogonalized.

    Args:
        shape: `(channels, field_size, field_size)`. Its product is `patch_size`.
    """

    shape: tuple[int, int, int]

    def draw_positions(self, filter_count: int, generator: torch.Generator) -> Tensor:
        """Draw standard normal positions.

        Args:
            filter_count: Number of positions.
            generator: Source of the random numbers.

        Returns:
            `[filter_count, patch_size]`.
        """
        patch_size = self.shape[0] * self.shape[1] * self.shape[2]
        return torch.randn(filter_count, patch_size, generator=generator, device=generator.device)

    def build_filters(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Orthogonalize `positions`.

        Args:
            positions: `[..., filter_count, patch_size]`.

        Returns:
            The filters, `[..., filter_count, *shape]`, and zero offsets, `[..., filter_count]`.
        """
        return orthogonalize(positions).unflatten(-1, self.shape), torch.zeros_like(
            positions[..., 0]
        )


@dataclass(frozen=True)
class PatchFilters:
    """Filters from whitened patches of the training images (Coates, Lee and Ng, 2011).

    Args:
        shape: `(channels, field_size, field_size)`. Its product is `patch_size`.
        patches: Whitened patches, `[patch_count, component_count]`.
        whitening: `[patch_size, component_count]`.
        mean: The mean patch, `[patch_size]`.
        threshold: Subtracted from each response, in standard deviations.
    """

    shape: tuple[int, int, int]
    patches: Tensor
    whitening: Tensor
    mean: Tensor
    threshold: float

    @classmethod
    def from_images(
        cls, images: Tensor, field_size: int, normalize: bool, generator: torch.Generator
    ) -> "PatchFilters":
        """Sample at most `MAX_PATCH_COUNT` patches and estimate their whitening.

        Args:
            images: `[image_count, channels, height, width]`.
            field_size: Side length of a patch.
            normalize: Normalize each patch's mean and contrast first.
            generator: Source of the random numbers.

        Returns:
            The filter source for these images.
        """
        patches = sample_patches(images, field_size, MAX_PATCH_COUNT, generator)
        if normalize:
            patches = (patches - patches.mean(dim=1, keepdim=True)) * compute_inverse_contrast(
                patches
            )
        centered = patches - (mean := patches.mean(dim=0))
        max_axes, exponent = PIXEL_WHITENING if normalize else CHANNEL_WHITENING
        variances, axes, _ = Covariance.estimate(centered, max_axes)
        if not len(variances):  # Constant images: the direction is arbitrary.
            variances, axes = torch.ones_like(mean[:1]), torch.ones_like(mean[:, None])
        whitening = axes * (variances + WHITENING_FLOOR * variances.mean()) ** -exponent
        if normalize:  # Filters that sum to zero are invariant to a patch's mean.
            whitening -= whitening.mean(dim=0)
        whitened = centered @ whitening
        gain = whitened.square().mean().clamp(min=1e-12).rsqrt()
        threshold = THRESHOLD if max(images.shape[2:]) > field_size else UNPOOLED_THRESHOLD
        shape = (images.shape[1], field_size, field_size)
        return cls(shape, gain * whitened, gain * whitening, mean, threshold)

    def draw_positions(self, filter_count: int, generator: torch.Generator) -> Tensor:
        """Draw whitened patches, scaled to a mean square of 1.

        Args:
            filter_count: Number of positions.
            generator: Source of the random numbers.

        Returns:
            `[filter_count, component_count]`.
        """
        directions = draw_directions(self.patches, filter_count, generator)
        return directions * math.sqrt(directions.shape[1])

    def build_filters(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Convert whitened directions to filters on unwhitened patches.

        Args:
            positions: `[..., filter_count, component_count]`.

        Returns:
            The filters, `[..., filter_count, *shape]`, and their offsets, `[..., filter_count]`.
        """
        filters = _normalize_rows(positions) @ self.whitening.T
        return filters.unflatten(-1, self.shape), -filters @ self.mean - self.threshold


def _normalize_rows(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)
