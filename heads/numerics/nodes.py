"""Input scaling and output fitting for the heads with one layer of sigmoid nodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from heads.fitted import Linear
from heads.numerics.ridge import MAX_LEAVE_ONE_OUT_ROWS, RidgeSolution, Strength, solve_ridge
from heads.numerics.scaling import Covariance, compute_principal_axes, compute_standardization
from heads.task import Task

# With this total variance, weights in [-0.5, 0.5] give a node's input a standard deviation of
# 1.6 at any feature width: neither linear nor saturated.
TOTAL_VARIANCE = 32.0
MAX_PROJECTION_ROWS = 20_000
# An exact decomposition is cubic in the width. Beyond this, only the leading axes are found.
MAX_EXACT_AXES, AXES_PER_COMPONENT = 512, 5
MAX_FLOAT64_VALUES = 2**20
# With fewer, leaving a row out weakens its class so much that its score is no better than chance.
MIN_HELD_OUT_ROWS_PER_CLASS = 4


@dataclass(frozen=True)
class NodeInputs:
    """The coordinates in which nodes are drawn. A node is `[width]`: its weights, then its bias.

    Args:
        features: Raw features, `[row_count, feature_count]`.
        mean: `[feature_count]`.
        scale: Factor applied after centering, `[feature_count]`.
        gain: Applied after `scale`: a scalar, or a projection, `[feature_count, width - 1]`.
    """

    features: Tensor
    mean: Tensor
    scale: Tensor
    gain: Tensor

    @classmethod
    def from_features(cls, features: Tensor) -> "NodeInputs":
        """Standardize `features` and scale them to a total variance of `TOTAL_VARIANCE`.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Coordinates of width `feature_count + 1`.
        """
        mean, scale = compute_standardization(features)
        varying_count = scale.count_nonzero().clamp(min=1)
        return cls(features, mean, scale, (TOTAL_VARIANCE / varying_count).sqrt().to(features))

    def project_to_class_subspace(self, targets: Tensor, component_count: int) -> "NodeInputs":
        """Project onto one direction per class, from a ridge fit, and the leading principal axes.

        Args:
            targets: One-hot labels, `[row_count, class_count]`.
            component_count: Maximum number of principal components.

        Returns:
            The projected coordinates, or these coordinates if all features are constant.
        """
        rows = slice(None, None, -(-len(targets) // MAX_PROJECTION_ROWS))
        standardized = ((self.features[rows] - self.mean) * self.scale).float()
        rank = min(standardized.shape)
        rank = rank if rank <= MAX_EXACT_AXES else AXES_PER_COMPONENT * max(component_count, 1)
        variances, axes, _ = Covariance.estimate(standardized, rank)
        if not len(variances):
            return self
        # Few rows estimate the small axes badly, and are shrunk more.
        shrinkage = max(0.1 * len(standardized), standardized.shape[1])
        solution = solve_ridge(
            lambda block: block, standardized, targets[rows], shrinkage, torch.float32
        )
        class_directions = solution.weight.float()
        class_directions *= 2 / (standardized @ class_directions).std(dim=0).clamp(min=1e-12)
        # Half whitened: full whitening lets noisy components dominate the informative ones.
        leading_axes = axes[:, :component_count] / variances[:component_count] ** 0.25
        projection = torch.cat([class_directions, leading_axes], dim=1)
        projection *= (TOTAL_VARIANCE / (standardized @ projection).var(dim=0).sum()).sqrt()
        return replace(self, gain=projection.to(self.features))

    def project_to_principal_axes(
        self, component_count: int, kept_columns: int, whiten: bool
    ) -> "NodeInputs":
        """Keep the leading columns, and replace the others by their principal components.

        Args:
            component_count: Maximum number of principal components. Their mean variance equals that
                of a standardized column.
            kept_columns: Number of leading columns that are only standardized.
            whiten: Scale the components to equal variance.

        Returns:
            The projected coordinates, or these coordinates if the projection would be empty.
        """
        kept_count = min(kept_columns, len(self.mean))
        centered = (self.features - self.mean)[:, kept_count:]
        variances, axes = (
            compute_principal_axes(centered)
            if centered.numel()
            else (centered[0], centered.T[:, :0])
        )
        variances = variances[:component_count]
        leading_axes = (
            axes[:, :component_count] * (variances if whiten else variances.mean()).rsqrt()
        )
        projection = torch.block_diag(self.scale[:kept_count].diag(), leading_axes)
        if not projection.shape[1]:
            return self
        projection *= (TOTAL_VARIANCE / projection.shape[1]) ** 0.5
        return replace(self, scale=torch.ones_like(self.scale), gain=projection)

    @property
    def width(self) -> int:
        """Number of coordinates, including the constant one for the bias."""
        return 1 + (self.gain.shape[1] if self.gain.ndim else len(self.mean))

    @cached_property
    def values(self) -> Tensor:
        """The coordinates in float32, `[row_count, width]`. The last column is 1, for the bias."""
        values = torch.ones(len(self.features), self.width, device=self.features.device)
        for block, output_block in zip(self.features.split(2048), values.split(2048), strict=True):
            standardized = (block - self.mean).mul_(self.scale)
            output_block[:, :-1] = (
                standardized @ self.gain if self.gain.ndim else standardized * self.gain
            )
        return values

    def build_layer_tensors(self, nodes: Tensor) -> dict[str, Tensor]:
        """Convert `nodes` to the hidden layer of a `SigmoidLayer` on raw features.

        Args:
            nodes: `[node_count, width]`.

        Returns:
            `mean` (`[feature_count]`), `hidden_weight` (`[feature_count, node_count]`) and
            `hidden_bias` (`[node_count]`), by name.
        """
        weight, bias = nodes[:, :-1].T.to(self.mean), nodes[:, -1].to(self.mean)
        weight = self.gain @ weight if self.gain.ndim else self.gain * weight
        return {
            "mean": self.mean,
            "hidden_weight": self.scale[:, None] * weight,
            "hidden_bias": bias,
        }


class OutputFit(NamedTuple):
    """The result of `fit_output_layer`.

    Args:
        ridge: The penalty that was used.
        explained_scatter: As in `RidgeSolution`.
        held_out: Leave-one-out scores of a stratified sample of the rows, and their labels.
    """

    ridge: float
    explained_scatter: Tensor
    held_out: tuple[Tensor, Tensor] | None


def fit_output_layer(
    module: Linear, task: Task, ridge: Strength, hold_out: bool = False
) -> OutputFit:
    """Fit the output layer of `module` in place by ridge regression.

    Args:
        module: A module whose `expand_features` is ready to use.
        task: The training data.
        ridge: The L2 penalty, or "auto" for the lowest leave-one-out error.
        hold_out: Also return leave-one-out scores, if there is a penalty and enough rows per class.
    """
    # Only "auto" detects whether float32 was sufficient, and only a large fit is faster in it.
    allow_float32 = ridge == "auto" and task.features.numel() > MAX_FLOAT64_VALUES

    def solve(part: Task, strength: Strength, rows: Tensor | None = None) -> RidgeSolution:
        return solve_ridge(
            lambda block: module.expand_features(block - module.mean),
            part.features,
            part.targets,
            strength,
            task.features.dtype if allow_float32 and strength == "auto" else torch.float64,
            rows,
        )

    # A row that is left out would be predicted by its copies, which favors the least penalty.
    distinct = task.select_distinct_rows() if ridge == "auto" or hold_out else task
    hold_out &= bool(ridge) and len(distinct.labels) >= MIN_HELD_OUT_ROWS_PER_CLASS * task.classes
    distinct = distinct if len(distinct.labels) >= 2 * task.classes else task
    rows = distinct.draw_rows(MAX_LEAVE_ONE_OUT_ROWS) if hold_out else None
    solution = solve(distinct, ridge, rows)
    scores = solution.held_out_outputs
    if distinct is not task:
        copy_count = len(task.labels) / len(distinct.labels)
        solution = solve(task, solution.strength * copy_count if ridge == "auto" else ridge)
    module.set_output(solution.weight, solution.bias)
    held_out = None if scores is None else (scores.to(module.mean), distinct.labels[rows])
    return OutputFit(solution.strength, solution.explained_scatter, held_out)
