"""Scaling and projection of features, estimated from training data only."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


def compute_standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the mean and the scale that standardize each feature.

    Args:
        features: `[row_count, feature_count]`.

    Returns:
        The mean and the inverse standard deviation, both `[feature_count]`. The latter is zero for
        a constant feature.
    """
    mean = features.mean(dim=0)
    # Summed in blocks: `torch.std` over rows is ten times slower on a CPU.
    squares = [(block - mean).square_().sum(dim=0) for block in features.split(1024)]
    deviation = (torch.stack(squares).sum(dim=0) / len(features)).sqrt()
    is_varying = (features.amax(dim=0) > features.amin(dim=0)) & (deviation > 0)
    return mean, torch.where(is_varying, 1 / deviation, 0)


def compute_principal_axes(centered: Tensor) -> tuple[Tensor, Tensor]:
    """Compute an exact PCA, without the axes whose variance is negligible.

    Args:
        centered: Zero-mean features, `[row_count, feature_count]`.

    Returns:
        The variances in descending order, `[rank]`, and their unit axes, `[feature_count, rank]`.
    """
    row_count, width = centered.shape
    gram = centered @ centered.T if row_count < width else centered.T @ centered
    eigenvalues, eigenvectors = torch.linalg.eigh(gram.double())
    is_significant = eigenvalues > eigenvalues[-1] * 1e-6
    eigenvalues = eigenvalues[is_significant].flip(0).to(centered)
    eigenvectors = eigenvectors[:, is_significant].flip(1).to(centered)
    return (
        eigenvalues / row_count,
        centered.T @ eigenvectors / eigenvalues.sqrt() if row_count < width else eigenvectors,
    )


class Covariance(NamedTuple):
    """A covariance matrix as its leading axes and one variance for all other directions.

    Args:
        variances: In descending order, `[rank]`.
        axes: Unit vectors, `[feature_count, rank]`.
        residual_variance: Scalar variance of the directions orthogonal to `axes`.
    """

    variances: Tensor
    axes: Tensor
    residual_variance: Tensor

    @classmethod
    def estimate(cls, centered: Tensor, max_rank: int) -> "Covariance":
        """Estimate the covariance by subspace iteration, in time linear in both dimensions.

        Args:
            centered: Zero-mean features, `[row_count, feature_count]`.
            max_rank: Maximum number of axes.

        Returns:
            The estimate, which is exact if a dimension of `centered` is at most `max_rank`.
        """
        if min(centered.shape) <= max_rank:
            variances, axes = compute_principal_axes(centered)
            return cls(variances, axes, variances.new_zeros(()))
        subspace = centered[:: len(centered) // max_rank][:max_rank].T
        subspace = torch.linalg.qr(centered.T @ (centered @ subspace)).Q
        variances, axes = compute_principal_axes(centered @ subspace)
        return cls(variances, subspace @ axes, variances[-1:].sum())

    def build_power_operator(self, exponent: float, shift: float) -> Callable[[Tensor], Tensor]:
        """Build the linear operator `(covariance + shift * I) ** exponent`.

        Args:
            exponent: The matrix power; -0.5 whitens.
            shift: Added to every variance.

        Returns:
            A function that multiplies `[row_count, feature_count]` by that matrix.
        """
        residual_factor = (self.residual_variance + shift) ** exponent
        scaled_axes = self.axes * ((self.variances + shift) ** exponent - residual_factor)
        return lambda rows: torch.addmm(rows * residual_factor, rows @ scaled_axes, self.axes.T)
