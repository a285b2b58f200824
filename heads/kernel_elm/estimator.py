"""The kernel extreme learning machine: the strongest head on a few hundred embeddings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from heads.base import Head
from heads.fitted import FittedHead
from heads.kernel_elm.fitted import CosineKernel
from heads.kernel_elm.tuning import fit_layered_kernel
from heads.numerics.ridge import add_lower_gram, compute_normal_equations, solve_cholesky
from heads.numerics.scaling import compute_standardization
from heads.task import Task

# Maximum fraction of the squared error that damping against rounding errors may account for.
MAX_DAMPING_FRACTION = 5e-4


@dataclass(repr=False, eq=False, kw_only=True)
class KernelELMClassifier(Head):
    """Ridge regression in a kernel's feature space (Huang, Zhou, Ding and Zhang, 2012).

    The kernel is `exp(sharpness * (cos - 1))`, where `cos` is the cosine between standardized
    features. A 1 is appended to each row, so that low-dimensional inputs keep their magnitude.

    Args:
        sharpness: Rate at which the kernel decays with the angle.
        C: Inverse of the ridge penalty. With "auto", it and the sharpness are selected by the log
            loss of leave-one-group-out scores, which also set the temperature.
        max_centres: Above this many rows, a stratified sample spans the solution (Nystrom's
            method), so that time and memory grow only linearly. All rows still count in the fit.
        layer_shape: `(pass_count, group_count, width)` if the columns are a network's layers. Each
            group then gets its own cosine and a selected weight, and each pass its own stage.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `CosineKernel`, or a `LayeredKernel` if settings are selected.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: Empty.
        details_: The selected settings, if any.
        held_out_scores_: If settings are selected, each training row's scores from a fit without
            its group, `[row_count, class_count]`.
        val_answers_: None.
    """

    sharpness: PositiveFloat = 1.0
    C: PositiveFloat | Literal["auto"] = 10.0
    max_centres: PositiveInt = 3000
    layer_shape: tuple[Annotated[int, Field(ge=1, le=2)], PositiveInt, PositiveInt] | None = None

    def set_input_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Set `layer_shape` if the only input is `layers`.

        Args:
            shapes: Per-image shape of each input, by input name, in column order.
        """
        if list(shapes) == ["layers"]:
            pass_count, group_count, width = shapes["layers"]
            self.layer_shape = pass_count, group_count, width

    def has_held_out_scores(self) -> bool:
        """Return whether settings are selected, which takes leave-one-group-out scores."""
        return self.C == "auto" or self.layer_shape is not None

    def _fit(self, task: Task) -> FittedHead:
        if not self.has_held_out_scores():
            return self._fit_fixed_kernel(task)
        shape = self.layer_shape or (1, 1, task.features.shape[1])
        if math.prod(shape) != task.features.shape[1]:
            raise ValueError(
                f"layer_shape must describe the {task.features.shape[1]} columns of X; got {shape}."
            )
        penalty = None if self.C == "auto" else 1 / self.C
        module, self.held_out_scores_, self.details_ = fit_layered_kernel(
            task, shape, self.sharpness, penalty, self.max_centres
        )
        return module

    def _fit_fixed_kernel(self, task: Task) -> CosineKernel:
        mean, scale = compute_standardization(task.features)
        module = CosineKernel(mean=mean, scale=scale, sharpness=mean.new_tensor(self.sharpness))
        centers = module.compute_directions(task.sample_rows(self.max_centres).features - mean)
        module.register_buffer("centres", centers)
        kernel = centers.new_zeros(len(centers), len(centers), dtype=torch.float64)
        add_lower_gram(kernel, centers.T)
        module.apply_kernel(kernel)  # Only the lower triangle is valid, and only it is read.
        if len(centers) == len(task.labels):
            module.set_output(*self._solve_exact(kernel, task.targets.double(), mean.dtype))
        else:
            module.set_output(*self._solve_nystrom(kernel, module, task, mean.dtype))
        return module

    def _solve_exact(
        self, kernel: Tensor, targets: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Solve `(K + I / C) w + b = y`. The bias has no penalty, so the weights sum to zero."""
        penalty = max(1 / float(self.C), 10 * _estimate_rounding_error(kernel, dtype))
        solution_columns, _ = _solve_damped(kernel, pad(targets, (1, 0), value=1), penalty)
        bias = solution_columns[:, 1:].sum(dim=0) / solution_columns[:, 0].sum()
        return solution_columns[:, 1:] - solution_columns[:, :1] * bias, bias

    def _solve_nystrom(
        self, kernel: Tensor, module: CosineKernel, task: Task, product_dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Solve least squares on the kernel values, with the penalty `w' K w / C`."""
        targets = task.targets.double()
        targets -= (frequencies := targets.mean(dim=0))
        gram, right_hand_side, mean = compute_normal_equations(
            lambda rows: module.expand_features(rows - module.mean),
            task.features,
            targets,
            product_dtype,
        )
        rounding_error = _estimate_rounding_error(
            gram, product_dtype
        ) / 4 + _estimate_rounding_error(kernel, module.mean.dtype) / float(self.C)
        weight, damping = _solve_damped(
            gram.add_(kernel, alpha=1 / float(self.C)), right_hand_side, rounding_error
        )
        # Low-dimensional features need directions that are below float32's rounding error.
        is_overdamped = (
            damping * weight.square().sum() > MAX_DAMPING_FRACTION * targets.square().sum()
        )
        if is_overdamped and product_dtype != torch.float64:
            return self._solve_nystrom(kernel, module, task, torch.float64)
        return weight, frequencies - mean @ weight


def _estimate_rounding_error(gram: Tensor, dtype: torch.dtype) -> float:
    """Estimate the norm of the rounding error of a Gram matrix that was computed in `dtype`."""
    return torch.finfo(dtype).eps * float(gram.trace()) / math.sqrt(len(gram))


def _solve_damped(system: Tensor, right_hand_side: Tensor, damping: float) -> tuple[Tensor, float]:
    """Return the solution and its damping, which is raised while `system` is indefinite."""
    for _ in range(20):
        if (solution := solve_cholesky(system, right_hand_side, damping)) is not None:
            return solution, damping
        damping = 10 * damping + 1e-12
    raise ValueError(
        f"X is too large to standardize: the kernel system is indefinite at {damping=:.3g}."
    )
