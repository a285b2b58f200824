"""Extreme learning machines with local receptive fields, with random or searched filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from heads.base import Data
from heads.elm_lrf.filters import PatchFilters, RandomFilters
from heads.elm_lrf.fitted import Geometry, ReceptiveFields
from heads.elm_lrf.proxy import GRID_SIZE, FilterProxy, compute_holdout_error, estimate_error
from heads.elm_lrf.stack import StackedFields
from heads.elm_lrf.stack_fitting import (
    SAMPLE_VALUE_COUNT,
    StackProxy,
    fit_output_in_blocks,
    sample_images,
)
from heads.elm_lrf.stack_layers import SETTING_COUNT, StackPlan
from heads.numerics.ridge import Strength, solve_ridge
from heads.prototypes.fitted import PrototypeLayer
from heads.prototypes.head import PrototypeHead
from heads.search import SearchName, uniform
from heads.searching import NO_SEARCH_REASON, Budget
from heads.task import Task

Filters = RandomFilters | PatchFilters
DEFAULT_MAPS, DEFAULT_C = 384, 3.0
FILTER_BUDGET = Budget(population=10, iterations=15)
POSITION_BOUND = 3.0
HOLDOUT_FRACTION = 0.25
SCALING_ROW_COUNT = 1000
INNER_STRIDE = 3
# The paper shifts photos of about 250 pixels by 5 before it downscales them.
SHIFT = 5 / 250
SHIFTS = [(y, x) for y in (-SHIFT, 0, SHIFT) for x in (-SHIFT, 0, SHIFT) if y or x]


@dataclass(repr=False, eq=False, kw_only=True)
class ELMLRFClassifier(PrototypeHead):
    """Fixed filters, square-root pooling and ridge regression (Huang, Bai, Kasun and Vong, 2015).

    With `search="pso"` it is the PSO-ELM-LRF of its paper. `X` is `[image_count, height, width]`,
    `[image_count, height, width, channels]`, or either of them flattened. Inputs with up to four
    channels count as pixels, and those with more as a network's feature map.

    With one layer, the search optimizes some filters. With `inner_maps`, it selects how the layers
    whiten, normalize and pool. A quarter of the training images is held out from it, and its result
    replaces the initial one only if it has the lower error on those images.

    A flat vector of more than 64 features has one position, so its "patches" are training rows. The
    head is then a layer of prototype nodes, as `SwarmMLPClassifier` describes.

    Args:
        image_shape: `(height, width, channels)` of a flattened `X`. With None, each row is a
            feature map of one position.
        filters: "patches" are whitened patches of the training images, with rectified responses and
            standardized features. "random" are the paper's: orthogonalized, with neither.
        maps: `K`, the number of filters in the last layer. None uses 384, or 1,024 prototypes.
        inner_maps: The number of filters in each layer before the last.
        field: `r`, the side length of the first layer's filters. None uses 5 for pixels and 1 for a
            feature map.
        pool_stride: Step between pooling windows. None uses a quarter of the response map for
            pixels, and half for a feature map. 1 keeps the map's size, as in the paper. With
            `inner_maps` it applies to those layers, and None uses 3.
        pool_grid: With `inner_maps`, the last layer's number of windows along each axis.
        block_size: With `inner_maps`, the size of the largest linear system. More features are
            solved in blocks, each for the residual of the earlier ones.
        pool_reach: `e`; a window spans `2e + 1` positions. With None, windows overlap slightly.
        C: Inverse of the ridge penalty. None uses 3, or selects it by leave-one-out for prototypes.
        augment: For pixels only. "mirror" also trains on horizontal flips, and predicts from both
            views. "paper" trains on two flips and eight small shifts of each image. "none" disables
            augmentation.
        searched_maps: Number of filters that the search optimizes.
        search_rows: Size of the stratified sample that scores them. None uses all rows.
        search: The optimizer: "sca", "pso", "bbo", "random", or None for no search.
        population: Number of individuals in a search. None uses 10, or 8 for prototypes.
        iterations: Maximum number of iterations of a search. None uses 15, or 4 for prototypes.
        patience: Stop a search once this many iterations bring no improvement. None disables it.
        max_seconds: Time limit for searching, which makes the result depend on the machine.
        search_options: The optimizer's own arguments, such as `{"inertia": (0.3, 0.3)}` for PSO.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `ReceptiveFields`, `StackedFields` or `PrototypeLayer` module.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        image_shape_: `(height, width, channels)` from `X` or `image_shape`, or None.
        curves_: With a search, `"search_cost"`: the lowest cost by iteration.
        details_: With a search, `"iterations"` and `"search_kept"`, which is 1 if its result was
            used and otherwise 0. Prototypes give the settings of `SwarmMLPClassifier` instead.
        val_answers_: None.
    """

    search: SearchName | None = "pso"
    image_shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    filters: Literal["patches", "random"] = "patches"
    maps: PositiveInt | None = None
    field: PositiveInt | None = None
    pool_stride: PositiveInt | None = None
    pool_reach: NonNegativeInt | None = None
    C: PositiveFloat | None = None
    augment: Literal["none", "mirror", "paper"] = "mirror"
    searched_maps: PositiveInt = 48
    search_rows: PositiveInt | None = 2000
    inner_maps: Sequence[PositiveInt] = ()
    pool_grid: PositiveInt = 3
    block_size: PositiveInt = 8192

    def get_unused_parameters(self) -> dict[str, str]:
        """Return the reason why each ineffective constructor parameter has no effect, by name."""
        unused = super().get_unused_parameters()
        if self.inner_maps:
            return unused | dict.fromkeys(("pool_reach", "searched_maps"), "inner_maps is set")
        unused |= dict.fromkeys(("pool_grid", "block_size"), "inner_maps is empty")
        return unused if self.search else unused | {"searched_maps": NO_SEARCH_REASON}

    def check_settings(self, input_names: Sequence[str]) -> None:
        """Require one suitable input, valid `search_options`, and settings that suit a stack.

        Args:
            input_names: Names of the inputs in column order.

        Raises:
            ValueError: If `input_names`, `inner_maps` or `search_options` is invalid.
        """
        if list(input_names) not in (["pixels"], ["feature_map"], ["embedding"]):
            raise ValueError("inputs must be [pixels], [feature_map] or [embedding].")
        if self.inner_maps and (self.filters == "random" or self.augment == "paper"):
            raise ValueError(
                f"inner_maps must be empty with filters={self.filters} and augment={self.augment}."
            )
        super().check_settings(input_names)

    def set_input_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Set `image_shape` to the shape of the first input.

        Args:
            shapes: Per-image shape of each input. The first is `(height, width, channels)`, or
                `(channels,)` for an embedding.
        """
        self.set_params(image_shape=(1, 1, *next(iter(shapes.values())))[-3:])

    def _validate_features(self, X: Data, reset: bool) -> Tensor:
        shape = tuple(getattr(X, "shape", ()))
        if reset:
            self.image_shape_ = (*shape[1:], 1)[:3] if len(shape) in (3, 4) else self.image_shape
        if len(shape) in (3, 4):
            if (*shape[1:], 1)[:3] != self.image_shape_:
                raise ValueError(f"Expected images of shape {self.image_shape_}; got {shape[1:]}.")
            X = X.reshape(shape[0], -1)  # type: ignore[union-attr]
        return super()._validate_features(X, reset)

    def _fit(self, task: Task) -> ReceptiveFields | StackedFields | PrototypeLayer:
        geometry, field_size = self._resolve_geometry(task.features.shape[1])
        if self.inner_maps:
            self.check_settings(["pixels"])
            return self._fit_stack(task, geometry, field_size)
        is_vector = geometry.height * geometry.width == 1
        if is_vector and self.filters == "patches" and (space := self._find_prototype_space(task)):
            ridge: Strength = 1 / self.C if self.C else "auto"
            return self._fit_drawn_prototypes(space, task, self.maps, self.search_rows, ridge)
        return self._fit_single_layer(task, geometry, field_size)

    def _fit_single_layer(self, task: Task, geometry: Geometry, field_size: int) -> ReceptiveFields:
        max_magnitude = torch.stack(task.features.aminmax()).abs().max().clamp(min=1e-12)
        module = ReceptiveFields(
            geometry=torch.tensor(geometry),
            mean=max_magnitude.new_zeros(()),
            input_scale=1 / max_magnitude,
            feature_scale=max_magnitude.new_ones(()),
        )
        sample_images = module.reshape_to_images(task.sample_rows(SCALING_ROW_COUNT).features)
        source: Filters = RandomFilters((geometry.channels, field_size, field_size))
        if self.filters == "patches":
            source = PatchFilters.from_images(
                sample_images, field_size, bool(geometry.normalize), task.generator
            )
        positions = source.draw_positions(self.maps or DEFAULT_MAPS, task.generator)
        if self.search:
            searched_positions = positions[: self.searched_maps]
            searched_positions.copy_(
                self._search_positions(searched_positions, source, module, task)
            )
        filters, offsets = source.build_filters(positions)
        module.register_buffer("filters", filters.to(max_magnitude).contiguous())
        module.register_buffer("offsets", offsets.to(max_magnitude))
        if self.filters == "patches":  # To a total variance of one, so that C suits any width.
            features = module.compute_features(sample_images)
            deviation = features.std(dim=0, correction=0)
            floor = 0.1 * deviation.mean() + 1e-12  # Rare features would otherwise dominate.
            module.feature_scale = 1 / (deviation + floor) / features.shape[1] ** 0.5
        self._fit_output_layer(module, task)
        return module

    def _fit_stack(self, task: Task, geometry: Geometry, field_size: int) -> StackedFields:
        module = StackedFields(
            geometry=torch.tensor([*geometry[:3], 1 + geometry.mirror]),
            mean=task.features.mean().float(),
        )
        stride = self.pool_stride or INNER_STRIDE
        filter_counts = [*self.inner_maps, self.maps or DEFAULT_MAPS]
        plan = StackPlan(filter_counts, field_size, stride, self.pool_grid)
        images, position = sample_images(module, task, SAMPLE_VALUE_COUNT), [0.0] * SETTING_COUNT
        if self.search:  # Forked, so that a search that is not kept changes nothing.
            position = self._search_stack_settings(module, plan, task.fork_generator()).tolist()
        for layer in plan.draw_layers(images, position, task.generator):
            module.append_layer(layer)
        fit_output_in_blocks(module, task, self.C or DEFAULT_C, self.block_size)
        return module

    def _search_stack_settings(self, module: StackedFields, plan: StackPlan, task: Task) -> Tensor:
        """Return the searched position, or zeros if its holdout error is not lower."""
        search_task, holdout_task = self._split_search_rows(task)
        proxy, budget = StackProxy(module, plan, search_task), self._get_budget(FILTER_BUDGET)
        start = uniform((budget.population, SETTING_COUNT), POSITION_BOUND / 2, task.generator)
        start[0] = 0
        best = self._run_search(
            proxy.estimate_errors, 1, start, POSITION_BOUND, task, budget, can_replay=False
        )
        candidates = torch.stack([start[0], best])
        return self._select_candidate(
            candidates, proxy.compute_holdout_errors(candidates, holdout_task)
        )

    def _split_search_rows(self, task: Task) -> list[Task]:
        """Return the rows that a search sees, and those that judge its result."""
        return [part.sample_rows(self.search_rows) for part in task.split_holdout(HOLDOUT_FRACTION)]

    def _select_candidate(self, candidates: Tensor, errors: Tensor) -> Tensor:
        """Return the second candidate, which is the search's, if it has the lower error."""
        self.details_["search_kept"] = index = int(errors[1] < errors[0])
        return candidates[index]

    def _resolve_geometry(self, column_count: int) -> tuple[Geometry, int]:
        height, width, channels = self.image_shape_ or (1, 1, column_count)
        if height * width * channels != column_count:
            raise ValueError(
                f"image_shape={self.image_shape} does not match {column_count} features."
            )
        is_pixel_input = _is_pixel_shape(height, width, channels)
        field_size = min(self.field or (5 if is_pixel_input else 1), height, width)
        stride = self.pool_stride or -(
            -(max(height, width) - field_size + 1) // (4 if is_pixel_input else 2)
        )
        uses_patches = self.filters == "patches"
        geometry = Geometry(
            *(height, width, channels),
            reach=(stride + 1) // 2 if self.pool_reach is None else self.pool_reach,
            stride=stride,
            normalize=uses_patches and is_pixel_input and field_size > 1,
            rectify=uses_patches,
            mirror=is_pixel_input and self.augment == "mirror",
        )
        return geometry, field_size

    def _search_positions(
        self, initial: Tensor, source: Filters, module: ReceptiveFields, task: Task
    ) -> Tensor:
        """Return the searched positions, or `initial` if their holdout error is not lower."""
        search_task, holdout_task = self._split_search_rows(task)
        proxy, holdout_proxy = (
            FilterProxy(module.reshape_to_images(split.features), source.shape[1], module.shape)
            for split in (search_task, holdout_task)
        )
        targets, budget = search_task.targets, self._get_budget(FILTER_BUDGET)
        other_positions = source.draw_positions(
            (budget.population - 1) * len(initial), task.generator
        )
        start = torch.cat([initial, other_positions]).view(budget.population, -1)

        def compute_cost(positions: Tensor) -> Tensor:
            filters = source.build_filters(positions.view(-1, *initial.shape))
            return estimate_error(proxy.compute_features(*filters), targets)

        # Each filter has a feature for every window, and the responses to at least one image.
        values_per_individual = len(initial) * max(
            GRID_SIZE**2 * len(targets), module.shape.height * module.shape.width
        )
        best = self._run_search(
            compute_cost, values_per_individual, start, POSITION_BOUND, task, budget
        )
        candidates = torch.stack([initial, best.view_as(initial)])
        features, holdout_features = (
            part.compute_features(*source.build_filters(candidates))
            for part in (proxy, holdout_proxy)
        )
        errors = compute_holdout_error(features, targets, holdout_features, holdout_task.targets)
        return self._select_candidate(candidates, errors)

    def _fit_output_layer(self, module: ReceptiveFields, task: Task) -> None:
        """Fit the output layer on all augmented views.

        A row index encodes an image and a view, so augmented copies exist only block by block.
        """
        is_pixel_input = _is_pixel_shape(*module.shape[:3])
        view_count = {"none": 1, "mirror": 2, "paper": 10}[self.augment] if is_pixel_input else 1
        image_count, completed_count = len(task.labels), 0

        def compute_design_rows(row_indices: Tensor) -> Tensor:
            nonlocal completed_count
            task.progress(
                completed_count := min(
                    completed_count + len(row_indices), view_count * image_count
                ),
                view_count * image_count,
            )
            images = module.reshape_to_images(task.features[row_indices % image_count])
            for view_index in (
                range(1, view_count)
                if self.augment == "mirror"
                else range(view_count * (view_count > 1))
            ):
                is_view = row_indices // image_count == view_index
                images[is_view] = apply_augmentation(images[is_view], view_index)
            return module.compute_features(images)

        row_indices = torch.arange(view_count * image_count, device=task.labels.device)
        # Every view counts as a sample in the paper. With patch filters, views share one weight.
        strength = (view_count if self.filters == "patches" else 1) / (self.C or DEFAULT_C)
        solution = solve_ridge(
            compute_design_rows,
            row_indices,
            task.targets.repeat(view_count, 1),
            strength,
            torch.float32,
        )
        module.set_output(solution.weight, solution.bias)


def _is_pixel_shape(height: int, width: int, channels: int) -> bool:
    return channels <= 4 and height * width > 1


def apply_augmentation(images: Tensor, view_index: int) -> Tensor:
    """Apply one of the paper's ten augmentations.

    Args:
        images: `[image_count, channels, height, width]`.
        view_index: 0 is a vertical flip, 1 a horizontal flip, and 2 to 9 are zero-padded shifts.

    Returns:
        A tensor with the shape of `images`.
    """
    if view_index < 2 or not len(images):
        return images.flip(2 + view_index % 2)
    shift_y, shift_x = SHIFTS[view_index - 2]
    transform = images.new_tensor([[1, 0, 2 * shift_x], [0, 1, 2 * shift_y]]).expand(
        len(images), 2, 3
    )
    return grid_sample(
        images, affine_grid(transform, list(images.shape), False), align_corners=False
    )
