"""The cost by which a search ranks the settings of prototype nodes."""

import torch
from torch import Tensor

from heads.numerics.calibration import compute_calibrated_loss
from heads.numerics.leave_one_out import compute_leave_one_out_scores
from heads.prototypes.fitted import normalize_coordinates
from heads.prototypes.space import NodeSettings, PrototypeSpace
from heads.task import Task

MAX_PROXY_ROWS, ROWS_PER_CLASS, MIN_PROXY_NODES = 1024, 24, 128
# Added to the summed log loss for each unit of squared distance from the defaults, so that a few
# rows cannot move the settings far.
DISTANCE_COST = 25.0


class SettingsProxy:
    """A small copy of the layer, on a sample of the classes and rows, scored by leave-one-out.

    Args:
        space: The coordinates of the nodes.
        task: The training data.
        node_count: The size of the full layer. The copy keeps its ratio of nodes to rows, down to
            `MIN_PROXY_NODES` nodes.
        max_rows: Maximum size of the sample, if it is below `MAX_PROXY_ROWS`.
    """

    def __init__(
        self, space: PrototypeSpace, task: Task, node_count: int, max_rows: int | None
    ) -> None:
        row_count = min(max_rows or MAX_PROXY_ROWS, MAX_PROXY_ROWS)
        sample = task.select_distinct_rows()
        if len(sample.labels) > row_count:
            class_size = min(ROWS_PER_CLASS, len(sample.labels) // task.classes)
            sample = sample.sample_classes(max(2, row_count // class_size))
        sample = sample.sample_rows(row_count)
        scaled_count = node_count * len(sample.labels) // len(task.labels)
        self._prototype_rows = sample.draw_rows(min(node_count, max(scaled_count, MIN_PROXY_NODES)))
        self._space, self._rotated = space, space.rotate_rows(sample.features)
        self._labels, self._targets = sample.labels, sample.targets.to(self._rotated)
        self._class_count = task.classes
        # Fewer classes favor the nodes over the links, so their evidence counts for less.
        self._distance_cost = DISTANCE_COST * task.classes / sample.classes / len(sample.labels)
        self._costs: dict[tuple[float, ...], float] = {}

    def compute_costs(self, positions: Tensor) -> Tensor:
        """Return the cost of each row of `positions`, `[population, SETTING_COUNT]`."""
        keys = [tuple(position) for position in positions.tolist()]
        for key in keys:
            if key not in self._costs:  # BBO repeats its habitats.
                loss = self.compute_loss(NodeSettings.decode(key, self._class_count))
                distance = sum(value**2 for value in key)
                self._costs[key] = loss + self._distance_cost * distance
        return positions.new_tensor([self._costs[key] for key in keys])

    def compute_loss(self, settings: NodeSettings) -> float:
        """Return the mean leave-one-out log loss of the copy with `settings`."""
        if len(self._labels) < 2:
            return 0.0
        directions = normalize_coordinates(self._rotated, self._space.compute_gains(settings))
        nodes = settings.build_nodes(directions[self._prototype_rows])
        activations = torch.addmm(nodes[:, -1], directions, nodes[:, :-1].T).sigmoid_()
        link_scale = settings.compute_link_scale(activations)
        design = torch.cat([activations, directions * link_scale], dim=1)
        design -= design.mean(dim=0)
        design *= (len(design) / design.square().sum().clamp(min=1e-12)).sqrt()
        scores = compute_leave_one_out_scores(design, self._targets, settings.penalty)
        return compute_calibrated_loss(scores, self._labels)
