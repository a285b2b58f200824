"""A multilayer perceptron that a population optimiser trains, without gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from heads.fitted import SigmoidLayer
from heads.numerics.nodes import NodeInputs, fit_output_layer
from heads.numerics.ridge import solve_batched_ridge
from heads.prototypes.fitted import PrototypeLayer
from heads.prototypes.head import PrototypeHead
from heads.search import SearchName, uniform
from heads.searching import Budget
from heads.task import Task

WEIGHT_BUDGET = Budget(population=30, iterations=40)
MAX_UNPROJECTED_WIDTH = 64
SUBSPACE_COMPONENTS = 24
MIN_NODE_COUNT = 33
# Search cost is quadratic in the node count, and with 50,000 weights a search gains nothing.
MAX_SEARCHED_NODES = 64
# The penalty while searching, as a fraction of the hidden outputs' mean eigenvalue.
SEARCH_RIDGE = 1.0


@dataclass(repr=False, eq=False, kw_only=True)
class SwarmMLPClassifier(PrototypeHead):
    """One layer of sigmoid nodes. With `search="bbo"` it is the BBO-MLP of its paper.

    Args:
        prototypes: On more than 64 features, center each node on a training row, and add direct
            links to the output. The search then selects the settings that all nodes share, and not
            their weights. It requires a solved readout and `components=None`.
        hidden: Number of nodes. None uses 1,024 prototypes, but at most one per row. Otherwise it
            uses `2n + 1` for `n` inputs, and at least 33. With a solved readout and more than 129
            such nodes, only 64 are searched, to fit the residual of the others.
        readout: "solved" searches only the hidden layer, and computes each individual's output
            weights by ridge regression. "searched" searches those too, as in the paper.
        loss: For a searched readout, "mse" on sigmoid outputs, as in the paper, or "cross_entropy".
        bound: Without prototypes, weights lie in `[-bound, bound]`.
        grid: The initial population's weights are multiples of this; 0 leaves them unrounded.
        components: Reduce the features to this many principal components. With None and no
            prototypes, more than 64 are reduced to one direction per class and 24 components.
        kept_columns: Number of leading features that are excluded from that reduction.
        whiten: Scale those components to equal variance. Otherwise they keep their proportions.
        search_rows: Size of the stratified sample that the search uses. None uses all rows. With
            prototypes it has at most 1,024 rows.
        search: The optimizer: "sca", "pso", "bbo", "random", or None for no search.
        population: Number of individuals in a search. None uses 8 with prototypes, otherwise 30.
        iterations: Maximum number of iterations. None uses 4 with prototypes, otherwise 40.
        patience: Stop a search once this many iterations bring no improvement. None disables it.
        max_seconds: Time limit for searching, which makes the result depend on the machine.
        search_options: The optimizer's own arguments, such as `{"inertia": (0.3, 0.3)}` for PSO.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `PrototypeLayer` or `SigmoidLayer`.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: With a search, `"search_cost"`: the lowest cost by iteration.
        details_: `"hidden"`, the node count; `"iterations"` with a search; `"ridge"` with a solved
            readout; `"whitening"`, `"sharpness"` and `"link_weight"` with prototypes.
        val_answers_: None.
    """

    search: SearchName | None = "bbo"
    prototypes: bool = True
    hidden: PositiveInt | None = None
    readout: Literal["solved", "searched"] = "solved"
    loss: Literal["mse", "cross_entropy"] = "cross_entropy"
    bound: PositiveFloat = 0.25
    grid: NonNegativeFloat = 0.0
    components: PositiveInt | None = None
    kept_columns: NonNegativeInt = 0
    whiten: bool = True
    search_rows: PositiveInt | None = 1024

    def get_unused_parameters(self) -> dict[str, str]:
        """Return the reason why each ineffective constructor parameter has no effect, by name."""
        unused = super().get_unused_parameters()
        if self.readout == "solved":
            unused["loss"] = "the readout is solved"
        if not self.components:
            unused |= dict.fromkeys(("kept_columns", "whiten"), "components is not set")
        return unused

    def _fit(self, task: Task) -> SigmoidLayer | PrototypeLayer:
        allows_prototypes = self.prototypes and self.readout == "solved" and not self.components
        if allows_prototypes and (space := self._find_prototype_space(task)):
            layer = self._fit_drawn_prototypes(space, task, self.hidden, self.search_rows)
            self.details_["hidden"] = len(layer.hidden_bias)
            return layer
        return self._fit_searched_weights(task)

    def _fit_searched_weights(self, task: Task) -> SigmoidLayer:
        inputs, budget = self._build_node_inputs(task), self._get_budget(WEIGHT_BUDGET)
        node_count = self.hidden or max(2 * inputs.width - 1, MIN_NODE_COUNT)
        sample = task.replace_features(inputs.values).sample_rows(self.search_rows)
        is_partial_search = self.readout == "solved" and node_count > 2 * MAX_SEARCHED_NODES + 1
        searched_count = MAX_SEARCHED_NODES if is_partial_search else node_count
        fixed_nodes = uniform(
            (node_count - searched_count, inputs.width), self.bound, task.generator
        )
        dimension = searched_count * inputs.width + (self.readout == "searched") * task.classes * (
            node_count + 1
        )
        start = uniform((budget.population, dimension), self.bound, task.generator)
        if self.grid:
            start = (start / self.grid).round() * self.grid
        cost = self.build_cost_function(
            sample, searched_count, _compute_residual(sample, fixed_nodes)
        )
        value_count = len(sample.labels) * searched_count
        best = self._run_search(cost, value_count, start, self.bound, task, budget)

        self.details_["hidden"] = node_count
        hidden, output = _split_layers(torch.stack([best, start[0]]), searched_count, inputs.width)
        layer, initial_layer = (
            inputs.build_layer_tensors(torch.cat([searched_nodes, fixed_nodes]))
            for searched_nodes in hidden
        )
        if self.readout == "searched":
            weight, bias = output[0, :, :-1].T.to(inputs.mean), output[0, :, -1].to(inputs.mean)
            return SigmoidLayer(**layer, weight=weight, bias=bias)
        # The searched layer has fitted the rows' noise, which biases leave-one-out. The penalty is
        # therefore selected with the initial random layer.
        ridge = fit_output_layer(SigmoidLayer(**initial_layer), task, "auto").ridge
        module = SigmoidLayer(**layer)
        self.details_["ridge"] = fit_output_layer(module, task, ridge).ridge
        return module

    def _build_node_inputs(self, task: Task) -> NodeInputs:
        inputs = NodeInputs.from_features(task.features)
        if self.components:
            inputs = inputs.project_to_principal_axes(
                self.components, self.kept_columns, self.whiten
            )
        elif task.features.shape[1] > MAX_UNPROJECTED_WIDTH:
            inputs = inputs.project_to_class_subspace(task.targets, SUBSPACE_COMPONENTS)
        return inputs

    def build_cost_function(
        self, task: Task, node_count: int, regression_targets: Tensor | None = None
    ) -> Callable[[Tensor], Tensor]:
        """Build the cost function of the search.

        Args:
            task: Its features, `[row_count, width]`, end in a column of ones for the bias.
            node_count: Number of hidden nodes in an individual.
            regression_targets: `[row_count, class_count]`. None uses the one-hot labels.

        Returns:
            A function from positions, `[population, dimension]`, to costs, `[population]`.
        """
        columns = task.features.T.contiguous()
        targets = (
            task.targets if regression_targets is None else regression_targets
        ).T.contiguous()
        scratch = columns.new_empty(0)  # Reused: page faults would cost more than the product.

        def compute_cost(positions: Tensor) -> Tensor:
            hidden, output = _split_layers(positions, node_count, len(columns))
            # One product for the whole population: [population, node_count, row_count].
            torch.mm(hidden.flatten(0, 1), columns, out=scratch.resize_(0))
            activations = scratch.sigmoid_().view(len(positions), node_count, -1)
            if self.readout == "solved":
                return solve_batched_ridge(
                    activations.mT, targets.T, SEARCH_RIDGE
                ).cross_validation_error
            scores = torch.baddbmm(output[..., -1:], output[..., :-1], activations)
            if self.loss == "mse":
                return scores.sigmoid_().sub_(targets).square_().mean(dim=(1, 2))
            return -(scores.log_softmax(dim=1) * targets).sum(dim=(1, 2)) / targets.shape[1]

        return compute_cost


def _compute_residual(task: Task, nodes: Tensor) -> Tensor:
    """Return the targets minus their ridge fit on the outputs of `nodes`."""
    if not len(nodes):
        return task.targets
    outputs = (task.features @ nodes.T).sigmoid_()
    return (
        task.targets
        - outputs @ solve_batched_ridge(outputs[None], task.targets, SEARCH_RIDGE).weight[0]
    )


def _split_layers(positions: Tensor, node_count: int, width: int) -> tuple[Tensor, Tensor]:
    """Split `positions` into the hidden and the output layer, each with its biases last.

    Their shapes are `[population, node_count, width]` and
    `[population, class_count, node_count + 1]`.
    """
    hidden, output = positions[:, : node_count * width], positions[:, node_count * width :]
    class_count = output.shape[1] // (node_count + 1)
    return hidden.unflatten(1, (node_count, width)), output.unflatten(
        1, (class_count, node_count + 1)
    )
