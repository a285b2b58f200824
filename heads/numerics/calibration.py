"""Temperature scaling: one scalar that turns scores into calibrated probabilities."""

import math

from torch import Tensor
from torch.nn.functional import cross_entropy

MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-3, 1e3
BISECTION_STEPS, COARSE_BISECTION_STEPS = 24, 9


def fit_temperature(scores: Tensor, labels: Tensor, step_count: int = BISECTION_STEPS) -> Tensor:
    """Find the temperature that minimizes the log loss. It never changes the predicted class.

    As in Platt scaling, the targets are smoothed by one pseudo-count, so that a set without errors
    does not lead to probabilities of exactly one.

    Args:
        scores: `[row_count, class_count]`.
        labels: Class indices, `[row_count]`.
        step_count: Number of bisections.

    Returns:
        A scalar from `MIN_TEMPERATURE` to `MAX_TEMPERATURE`.
    """
    smoothing = 1 / (len(labels) + 2)
    label_score = scores.gather(1, labels[:, None]).mean()
    target_score = (1 - smoothing) * label_score + smoothing * scores.mean()
    # The loss is convex in 1 / temperature. Its slope is expected minus target score.
    log_lower_bound = scores.new_tensor(math.log(MIN_TEMPERATURE))
    step = math.log(MAX_TEMPERATURE / MIN_TEMPERATURE)
    for _ in range(step_count):
        step /= 2
        expected_score = (
            ((scores / (log_lower_bound + step).exp()).softmax(dim=1) * scores).sum(dim=1).mean()
        )
        log_lower_bound = log_lower_bound + step * (expected_score > target_score)
    return log_lower_bound.exp()


def compute_calibrated_loss(scores: Tensor, labels: Tensor) -> float:
    """Return the mean log loss of `scores` (`[row_count, class_count]`) at their temperature."""
    temperature = fit_temperature(scores, labels, COARSE_BISECTION_STEPS)
    return float(cross_entropy(scores / temperature, labels))
