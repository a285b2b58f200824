"""Kernel ridge regression with exact scores for each group of rows as if it had been left out."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from heads.numerics.ridge import BLOCK_ROWS, add_lower_gram

# Added to the centers' kernel matrix, which is singular if two centers are equal.
CENTER_JITTER = 1e-4


class KernelFit(NamedTuple):
    """A solution, whose scores are `kernel_values @ weight + bias`.

    Args:
        weight: `[center_count, class_count]`.
        bias: `[class_count]`. It has no penalty.
        held_out_scores: Each row's scores from a fit without its group, `[row_count, class_count]`.
    """

    weight: Tensor
    bias: Tensor
    held_out_scores: Tensor


def list_group_blocks(groups: Tensor) -> list[Tensor]:
    """Return the rows of `groups` (`[row_count]`) as one `[group_count, size]` table per size."""
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    return [order[sizes == size].view(-1, size) for size in sizes.unique().tolist()]


def solve_exact(kernel: Tensor, targets: Tensor, penalty: float, blocks: list[Tensor]) -> KernelFit:
    """Solve `(K + penalty * I) w + b = y` with every row as a center.

    With `H` the inverse of that system, leaving the rows `g` out changes their residuals to
    `inverse(H[g, g]) @ w[g]`, so nothing is refitted.

    Args:
        kernel: `[row_count, row_count]`. Only its lower triangle is read, and it is overwritten.
        targets: `[row_count, class_count]`.
        penalty: The ridge penalty.
        blocks: From `list_group_blocks`, with at least two groups.
    """
    kernel.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    sums = inverse.sum(dim=1)
    bias = sums @ targets / sums.sum()
    inverse.addr_(sums, sums / sums.sum(), alpha=-1)  # This accounts for refitting the bias.
    weight = inverse @ targets
    residuals = _solve_blocks(lambda rows: inverse[rows[:, :, None], rows[:, None]], weight, blocks)
    return KernelFit(weight, bias, targets - residuals)


def solve_nystrom(
    values: Tensor, center_kernel: Tensor, targets: Tensor, penalty: float, blocks: list[Tensor]
) -> KernelFit:
    """Solve the same problem in the span of some centers, in time linear in the number of rows.

    Args:
        values: The kernel between rows and centers, `[row_count, center_count]`. It is overwritten.
        center_kernel: `[center_count, center_count]`.
        targets: `[row_count, class_count]`.
        penalty: The ridge penalty.
        blocks: From `list_group_blocks`, with at least two groups.
    """
    identity = torch.eye(len(center_kernel), dtype=torch.float64, device=values.device)
    mean, target_mean = values.mean(dim=0), targets.mean(dim=0)
    values -= mean
    # In these coordinates the penalty is spherical, and float32 suffices for the Gram matrix.
    center_factor = torch.linalg.cholesky(center_kernel + CENTER_JITTER * identity)
    _whiten_rows(values, center_factor)
    gram = penalty * identity
    for block in values.split(BLOCK_ROWS):
        add_lower_gram(gram, block)
    gram.diagonal().add_(torch.finfo(values.dtype).eps * gram.diagonal().max())
    _whiten_rows(values, factor := torch.linalg.cholesky(gram))
    coefficients = values.T @ (targets - target_mean)  # `values @ values.T` is the hat matrix.
    residuals = targets - target_mean - values @ coefficients

    def get_block(rows: Tensor) -> Tensor:
        part = values[rows]
        return torch.eye(rows.shape[1]).to(part) - part @ part.mT - 1 / len(values)

    weight = torch.linalg.solve_triangular(
        (center_factor @ factor).T, coefficients.double(), upper=True
    )
    held_out_scores = targets - _solve_blocks(get_block, residuals, blocks)
    return KernelFit(weight, target_mean - mean.double() @ weight, held_out_scores)


def compute_leave_one_out_scores(design: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Return each row's scores from a ridge regression without it, by the smaller of two forms.

    Args:
        design: Zero-mean features, `[row_count, width]`. They are overwritten.
        targets: `[row_count, class_count]`.
        penalty: The ridge penalty.
    """
    row_count, width = design.shape
    if row_count < width:
        rows = torch.arange(row_count, device=design.device)[:, None]
        add_lower_gram(kernel := design.new_zeros(row_count, row_count), design.T)
        return solve_exact(kernel, targets, penalty, [rows]).held_out_scores
    gram = penalty * torch.eye(width).to(design)
    add_lower_gram(gram, design)
    _whiten_rows(design, torch.linalg.cholesky(gram))  # `design @ design.T` is the hat matrix.
    centered = targets - targets.mean(dim=0)
    residuals = centered - design @ (design.T @ centered)
    return targets - residuals / (1 - 1 / row_count - design.square_().sum(dim=1, keepdim=True))


def _whiten_rows(values: Tensor, factor: Tensor) -> None:
    """Replace `values` by `values @ inverse(factor).T`."""
    upper = factor.T.to(values)
    for block in values.split(4 * BLOCK_ROWS):
        block.copy_(torch.linalg.solve_triangular(upper, block, upper=True, left=False))


def _solve_blocks(
    get_block: Callable[[Tensor], Tensor], values: Tensor, blocks: list[Tensor]
) -> Tensor:
    solution = torch.empty_like(values)
    for table in blocks:
        for rows in table.split(max(1, BLOCK_ROWS // table.shape[1])):
            solution[rows] = torch.linalg.solve(get_block(rows), values[rows])
    return solution
