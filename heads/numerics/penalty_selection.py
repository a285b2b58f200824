"""Selecting a ridge penalty by leave-one-out, from one eigendecomposition."""

from typing import NamedTuple

import torch
from torch import Tensor

from heads.numerics.calibration import compute_calibrated_loss

# Candidate strengths, as multiples of the mean eigenvalue.
STRENGTH_GRID = tuple(10 ** (exponent / 2) for exponent in range(-12, 5))
# The same for the log loss, as multiples of a row's variance. That loss is flat at smaller values,
# where copies of a row would be interpolated.
LOG_LOSS_STRENGTH_GRID = tuple(10 ** (exponent / 2) for exponent in range(-2, 6))


class LeaveOneOutRows(NamedTuple):
    """Some rows of a ridge problem in the eigenvectors of its system.

    Leaving a row out divides its residual by `1 - leverage`, so nothing is refitted.

    Args:
        eigenvalues: Of the system, `[rank]`.
        projected: The right-hand side in the eigenvectors, `[rank, output_count]`.
        rotated_rows: Maps a solution in the eigenvectors to the rows' outputs, `[rows, rank]`.
        influence: Divided by the penalized eigenvalues, it sums to the leverage, `[rows, rank]`.
        targets: The rows' centered targets, `[rows, output_count]`.
        row_count: The number of rows in the whole problem.
    """

    eigenvalues: Tensor
    projected: Tensor
    rotated_rows: Tensor
    influence: Tensor
    targets: Tensor
    row_count: int

    def compute_errors(self, strengths: Tensor) -> Tensor:
        """Return each output minus its target, `[row_count, strength_count, output_count]`."""
        inverse = 1 / (self.eigenvalues[:, None] + strengths)
        fitted = self.rotated_rows @ (inverse[:, :, None] * self.projected[:, None]).flatten(1)
        residuals = fitted.view(len(fitted), len(strengths), -1).sub_(self.targets[:, None])
        leverage = self.influence @ inverse + 1 / self.row_count
        return residuals.div_((1 - leverage)[:, :, None])

    def select_strength(self, one_hot_targets: Tensor | None) -> float:
        """Return the strength with the lowest squared error, or log loss on `one_hot_targets`."""
        if not len(self.eigenvalues):
            return 0.0
        if one_hot_targets is None:
            strengths = self.eigenvalues.mean() * self.eigenvalues.new_tensor(STRENGTH_GRID)
        else:
            row_variance = self.eigenvalues.sum() / self.row_count
            strengths = row_variance * self.eigenvalues.new_tensor(LOG_LOSS_STRENGTH_GRID)
        chunks = strengths.split(max(1, 256 // self.targets.shape[1]))  # One product per chunk.
        errors = (error for chunk in chunks for error in self.compute_errors(chunk).unbind(1))
        if one_hot_targets is None:
            losses = torch.stack([error.square().sum() for error in errors])
        else:
            labels = one_hot_targets.argmax(dim=1)
            losses = torch.tensor(
                [compute_calibrated_loss(one_hot_targets + error, labels) for error in errors]
            )
        return float(strengths[losses.nan_to_num(torch.inf).argmin()])
