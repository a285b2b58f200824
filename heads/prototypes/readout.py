"""Affine corrections of ridge scores, which are biased with many classes or with rare ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from heads.numerics.calibration import compute_calibrated_loss

BALANCING_EXPONENTS = (0.0, 0.1, 0.2, 0.35)
# The discriminant depends on all rows. If each has more influence than this on its own fit, the
# discriminant's held-out loss is too optimistic to compare.
MAX_DISCRIMINANT_LEVERAGE = 0.2
# Keeps the discriminant finite if the regression fits every row exactly.
DISCRIMINANT_JITTER = 1e-6


class Correction(NamedTuple):
    """The map `scores @ weight + bias`, with a weight of `[class_count, class_count]`."""

    weight: Tensor
    bias: Tensor

    def apply(self, scores: Tensor) -> Tensor:
        """Correct `scores`, `[row_count, class_count]`."""
        return torch.addmm(self.bias, scores, self.weight)


def build_discriminant(explained_scatter: Tensor, class_sizes: Tensor) -> Correction:
    """Return the map from ridge scores to those of a linear discriminant analysis.

    A regression whitens by the total scatter, which hides the directions that separate the classes
    best. The Woodbury identity replaces it by the scatter within the classes, with the same penalty
    (Hastie, Buja and Tibshirani, "Penalized Discriminant Analysis", 1995). Priors are equal.

    Args:
        explained_scatter: From the `RidgeSolution` for one-hot targets.
        class_sizes: The number of rows in each class, `[class_count]`.
    """
    priors, class_means = class_sizes / class_sizes.sum(), explained_scatter / class_sizes[:, None]
    identity = torch.eye(len(priors)).to(priors)
    weight = torch.linalg.inv((1 + DISCRIMINANT_JITTER) * identity - class_means) / priors
    return Correction(weight, -priors @ weight - (class_means @ weight).diagonal() / 2)


def select_correction(
    scores: Tensor, labels: Tensor, explained_scatter: Tensor, class_sizes: Tensor
) -> Correction:
    """Select a power of each class's rarity, or the discriminant, by the log loss of `scores`.

    Args:
        scores: Held-out ridge scores, `[row_count, class_count]`.
        labels: Class indices, `[row_count]`.
        explained_scatter: From the `RidgeSolution` for one-hot targets.
        class_sizes: The number of training rows in each class, `[class_count]`.
    """
    class_sizes = class_sizes.double()
    rarities, zeros = class_sizes.max() / class_sizes, torch.zeros_like(class_sizes)
    candidates = [Correction((rarities**power).diag(), zeros) for power in BALANCING_EXPONENTS]
    # A row's own score moves from its held-out value towards 1 by the row's leverage.
    own_score = scores.gather(1, labels[:, None]).mean()
    priors = class_sizes / class_sizes.sum()
    fitted_score = explained_scatter.trace() / class_sizes.sum() + priors.square().sum()
    if fitted_score - own_score < MAX_DISCRIMINANT_LEVERAGE * (1 - own_score):
        candidates.append(build_discriminant(explained_scatter, class_sizes))
    return min(
        (Correction(*(part.to(scores) for part in candidate)) for candidate in candidates),
        key=lambda candidate: compute_calibrated_loss(candidate.apply(scores), labels),
    )
