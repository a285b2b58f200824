"""Scoring the settings of a stacked ELM-LRF, and solving its output layer in blocks."""

import torch
from torch import Tensor

from heads.elm_lrf.proxy import compute_holdout_error, estimate_error
from heads.elm_lrf.stack import FieldLayer, StackedFields, apply_layers
from heads.elm_lrf.stack_layers import StackPlan
from heads.numerics.ridge import solve_ridge
from heads.task import Task

# The number of input values in the images from which layers are drawn, and in a batch.
SAMPLE_VALUE_COUNT, BATCH_VALUE_COUNT = 3 * 2**20, 3 * 2**18
MIN_SAMPLE_SIZE, VARIANCE_SAMPLE_SIZE = 16, 128
# If the rows are so few that they set the size of the system, a block is this much wider.
DUAL_WIDTH_FACTOR = 4


def sample_images(module: StackedFields, task: Task, value_count: int) -> Tensor:
    """Return random centered images with about `value_count` values in total."""
    order = torch.randperm(len(task.labels), generator=task.generator, device=task.labels.device)
    rows = order[: max(MIN_SAMPLE_SIZE, value_count // task.features.shape[1])]
    return module.list_views(task.features[rows])[0]


class StackProxy:
    """Scores search positions by a narrow stack, with the same random draws for each.

    Args:
        module: Gives the shape and the mean of the images.
        plan: The sizes of the full stack.
        task: The rows that the search sees.
    """

    def __init__(self, module: StackedFields, plan: StackPlan, task: Task) -> None:
        self._module, self._plan, self._task = module, plan.create_proxy(), task
        self._sample = sample_images(module, task, SAMPLE_VALUE_COUNT // 8)

    def estimate_errors(self, positions: Tensor) -> Tensor:
        """Return the generalized cross-validation error of each row of `positions`."""
        tables = (self._compute_features(position, self._task)[0] for position in positions)
        return torch.cat([estimate_error(table, self._task.targets) for table in tables])

    def compute_holdout_errors(self, positions: Tensor, holdout: Task) -> Tensor:
        """Return the squared error on `holdout` of each row of `positions`."""
        errors = []
        for position in positions:
            table, holdout_table = self._compute_features(position, self._task, holdout)
            errors.append(
                compute_holdout_error(table, self._task.targets, holdout_table, holdout.targets)
            )
        return torch.cat(errors)

    def _compute_features(self, position: Tensor, *tasks: Task) -> list[Tensor]:
        """Return the features of each task, `[1, row_count, width]`."""
        generator = torch.Generator(position.device)
        generator.manual_seed(self._task.generator.initial_seed())
        layers = self._plan.draw_layers(self._sample, position.tolist(), generator)
        tables = []
        for task in tasks:
            batches = task.features.split(_compute_batch_size(task))
            maps = [apply_layers(layers, self._module.list_views(batch)[0]) for batch in batches]
            tables.append(torch.cat(maps).flatten(1)[None])
        return tables


def fit_output_in_blocks(module: StackedFields, task: Task, C: float, block_size: int) -> None:
    """Set the output layer by one sweep of block coordinate descent on the ridge problem.

    Each block of the last layer's filters is solved exactly, for the residual that the earlier
    blocks leave. Memory therefore does not grow with the number of filters.

    Args:
        module: A stack with all its layers.
        task: The training data.
        C: The features' total variance divided by the ridge penalty.
        block_size: The largest linear system has at most about this many unknowns per class.
    """
    *inner_layers, last = module.get_layers()
    row_count, window_count = len(task.labels), len(last.row_weights) * len(last.column_weights)
    max_width = block_size * (DUAL_WIDTH_FACTOR if row_count <= block_size else 1)
    block_count = -(-last.filters.shape[1] // max(1, max_width // window_count))
    batch_size = _compute_batch_size(task)
    maps = _compute_inner_maps(module, inner_layers, task, batch_size, 1 + block_count)
    sample = _average_views(last, maps[:: -(-row_count // VARIANCE_SAMPLE_SIZE)])
    strength = max(float(sample.var(dim=0, correction=0).sum()), 1e-12) / C
    residual, weights, bias = task.targets, [], task.targets.new_zeros(task.classes)
    for index, filters in enumerate(last.filters.tensor_split(block_count, dim=1), start=1):
        layer = last._replace(filters=filters.contiguous())
        design = residual.new_empty(row_count, window_count * filters.shape[1])
        for start in range(0, row_count, batch_size):
            rows = slice(start, start + batch_size)
            design[rows] = _average_views(layer, maps[rows])
            task.progress(index * row_count + start, (1 + block_count) * row_count)
        solution = solve_ridge(lambda block: block, design, residual, strength, torch.float32)
        weight, block_bias = solution.weight.float(), solution.bias.float()
        residual, bias = residual - design @ weight - block_bias, bias + block_bias
        weights.append(weight.unflatten(0, (window_count, -1)))
        del design  # Before the next one is allocated.
    module.set_output(torch.cat(weights, dim=1).flatten(0, 1), bias)


def _compute_batch_size(task: Task) -> int:
    return max(1, BATCH_VALUE_COUNT // task.features.shape[1])


def _compute_inner_maps(
    module: StackedFields, layers: list[FieldLayer], task: Task, batch_size: int, step_count: int
) -> Tensor:
    """Return the last layer's input in float16, `[row_count, view_count, height, width, depth]`."""
    row_count = len(task.labels)
    shape = apply_layers(layers, module.list_views(task.features[:1])[0]).shape[1:]
    maps = task.labels.new_empty(row_count, module.view_count, *shape, dtype=torch.float16)
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        for view_index, view in enumerate(module.list_views(task.features[rows])):
            maps[rows, view_index] = apply_layers(layers, view)
        task.progress(start, step_count * row_count)
    return maps


def _average_views(layer: FieldLayer, maps: Tensor) -> Tensor:
    """Return the features of a result of `_compute_inner_maps`, `[row_count, width]`."""
    return layer.transform_maps(maps.flatten(0, 1)).view(*maps.shape[:2], -1).mean(dim=1)
