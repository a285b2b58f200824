"""Fitting a `LayeredKernel`, with every setting chosen by leave-one-group-out scores."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from heads.kernel_elm.fitted import LayeredKernel
from heads.numerics.calibration import fit_temperature
from heads.numerics.leave_one_out import (
    KernelFit,
    list_group_blocks,
    solve_exact,
    solve_nystrom,
)
from heads.numerics.ridge import BLOCK_ROWS
from heads.numerics.scaling import compute_standardization
from heads.task import Task

# The search scores each candidate on about this many rows, of at most this many classes.
SEARCH_ROWS, SEARCH_CLASSES = 1000, 100
# It changes the logarithm of one setting at a time by these steps, if that lowers the log loss.
SEARCH_STEPS = (2.0, 1.0)
# The cost of a squared step in nats, summed over the rows, so that few rows keep the defaults.
STEP_COST = 0.1
DEFAULT_PENALTY, MIN_PENALTY = 0.03, 1e-3
INVERSE_TEMPERATURES = (2, 3, 4.5, 6.5, 9, 13, 18, 25)
DEFAULT_INVERSE_TEMPERATURE = 6.5
BALANCING_EXPONENTS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
# The fraction of rows on which stage one may answer otherwise than stage two would.
MAX_DISAGREEMENT = 0.01
# Leaving a group out takes time cubic in its size. A larger one is left out in pieces.
MAX_GROUP_SIZE = 4096


class TunedFit(NamedTuple):
    """The result of `fit_layered_kernel`.

    Args:
        module: The fitted head.
        held_out_scores: Each row's scores from a fit without its group, `[row_count, class_count]`,
            or None if the groups do not allow that.
        details: The selected settings, by name.
    """

    module: LayeredKernel
    held_out_scores: Tensor | None
    details: dict[str, float]


def fit_layered_kernel(
    task: Task,
    shape: tuple[int, int, int],
    sharpness: float,
    penalty: float | None,
    max_centers: int,
) -> TunedFit:
    """Fit one stage for each pass of the features.

    Args:
        task: The training data.
        shape: The layout of its columns: `(pass_count, group_count, width)`.
        sharpness: The sum of the group weights that the search starts from.
        penalty: The ridge penalty, or None to select it too.
        max_centers: With more rows, a stratified sample spans the solution.
    """
    mean, scale = (part.view(shape) for part in compute_standardization(task.features))
    module = LayeredKernel(
        mean=mean, scale=scale, group_weights=mean.new_zeros(shape[0], *shape[:2])
    )
    centers = module.compute_directions(task.sample_rows(max_centers).features)
    module.register_buffer("centers", centers)
    sample = task.sample_classes(SEARCH_CLASSES).sample_rows(SEARCH_ROWS)
    directions = module.compute_directions(sample.features).flatten(1, 2).transpose(0, 1)
    cosines = directions @ directions.mT
    groups = get_usable_groups(task.labels, task.groups)
    fits, details = [], {}
    for stage in range(shape[0]):
        weights = _build_default_weights(stage + 1, shape[1]).to(mean) * sharpness
        weights, stage_penalty = _search_settings(cosines[: len(weights)], weights, penalty, sample)
        module.group_weights[stage, : stage + 1] = weights.view(stage + 1, -1)
        fits.append(
            fit_stage(
                module, stage, stage_penalty, task.features, task.labels, task.targets, groups
            )
        )
        details = {"C": 1 / stage_penalty, "sharpness": float(weights.sum())}
        task.progress(stage + 1, shape[0])
    module.register_buffer("weight", torch.stack([fit.weight for fit in fits]).to(mean))
    module.register_buffer("bias", torch.stack([fit.bias for fit in fits]).to(mean))
    first, last = fits[0].held_out_scores, fits[-1].held_out_scores
    confidence = first.softmax(dim=1).amax(dim=1)
    threshold = _select_threshold(confidence, first.argmax(dim=1) != last.argmax(dim=1))
    module.register_buffer("threshold", mean.new_tensor(threshold))
    if len(fits) > 1:
        details["uncertain_fraction"] = float((confidence < threshold).float().mean())
    scores = first.where(confidence[:, None] >= threshold, last).to(mean)
    return TunedFit(module, scores if can_hold_out(task.labels, task.groups) else None, details)


def _build_default_weights(pass_count: int, group_count: int) -> Tensor:
    """The first group of a pass, a transformer's last class token, counts as three others."""
    weights = torch.ones(pass_count, group_count)
    weights[:, 0] = 3
    weights[-1] *= 2  # The finer pass.
    return weights.flatten() / weights.sum()


def get_usable_groups(labels: Tensor, groups: Tensor | None) -> Tensor:
    """Return `groups` (`[row_count]`), with those that are too large to leave out in pieces."""
    rows = torch.arange(len(labels), device=labels.device)
    if groups is None or (sizes := groups.bincount()).max() == len(rows):
        return rows
    piece_counts = (sizes[groups] - 1) // MAX_GROUP_SIZE + 1
    pieces = groups * len(rows) + rows % piece_counts
    indices: Tensor = pieces.unique(return_inverse=True)[1]
    return indices


def can_hold_out(labels: Tensor, groups: Tensor | None) -> bool:
    """Return whether `groups` can be left out whole, with most rows keeping their class."""
    usable_groups = get_usable_groups(labels, groups)
    is_whole = groups is None or len(usable_groups.unique()) == len(groups.unique())
    return is_whole and bool(find_scorable_rows(labels, usable_groups).any())


def find_scorable_rows(labels: Tensor, groups: Tensor) -> Tensor:
    """Return the mask of the rows whose class remains when their group is left out.

    The others' held-out scores are always wrong. If they are the majority, the mask is empty.
    """
    pair_labels = torch.stack([labels, groups]).unique(dim=1)[0]
    is_scorable: Tensor = pair_labels.bincount()[labels] > 1
    return is_scorable & (is_scorable.float().mean() >= 0.5)


def _compute_log_loss(scores: Tensor, labels: Tensor) -> float:
    """Return the summed log loss at the best of `INVERSE_TEMPERATURES`; 0 without rows."""
    losses = [
        cross_entropy(scores * value, labels, reduction="sum") for value in INVERSE_TEMPERATURES
    ]
    return float(torch.stack(losses).min())


def _search_settings(
    cosines: Tensor, weights: Tensor, penalty: float | None, task: Task
) -> tuple[Tensor, float]:
    """Return the group weights and the penalty, by coordinate search from `weights`."""
    groups, targets = get_usable_groups(task.labels, task.groups), task.targets.to(cosines)
    blocks, is_scorable = list_group_blocks(groups), find_scorable_rows(task.labels, groups)

    def decode_settings(logs: Tensor) -> tuple[Tensor, float]:
        value = penalty or DEFAULT_PENALTY * math.exp(logs[-1])
        return weights * logs[:-1].exp().to(weights), max(value, MIN_PENALTY)

    def compute_loss(logs: Tensor) -> float:
        group_weights, value = decode_settings(logs)
        kernel = (torch.tensordot(group_weights, cosines, 1) - group_weights.sum()).exp_()
        scores = solve_exact(kernel, targets, value, blocks).held_out_scores
        loss = _compute_log_loss(scores[is_scorable], task.labels[is_scorable])
        return loss + STEP_COST * float(logs @ logs)

    best = torch.zeros(len(weights) + 1)
    best_loss = compute_loss(best)
    for step in SEARCH_STEPS:
        for index in range(len(weights) + (penalty is None)):
            for change in (step, -step):
                candidate = best.clone()
                candidate[index] += change
                if (loss := compute_loss(candidate)) < best_loss:
                    best, best_loss = candidate, loss
                    break
    return decode_settings(best)


def fit_stage(
    module: LayeredKernel,
    stage: int,
    penalty: float,
    features: Tensor,
    labels: Tensor,
    targets: Tensor,
    groups: Tensor,
) -> KernelFit:
    """Solve one stage on all rows, and calibrate it on its held-out scores.

    Args:
        module: Gives the kernel, whose centers are rows of `features`. It is not modified.
        stage: 0 or 1.
        penalty: The ridge penalty.
        features: `[row_count, column_count]`, on any device.
        labels: The class indices to calibrate on, `[row_count]`.
        targets: The values to fit, `[row_count, class_count]`.
        groups: From `get_usable_groups`, `[row_count]`.
    """
    blocks = list_group_blocks(groups)
    center_kernel = module.compute_kernel(module.centers, stage).double()
    if len(center_kernel) == len(labels):
        fit = solve_exact(center_kernel, targets.double(), penalty, blocks)
    else:
        values = module.mean.new_empty(len(labels), len(center_kernel))
        for block, rows in zip(values.split(BLOCK_ROWS), features.split(BLOCK_ROWS), strict=True):
            block.copy_(module.compute_kernel(module.compute_directions(rows), stage))
        fit = solve_nystrom(values, center_kernel, targets.to(values), penalty, blocks)
    if not (is_scorable := find_scorable_rows(labels, groups)).any():
        return KernelFit(*(part * DEFAULT_INVERSE_TEMPERATURE for part in fit))
    scores, sizes, labels = fit.held_out_scores[is_scorable], labels.bincount(), labels[is_scorable]
    # The penalty shrinks a rare class's scores most. Scaling them equals weighting its targets.
    sizes = sizes.to(scores)
    factors = min(
        ((sizes.max() / sizes) ** exponent for exponent in BALANCING_EXPONENTS),
        key=lambda candidate: _compute_log_loss(scores * candidate, labels),
    )
    factors = factors / fit_temperature(scores * factors, labels)
    return KernelFit(*(part * factors for part in fit))


def _select_threshold(confidence: Tensor, disagrees: Tensor) -> float:
    """Return the lowest confidence above which few enough rows disagree between the stages."""
    allowed_count = int(MAX_DISAGREEMENT * len(confidence))
    ordered = confidence[disagrees].sort(descending=True).values
    return 1e-6 + (float(ordered[allowed_count]) if len(ordered) > allowed_count else 0.5)
