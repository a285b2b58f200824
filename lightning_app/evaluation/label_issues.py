"""Finding labels that are probably wrong, from probabilities that were not fitted on them."""

from typing import NamedTuple

import torch
from torch import Tensor

# The candidates for the fraction of wrong labels, and for the factor that sharpens probabilities
# which were calibrated on those labels.
NOISE_RATES = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
SHARPENING_FACTORS = (1.0, 1.15, 1.3, 1.5, 1.75, 2.0, 2.5, 3.0)
# A missed wrong label costs more than a look at a right one.
MIN_SCORE = 0.4
MAX_BLOCK_VALUES = 2**22


class LabelIssue(NamedTuple):
    """A suspect label.

    Attributes:
        row: The position of the image in the input.
        suggested_label: The most probable other class.
        score: The probability that the label is wrong.
    """

    row: int
    suggested_label: int
    score: float


def find_label_issues(probabilities: Tensor, labels: Tensor, groups: Tensor) -> list[LabelIssue]:
    """Return the labels that are wrong with a probability of `MIN_SCORE`, the most suspect first.

    A label is modeled as the true class, or else with some noise rate as any other class. Bayes'
    rule then weighs the image against its label, and against the labels of its copies.

    Args:
        probabilities: Held-out class probabilities, `[N, class_count]`.
        labels: The given class indices, `[N]`.
        groups: An index that the copies of one picture share, `[N]`.
    """
    step = -(-probabilities.numel() // MAX_BLOCK_VALUES)
    noise_model, issues = (
        _fit_noise_model(_compute_logits(probabilities[::step]), labels[::step]),
        [],
    )
    for block_index in range(step):  # Whole groups at a time, to bound the memory.
        if len(rows := (groups % step == block_index).nonzero()[:, 0]):
            logits = _compute_logits(probabilities[rows])
            scores, suggestions = _score_labels(logits, labels[rows], groups[rows], *noise_model)
            columns = (
                column[scores >= MIN_SCORE].tolist() for column in (rows, suggestions, scores)
            )
            issues += [LabelIssue(*fields) for fields in zip(*columns, strict=True)]
    return sorted(issues, key=lambda issue: (-issue.score, issue.row))


def _compute_logits(probabilities: Tensor) -> Tensor:
    return probabilities.float().clamp(min=1e-12).log()


def _score_labels(
    logits: Tensor, labels: Tensor, groups: Tensor, noise_rate: float, factor: float
) -> tuple[Tensor, Tensor]:
    """Return each label's probability of being wrong, and the most probable other class."""
    class_count, groups = logits.shape[1], groups.unique(return_inverse=True)[1]
    sizes = groups.bincount()[:, None]
    totals = logits.new_zeros(len(sizes), class_count)
    prior = totals.index_add(0, groups, logits) / sizes * factor
    votes = totals.index_put_((groups, labels), logits.new_ones(()), accumulate=True)
    # Copies that all agree were probably labeled once, and copied afterwards.
    votes = votes.where(votes < sizes, 1)
    vote_weight = torch.tensor((1 - noise_rate) * (class_count - 1) / noise_rate).log()
    posterior = (prior + vote_weight * votes).softmax(dim=1)
    suggestions = posterior[groups].scatter_(1, labels[:, None], -1).argmax(dim=1)
    return 1 - posterior[groups, labels], suggestions


def _fit_noise_model(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Return the noise rate and the sharpening factor that explain `labels` best."""
    likelihoods = {}
    for factor in SHARPENING_FACTORS:
        own = (logits * factor).softmax(dim=1).gather(1, labels[:, None])
        for rate in NOISE_RATES:
            mixture = (1 - rate) * own + rate * (1 - own) / (logits.shape[1] - 1)
            likelihoods[rate, factor] = float(mixture.log().sum())
    return max(likelihoods, key=likelihoods.__getitem__)
