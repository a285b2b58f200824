"""Regularized least squares for output weights."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from heads.numerics.penalty_selection import LeaveOneOutRows

Strength = Annotated[float, Field(ge=0)] | Literal["auto"]

BLOCK_ROWS = 2048
MAX_LEAVE_ONE_OUT_ROWS = 2048
MAX_FLOAT32_CONDITION = 1e5


class RidgeSolution(NamedTuple):
    """The result of `solve_ridge`.

    Args:
        weight: `[width, output_count]`.
        bias: `[output_count]`.
        strength: The penalty that was used.
        explained_scatter: `targets.T @ outputs`, both centered, `[output_count, output_count]`.
        held_out_outputs: For each of the `held_out_rows`, the output of a fit without it.
    """

    weight: Tensor
    bias: Tensor
    strength: float
    explained_scatter: Tensor
    held_out_outputs: Tensor | None


def solve_ridge(
    expand: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor,
    strength: Strength,
    product_dtype: torch.dtype = torch.float64,
    held_out_rows: Tensor | None = None,
) -> RidgeSolution:
    """Minimize `|expand(inputs) @ weight + bias - targets|^2 + strength * |weight|^2`.

    Solves the primal or the dual form, whichever is smaller. In the primal form `expand` receives
    one block of rows at a time, so the full design matrix is never in memory.

    Args:
        expand: Maps rows of `inputs` to rows of the design matrix, `[block_size, width]`.
        inputs: `[row_count, ...]`.
        targets: `[row_count, output_count]`.
        strength: The L2 penalty. 0 gives the minimum-norm solution, and "auto" selects the penalty
            with the lowest leave-one-out error on these rows.
        product_dtype: The dtype in which blocks are multiplied; they are always summed in float64.
            If float32 is too imprecise for the penalty that "auto" selects, the fit is repeated in
            float64.
        held_out_rows: The indices of the rows whose leave-one-out outputs are needed. `targets`
            must then be one-hot, and "auto" selects the penalty by the log loss of these rows. The
            squared error prefers too small a penalty if there are many classes.

    Returns:
        The solution, in float64.
    """
    target_mean = targets.double().mean(dim=0)
    centered_targets = targets - target_mean
    if is_dual := len(inputs) < (width := expand(inputs[:1]).shape[1]):
        design = targets.new_empty(len(inputs), width, dtype=product_dtype)
        for design_block, block in zip(
            design.split(BLOCK_ROWS), inputs.split(BLOCK_ROWS), strict=True
        ):
            design_block.copy_(expand(block))
        mean = design.mean(dim=0)
        system = centered_targets.new_zeros(len(inputs), len(inputs))
        right_hand_side = centered_targets
        for columns in design.sub_(mean).split(2 * BLOCK_ROWS, dim=1):
            add_lower_gram(system, columns.T)
    else:
        system, right_hand_side, mean = compute_normal_equations(
            expand, inputs, centered_targets, product_dtype
        )

    solution, held_out_outputs = None, None
    needs_leave_one_out = strength == "auto" or held_out_rows is not None
    if not needs_leave_one_out:
        solution = solve_cholesky(system, right_hand_side, float(strength))
    if solution is None:
        is_float64 = product_dtype == torch.float64
        eigenvalues, eigenvectors = torch.linalg.eigh(system.to(product_dtype), UPLO="L")
        is_significant = eigenvalues > eigenvalues[-1] * (1e-11 if is_float64 else 1e-6)
        eigenvalues, eigenvectors = eigenvalues[is_significant], eigenvectors[:, is_significant]
        projected = eigenvectors.T @ right_hand_side.to(product_dtype)
        if needs_leave_one_out:
            stride = -(-len(inputs) // MAX_LEAVE_ONE_OUT_ROWS)
            rows = slice(None, None, stride) if held_out_rows is None else held_out_rows
            if is_dual:
                rotated = eigenvectors[rows] * eigenvalues
            else:
                rotated = (expand(inputs[rows]) - mean.to(product_dtype)) @ eigenvectors
            influence = rotated.square() / eigenvalues if is_dual else rotated.square()
            row_targets = centered_targets[rows].to(product_dtype)
            problem = LeaveOneOutRows(
                eigenvalues, projected, rotated, influence, row_targets, len(inputs)
            )
        if strength == "auto":
            strength = problem.select_strength(None if held_out_rows is None else targets[rows])
            if not is_float64 and len(eigenvalues):
                min_eigenvalue = strength + (eigenvalues[0] if is_significant.all() else 0)
                if eigenvalues[-1] > MAX_FLOAT32_CONDITION * min_eigenvalue:
                    return solve_ridge(expand, inputs, targets, "auto", held_out_rows=held_out_rows)
        if held_out_rows is not None:
            errors = problem.compute_errors(eigenvalues.new_tensor([strength]))
            held_out_outputs = targets[rows] + errors[:, 0]
        solution = (eigenvectors @ (projected / (eigenvalues + strength)[:, None])).double()
    assert strength != "auto"
    weight = (solution.to(design).T @ design).T.double() if is_dual else solution
    scatter = right_hand_side.T @ (right_hand_side - strength * solution if is_dual else solution)
    bias = target_mean - mean.double() @ weight
    return RidgeSolution(weight, bias, strength, scatter, held_out_outputs)


def compute_normal_equations(
    expand: Callable[[Tensor], Tensor],
    inputs: Tensor,
    centered_targets: Tensor,
    product_dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """Accumulate the normal equations of the centered design matrix block by block.

    Args:
        expand: Maps rows of `inputs` to rows of the design matrix, `[block_size, width]`.
        inputs: `[row_count, ...]`.
        centered_targets: Zero-mean targets in float64, `[row_count, output_count]`.
        product_dtype: The dtype in which blocks are multiplied.

    Returns:
        The Gram matrix, `[width, width]`, of which only the lower triangle is valid; the right-hand
        side, `[width, output_count]`; and the mean of the design matrix, `[width]`.
    """
    # An uncentered Gram matrix loses its small eigenvalues. The mean is not known until the end, so
    # rows are shifted by an estimate of it, and the rest is corrected afterwards.
    shift = expand(inputs[:: -(-len(inputs) // 64)]).to(product_dtype).mean(dim=0)
    row_count, width = len(inputs), len(shift)
    total, gram = centered_targets.new_zeros(width), centered_targets.new_zeros(width, width)
    right_hand_side = centered_targets.new_zeros(width, centered_targets.shape[1])
    for rows, block_targets in zip(
        inputs.split(BLOCK_ROWS), centered_targets.split(BLOCK_ROWS), strict=True
    ):
        block = expand(rows).to(product_dtype) - shift
        total += block.sum(dim=0)
        # BLAS is faster with the smaller dimension first.
        right_hand_side += (block_targets.to(block).T @ block).T
        add_lower_gram(gram, block)
    return (
        gram.addr_(total, total, alpha=-1 / row_count),
        right_hand_side,
        shift + total / row_count,
    )


def add_lower_gram(gram: Tensor, block: Tensor) -> None:
    """Add `block.T @ block` to the lower triangle of `gram`, which is all that the solvers read.

    Args:
        gram: `[width, width]`, updated in place. Its upper triangle becomes undefined.
        block: `[row_count, width]`.
    """
    panel_size = max(256, len(gram) // 12)
    for start in range(0, len(gram), panel_size):
        stop = start + panel_size
        gram[start:stop, :stop] += block[:, start:stop].T @ block[:, :stop]


def solve_cholesky(system: Tensor, right_hand_side: Tensor, strength: float) -> Tensor | None:
    """Solve `(system + strength * I) @ solution = right_hand_side`.

    Args:
        system: A symmetric matrix, `[width, width]`. Only its lower triangle is read.
        right_hand_side: `[width, output_count]`.
        strength: Added to the diagonal.

    Returns:
        `[width, output_count]`, or None if `strength` is 0 or too small to make the system positive
        definite.
    """
    if not strength:
        return None
    system.diagonal().add_(strength)
    factor, failed = torch.linalg.cholesky_ex(system)
    system.diagonal().sub_(strength)
    return None if failed else torch.cholesky_solve(right_hand_side, factor)


class BatchedFit(NamedTuple):
    """The result of `solve_batched_ridge`.

    Args:
        weight: For centered features and targets, `[population, width, output_count]`.
        mean: Mean of the features, `[population, 1, width]`.
        cross_validation_error: `[population]`.
    """

    weight: Tensor
    mean: Tensor
    cross_validation_error: Tensor


def solve_batched_ridge(features: Tensor, targets: Tensor, relative_strength: float) -> BatchedFit:
    """Fit one ridge regression per design matrix, without host-device synchronization.

    Solves the primal or the dual form, whichever is smaller.

    Args:
        features: The design matrices, `[population, row_count, width]`. They are centered in place.
        targets: `[row_count, output_count]`.
        relative_strength: The penalty as a multiple of each Gram matrix's mean eigenvalue.

    Returns:
        The fits, with the generalized cross-validation error of Golub, Heath and Wahba (1979).
    """
    row_count, width = features.shape[1:]
    mean, centered_targets = features.mean(dim=1, keepdim=True), targets - targets.mean(dim=0)
    features, is_dual = features.sub_(mean), row_count < width
    gram = features @ features.mT if is_dual else features.mT @ features
    diagonal = gram.diagonal(dim1=1, dim2=2)
    strength = relative_strength / width * diagonal.sum(dim=1) + 1e-12
    diagonal += strength[:, None]
    identity = torch.eye(min(row_count, width), device=features.device)
    # Both use the operand order in which a CPU's BLAS is two to nine times faster.
    factor = torch.linalg.cholesky_ex(gram).L
    inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False, left=False)
    if is_dual:
        multipliers = inverse_factor.mT @ (inverse_factor @ centered_targets)
        weight = features.mT @ multipliers
        squared_error = strength.square() * multipliers.square().sum(dim=(1, 2))
    else:
        half_solution = (
            inverse_factor @ (centered_targets.T.expand(len(features), -1, -1) @ features).mT
        )
        weight = inverse_factor.mT @ half_solution
        explained = half_solution.square().sum(dim=(1, 2)) + strength * weight.square().sum(
            dim=(1, 2)
        )
        squared_error = (centered_targets.square().sum() - explained).clamp(min=0)
    degrees_of_freedom = 1 + len(identity) - strength * inverse_factor.square().sum(dim=(1, 2))
    return BatchedFit(
        weight,
        mean,
        squared_error / row_count / (1 - degrees_of_freedom / row_count).clamp(min=1e-3).square(),
    )
