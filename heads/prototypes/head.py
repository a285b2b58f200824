"""The steps that all heads with prototype nodes share."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from heads.numerics.nodes import fit_output_layer
from heads.numerics.ridge import Strength
from heads.prototypes.fitted import PrototypeLayer
from heads.prototypes.proxy import SettingsProxy
from heads.prototypes.readout import select_correction
from heads.prototypes.space import SETTING_COUNT, NodeSettings, PrototypeSpace
from heads.searching import Budget, SearchingHead
from heads.task import Task

# With fewer features or independent directions, a row's length is too informative to be discarded.
MIN_FEATURE_COUNT, MIN_EFFECTIVE_RANK = 65, 6
DEFAULT_NODE_COUNT = 1024
SETTINGS_BUDGET = Budget(population=8, iterations=4)


@dataclass(repr=False, eq=False, kw_only=True)
class PrototypeHead(SearchingHead):
    """Base class of the heads that fit a `PrototypeLayer` on wide feature vectors."""

    @staticmethod
    def _find_prototype_space(task: Task) -> PrototypeSpace | None:
        """Return the coordinates of the nodes, or None if `task` does not suit prototypes."""
        if task.features.shape[1] < MIN_FEATURE_COUNT:
            return None
        space = PrototypeSpace.from_features(task.features)
        return space if space.effective_rank >= MIN_EFFECTIVE_RANK else None

    def _select_settings(
        self, space: PrototypeSpace, task: Task, node_count: int, max_rows: int | None
    ) -> NodeSettings:
        """Return the searched settings or, without a search, the defaults."""
        position = [0.0] * SETTING_COUNT
        if self.search:
            budget = self._get_budget(SETTINGS_BUDGET)
            # Forked, so that the search does not change which rows become prototypes.
            task = task.fork_generator()
            proxy = SettingsProxy(space, task, node_count, max_rows)
            start = _draw_initial_population(budget.population, task.generator)
            best = self._run_search(
                proxy.compute_costs, 1, start, 1.0, task, budget, can_replay=False
            )
            position = best.tolist()
        settings = NodeSettings.decode(position, task.classes)
        self.details_ |= settings._asdict()
        del self.details_["penalty"]  # The output layer selects its own.
        return settings

    def _fit_drawn_prototypes(
        self,
        space: PrototypeSpace,
        task: Task,
        node_count: int | None,
        max_rows: int | None,
        ridge: Strength = "auto",
    ) -> PrototypeLayer:
        """Fit a layer whose prototypes are a stratified sample of at most `node_count` rows."""
        node_count = min(node_count or DEFAULT_NODE_COUNT, len(task.labels))
        settings = self._select_settings(space, task, node_count, max_rows)
        prototypes = space.compute_directions(task.features[task.draw_rows(node_count)], settings)
        module = space.build_layer(settings.build_nodes(prototypes), settings, task.features)
        self._fit_readout(module, task, ridge)
        return module

    def _fit_readout(self, module: PrototypeLayer, task: Task, ridge: Strength) -> None:
        """Fit the output layer. If it has held-out scores, also correct it by those."""
        self.details_["ridge"], scatter, held_out = fit_output_layer(
            module, task, ridge, hold_out=True
        )
        if held_out is None:
            return
        scores, labels = held_out
        correction = select_correction(scores, labels, scatter, task.labels.bincount())
        module.set_output(module.weight @ correction.weight, correction.apply(module.bias[None])[0])
        self._held_out_sample = correction.apply(scores), labels


def _draw_initial_population(population: int, generator: torch.Generator) -> Tensor:
    """Return the defaults, then a Latin hypercube sample: BBO only recombines initial values."""
    shape = (2, population - 1, SETTING_COUNT)
    orders, offsets = torch.rand(shape, generator=generator, device=generator.device)
    return pad(2 * (orders.argsort(dim=0) + offsets) / (population - 1) - 1, (0, 0, 1, 0))
