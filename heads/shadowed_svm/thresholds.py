"""Pedrycz's shadowed sets: the membership from which each class accepts a sample."""

from typing import Literal

import torch
from torch import Tensor

Shadow = Literal["sum", "count"]


def compute_acceptance_thresholds(memberships: Tensor, shadow: Shadow = "sum") -> Tensor:
    """Compute each class's acceptance threshold, `mu_max - beta`.

    `beta` decreases from 0.5 in steps of 0.001 while the membership removed below it, plus the
    membership added above `mu_max - beta`, exceeds the weight of the shadow between them.

    Args:
        memberships: `mu`, `[row_count, class_count]`.
        shadow: Weight the shadow by the "sum" of its memberships, as in the paper, or by their
            "count", as Pedrycz defines it.

    Returns:
        `[class_count]`.
    """
    sorted_memberships = memberships.T.double().sort(dim=1).values.contiguous()
    cumulative_sums = torch.nn.functional.pad(sorted_memberships.cumsum(dim=1), (1, 0))
    betas = torch.arange(500, -1, -1, device=sorted_memberships.device).double().div(1000)
    betas = betas.repeat(len(sorted_memberships), 1)
    max_membership = sorted_memberships[:, -1:]
    lower_count = torch.searchsorted(sorted_memberships, betas, right=True)
    upper_start = torch.searchsorted(sorted_memberships, max_membership - betas)
    reduced_mass = cumulative_sums.gather(1, lower_count)
    unelevated_mass = cumulative_sums.gather(1, upper_start)
    upper_count = sorted_memberships.shape[1] - upper_start
    elevated_mass = max_membership * upper_count - (cumulative_sums[:, -1:] - unelevated_mass)
    shadow_weight = (
        unelevated_mass - reduced_mass if shadow == "sum" else upper_start - lower_count
    ).clamp(min=0)
    is_balanced = reduced_mass + elevated_mass <= shadow_weight
    is_balanced[:, -1] = True
    beta = betas.gather(1, is_balanced.int().argmax(dim=1, keepdim=True))
    return (max_membership - beta)[:, 0].to(memberships)
