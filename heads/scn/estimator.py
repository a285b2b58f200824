"""Stochastic configuration networks with random or searched nodes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from heads.fitted import SigmoidLayer
from heads.numerics.nodes import NodeInputs, fit_output_layer
from heads.numerics.ridge import Strength
from heads.prototypes.fitted import PrototypeLayer
from heads.prototypes.head import PrototypeHead
from heads.prototypes.space import PrototypeSpace
from heads.scn.basis import Basis
from heads.scn.candidates import DrawnNodes, PrototypeNodes, SearchedNodes
from heads.search import SearchName
from heads.searching import NO_SEARCH_REASON, Budget
from heads.task import Task

NodeSource = DrawnNodes | SearchedNodes | PrototypeNodes
DEFAULT_NODE_COUNT, DEFAULT_PROTOTYPE_COUNT = 300, 600
NODE_BUDGET = Budget(population=20, iterations=12)
# Isotropic random nodes separate few classes: with 200 classes they lose 12 points of accuracy.
MAX_UNPROJECTED_CLASSES = 20


@dataclass(repr=False, eq=False, kw_only=True)
class SCNClassifier(PrototypeHead):
    """Adds sigmoid nodes that each reduce the residual by a guaranteed fraction.

    Wang and Li, "Stochastic Configuration Networks: Fundamentals and Algorithms" (2017). With
    `search="sca"` it is the SCA-SCN of "Clothing Classification Method Based on Stochastic
    Configuration Networks". The settings of that paper's search are in brackets.

    Args:
        prototypes: On more than 64 features, center each candidate node on a training row, and add
            direct links to the output. The search then selects the settings that all nodes share,
            and not each node's weights. `components=None` also turns this off [False].
        max_nodes: `L_max`. None uses 600 with prototypes, and otherwise 300. The node count is also
            limited to the number of training rows with prototypes, and otherwise to half of it.
        tolerance: Stop at this training RMSE, which leaves out the direct links.
        scales: Values of `lambda`. Weights lie in `[-lambda, lambda]` for the first value that
            gives a valid node. Prototypes have their own scale, and get one try per value.
        contraction: The last `r`. The best candidate is the same for every `r`, so trying smaller
            values first would select the same node.
        ridge: L2 penalty on the output weights, or "auto" for the lowest leave-one-out error.
        search: The optimizer: "sca", "pso", "bbo", "random", or None to draw nodes at random.
        candidates: `T_max`, the number of candidates per node, with prototypes or without a search.
        growth_rows: Size of the stratified sample that selects the nodes and gives the training
            RMSE. None uses all rows. The output weights are always fitted on all rows.
        population: Number of individuals in a search. None uses 8 with prototypes, and
            otherwise 20 [30].
        iterations: Maximum number of iterations of a search. None uses 4 with prototypes, and
            otherwise 12 [100].
        nodes_per_round: Number of nodes that are selected from one sample of rows [1].
        search_rows: Candidates are scored on this many rows, resampled each round [None: all].
        components: Search along the class directions and this many principal components [None: all
            features]. Above 20 classes, nodes drawn without a search use these directions too.
        orthogonal: A search scores only the component of a candidate that is orthogonal to earlier
            nodes [False]. Prototypes are always scored in this way.
        patience: Stop a search once this many iterations bring no improvement. None disables it.
        max_seconds: Time limit for searching and adding nodes. It makes the result
            depend on the machine.
        search_options: The optimizer's own arguments, such as `{"amplitude": 1.0}` for SCA.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `PrototypeLayer` or `SigmoidLayer`.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        n_nodes_: Number of nodes.
        curves_: `"training_rmse"` by node count, starting at 0 nodes.
        details_: `"nodes"`, the node count, and `"ridge"`, the penalty that was used. With
            prototypes, also `"whitening"`, `"sharpness"` and `"link_weight"`.
        val_answers_: None.
    """

    max_nodes: PositiveInt | None = None
    tolerance: NonNegativeFloat = 1e-3
    scales: Annotated[Sequence[PositiveFloat], Field(min_length=1)] = (0.5, 1, 5, 10, 30, 50, 100)
    contraction: Annotated[float, Field(gt=0, lt=1)] = 0.999999
    ridge: Strength = "auto"
    search: SearchName | None = "sca"
    candidates: PositiveInt = 20
    growth_rows: Annotated[int, Field(ge=2)] | None = 60_000
    prototypes: bool = True
    nodes_per_round: PositiveInt = 15
    search_rows: PositiveInt | None = 2048
    components: NonNegativeInt | None = 24
    orthogonal: bool = True

    def get_unused_parameters(self) -> dict[str, str]:
        """Return the reason why each ineffective constructor parameter has no effect, by name."""
        unused = super().get_unused_parameters()
        unused.pop("max_seconds", None)  # It also limits the growth of the network.
        if self._allows_prototypes():
            unused.pop("search_rows", None)
            return unused
        if self.search:
            return unused | {"candidates": "the head has a search"}
        return unused | dict.fromkeys(("nodes_per_round", "orthogonal"), NO_SEARCH_REASON)

    def _allows_prototypes(self) -> bool:
        return self.prototypes and self.components is not None

    def _fit(self, task: Task) -> SigmoidLayer | PrototypeLayer:
        deadline = time.monotonic() + (self.max_seconds or torch.inf)
        if self._allows_prototypes() and (space := self._find_prototype_space(task)):
            return self._fit_prototypes(space, task, deadline)
        growth_task = task.sample_rows(self.growth_rows)
        inputs = NodeInputs.from_features(growth_task.features)
        if self.components is not None and (self.search or task.classes > MAX_UNPROJECTED_CLASSES):
            inputs = inputs.project_to_class_subspace(growth_task.targets, self.components)
        # Closer to one node per row, selected nodes fit noise that leave-one-out cannot detect.
        capacity = min(self.max_nodes or DEFAULT_NODE_COUNT, len(growth_task.labels) // 2)
        nodes = self._grow_network(
            self._build_node_source(inputs, task), capacity, growth_task, deadline
        )
        # Without any node, a constant one makes the head predict the class priors.
        nodes = nodes or [torch.zeros_like(inputs.values[:1])]
        module = SigmoidLayer(**inputs.build_layer_tensors(torch.cat(nodes)))
        self.details_["ridge"] = fit_output_layer(module, task, self.ridge).ridge
        return module

    def _fit_prototypes(self, space: PrototypeSpace, task: Task, deadline: float) -> PrototypeLayer:
        growth_task = task.sample_rows(self.growth_rows)
        capacity = min(self.max_nodes or DEFAULT_PROTOTYPE_COUNT, len(growth_task.labels))
        settings = self._select_settings(space, task, capacity, self.search_rows)
        inputs = pad(
            space.compute_directions(growth_task.features, settings).float(), (0, 1), value=1
        )
        source = PrototypeNodes(
            inputs,
            task.generator,
            settings,
            self.candidates,
            self.nodes_per_round,
            self.search_rows,
        )
        nodes = self._grow_network(source, capacity, growth_task, deadline) or [
            torch.zeros_like(inputs[:1])
        ]
        module = space.build_layer(torch.cat(nodes), settings, task.features)
        self._fit_readout(module, task, self.ridge)
        return module

    @torch.inference_mode()  # The loop runs many small operations, and this cuts their overhead.
    def _grow_network(
        self, source: NodeSource, capacity: int, task: Task, deadline: float
    ) -> list[Tensor]:
        """Select at most `capacity` nodes from `source`, and return them, each `[1, width]`."""
        basis, row_count = Basis(task.targets, capacity, self.contraction), len(task.labels)
        selected_nodes: list[Tensor] = []
        while basis.node_count < capacity and basis.energies[-1] > self.tolerance**2 * row_count:
            for scale in self.scales:
                nodes, outputs = source.propose_nodes(basis, scale, capacity - basis.node_count)
                if accepted_indices := basis.add_nodes(outputs):
                    selected_nodes += [nodes[index : index + 1] for index in accepted_indices]
                    break
            else:
                break
            task.progress(basis.node_count, capacity)
            if time.monotonic() > deadline:
                break
        self.details_["nodes"] = self.n_nodes_ = basis.node_count
        self.curves_["training_rmse"] = [(energy / row_count) ** 0.5 for energy in basis.energies]
        return selected_nodes

    def _build_node_source(self, inputs: NodeInputs, task: Task) -> DrawnNodes | SearchedNodes:
        budget = self._get_budget(NODE_BUDGET)
        if (optimizer := self.build_optimizer(budget.iterations)) is None:
            return DrawnNodes(inputs.values, task.generator, self.candidates)
        return SearchedNodes(
            inputs.values,
            task.generator,
            optimizer,
            budget.population,
            self.nodes_per_round,
            self.search_rows,
            self.orthogonal,
        )
