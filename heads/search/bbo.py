"""Biogeography-based optimization."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.search.base import Optimiser, Swarm, draw_unit_uniform

RANDOM_LEVEL_COUNT = 2**16


@dataclass(frozen=True, kw_only=True)
class BBO(Optimiser):
    """Simon (2008): high-cost habitats copy single values from low-cost ones.

    Of `n` habitats, the one of rank `k` (0 is the best) has the immigration rate `(k + 1) / n` and
    the emigration rate `1 - (k + 1) / n`.

    Args:
        mutation: `m_max`. A value is redrawn with probability `m_max (1 - P_k / P_max)`, where
            `P_k` is the steady-state probability of that habitat's species count.
        elites: Number of best habitats that stay unchanged.
        iterations: Maximum number of iterations.
        patience: Stop once this many iterations improve no search. None disables it.
        max_seconds: Time limit, which makes the result depend on the machine.
        replay: On a GPU, capture one iteration as a CUDA graph and replay it. The cost function
            must then meet the requirements of `CudaGraphRunner`.
    """

    mutation: float = 0.005
    elites: int = 2

    def moves(self, swarm: Swarm, bound: float, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield the habitats after each generation's migration and mutation.

        Args:
            swarm: The search state, which the caller updates between iterations.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers.

        Yields:
            The next positions, `[..., population, dimension]`.
        """
        population, device = swarm.positions.shape[-2], swarm.positions.device
        ranks = torch.arange(population, device=device)
        is_non_elite = ranks >= min(self.elites, population - 1)
        # Draws are 16-bit integers, four to a word: drawing is the largest cost of a generation.
        immigration_limits = (
            (ranks + 1) / population * is_non_elite * (RANDOM_LEVEL_COUNT - 1)
            - RANDOM_LEVEL_COUNT // 2
        ).short()
        mutation_rates = (
            self.mutation * _compute_mutation_factors(population, device) * is_non_elite
        )
        shape, size = swarm.positions.shape, swarm.positions.numel()
        row_offsets = torch.arange(0, swarm.costs.numel(), population, device=device)[:, None]
        random_words = torch.empty(-(-size // 2), dtype=torch.int64, device=device)
        # Reused, because page faults cost as much as the arithmetic on them.
        roulette_draws, source_ranks = torch.empty(shape, device=device), ranks.new_empty(shape)
        emigrants = torch.empty_like(swarm.positions)
        while True:
            order = swarm.costs.argsort().view(-1, population) + row_offsets
            habitats = swarm.positions.flatten(0, -2).index_select(0, order.flatten()).view(shape)
            draws = random_words.random_(-(2**63), None, generator=generator).view(torch.int16)
            immigrates = draws[:size].view(shape) < immigration_limits[:, None]
            source_ranks.copy_(
                _select_emigrant_ranks(roulette_draws.copy_(draws[-size:].view(shape)), population)
            )
            torch.gather(habitats, -2, source_ranks, out=emigrants)
            migrated = torch.where(immigrates, emigrants, habitats, out=habitats)
            yield self._mutate_habitats(migrated, mutation_rates, bound, generator)

    def _mutate_habitats(
        self, habitats: Tensor, rates: Tensor, bound: float, generator: torch.Generator
    ) -> Tensor:
        """Mutate in place. Mutations are rare, so a few indices are drawn and then thinned."""
        *batch_shape, population, dimension = habitats.shape
        trial_count = int(self.mutation * dimension) + 1
        index_draws, acceptance_draws, value_draws = draw_unit_uniform(
            3, habitats.new_empty(*batch_shape, population, trial_count), generator
        )
        indices = (index_draws * dimension).long().clamp_(max=dimension - 1)
        mutates = acceptance_draws < (rates * dimension / trial_count)[:, None]
        values = torch.where(mutates, (2 * value_draws - 1) * bound, habitats.gather(-1, indices))
        return habitats.scatter_(-1, indices, values)


def _select_emigrant_ranks(draws: Tensor, population: int) -> Tensor:
    """Convert 16-bit `draws` to ranks in place, by roulette-wheel selection.

    Rank `k` has the weight `m = population - 1 - k`, and the smaller weights sum to
    `m (m - 1) / 2`, so a square root inverts the cumulative distribution.
    """
    cumulative_weights = draws.add_((RANDOM_LEVEL_COUNT + 1) / 2).mul_(
        population * (population - 1) / 2 / RANDOM_LEVEL_COUNT
    )
    return cumulative_weights.mul_(2).add_(0.25).sqrt_().neg_().add_(population - 0.5).floor_()


def _compute_mutation_factors(population: int, device: torch.device) -> Tensor:
    """Return `1 - P_k / P_max` by rank. With linear rates, species counts are binomial."""
    species = torch.arange(population - 1, -1, -1, device=device)
    log_odds = -torch.lgamma(species + 1) - torch.lgamma(population - species + 1)
    return 1 - (log_odds - log_odds.max()).exp()
