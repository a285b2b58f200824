"""The linear probe, which is the baseline for the other heads."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from heads.base import Head
from heads.fitted import Linear
from heads.numerics.scaling import Covariance, compute_standardization
from heads.task import Task

WHITENING_ROW_COUNT, WHITENED_AXIS_COUNT = 4096, 128
TOLERANCE_WIDTH = 512


@dataclass(repr=False, eq=False, kw_only=True)
class LinearClassifier(Head):
    """Multinomial logistic regression on standardized features, solved by L-BFGS.

    Args:
        C: Inverse strength of the L2 penalty, as in scikit-learn's `LogisticRegression`.
        max_iter: Maximum number of L-BFGS iterations.
        tol: Stop once no component of the preconditioned gradient exceeds this. Above 512 features,
            it is scaled by `sqrt(512 / feature_count)`.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `Linear` module.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        n_iter_: Number of L-BFGS iterations.
        curves_: `"loss"`, the objective at each evaluation.
        details_: Empty.
        val_answers_: None.
    """

    C: PositiveFloat = 0.1
    max_iter: PositiveInt = 200
    tol: PositiveFloat = 1e-4

    def _fit(self, task: Task) -> Linear:
        mean, scale = compute_standardization(task.features)
        row_count, width = task.features.shape
        # Samples are on the last axis: BLAS is several times slower with a few classes there.
        columns = torch.ones(width + 1, row_count, device=mean.device)
        for block, output_block in zip(
            task.features.split(256), columns.split(256, dim=1), strict=True
        ):
            output_block[:-1] = (block - mean).mul_(scale).T
        penalty = 1 / (self.C * row_count)
        # Embeddings are strongly correlated. Solving in whitened coordinates leaves the optimum
        # where it is and takes several times fewer iterations, even if the whitening is rough.
        sample = columns[:-1, :: -(-row_count // WHITENING_ROW_COUNT)].contiguous().T
        whiten = Covariance.estimate(sample, WHITENED_AXIS_COUNT).build_power_operator(
            -0.5, 30 * penalty
        )

        def precondition(rows: Tensor) -> Tensor:
            return torch.cat([whiten(rows[:, :-1]), rows[:, -1:]], dim=1)

        parameters = columns.new_zeros(task.classes, width + 1)
        solver = torch.optim.LBFGS(
            [parameters],
            max_iter=self.max_iter,
            # In a wide input, the gradient norm is spread over more components.
            tolerance_grad=self.tol * min(1, TOLERANCE_WIDTH / width) ** 0.5,
            history_size=10,
            line_search_fn="strong_wolfe",
        )
        labels, minus_ones = task.labels[None], columns.new_full((1, row_count), -1)
        losses = self.curves_["loss"] = []

        def evaluate_objective() -> Tensor:
            weight = precondition(parameters)
            log_probabilities = (weight @ columns).log_softmax(dim=0)
            cross_entropy = -log_probabilities.gather(0, labels).double().mean()
            errors = log_probabilities.exp_().scatter_add_(0, labels, minus_ones)
            weight[:, -1] = 0  # The bias is not penalized.
            parameters.grad = precondition(
                weight.addmm(errors, columns.T, beta=penalty, alpha=1 / row_count)
            )
            loss = cross_entropy + penalty / 2 * weight.square().sum()
            losses.append(loss.item())
            task.progress(min(len(losses), self.max_iter), self.max_iter)
            return loss

        solver.step(evaluate_objective)
        self.n_iter_ = solver.state[parameters]["n_iter"] or 1
        weight = precondition(parameters).T
        return Linear(mean=mean, weight=scale[:, None] * weight[:-1], bias=weight[-1].to(mean))
