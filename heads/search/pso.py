"""Particle swarm optimization."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.search.base import Optimiser, Swarm, draw_unit_uniform


@dataclass(frozen=True, kw_only=True)
class PSO(Optimiser):
    """Kennedy and Eberhart (1995), with Shi and Eberhart's decreasing inertia (1998).

    `v = w v + c1 r1 (personal_best - x) + c2 r2 (best - x)`, then `x += v`.

    Args:
        inertia: `w` at the first and at the last iteration.
        cognitive: `c1`.
        social: `c2`.
        max_speed: Limit on each component of `v`, as a fraction of the bound.
        iterations: Maximum number of iterations.
        patience: Stop once this many iterations improve no search. None disables it.
        max_seconds: Time limit, which makes the result depend on the machine.
        replay: On a GPU, capture one iteration as a CUDA graph and replay it. The cost function
            must then meet the requirements of `CudaGraphRunner`.
    """

    inertia: tuple[float, float] = (0.9, 0.4)
    cognitive: float = 2.0
    social: float = 2.0
    max_speed: float = 0.2

    def moves(self, swarm: Swarm, bound: float, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield the particles' positions after each velocity update.

        Args:
            swarm: The search state, which the caller updates between iterations.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers.

        Yields:
            The next positions, `[..., population, dimension]`.
        """
        personal_best, personal_best_costs = swarm.positions.clone(), swarm.costs.clone()
        velocity, velocity_limit = torch.zeros_like(personal_best), self.max_speed * bound
        initial_inertia, final_inertia = self.inertia
        while True:
            inertia = initial_inertia + swarm.iteration * (
                (final_inertia - initial_inertia) / max(1, self.iterations - 1)
            )
            improved = (swarm.costs < personal_best_costs)[..., None]
            torch.where(improved, swarm.positions, personal_best, out=personal_best)
            personal_best_costs.clamp_(max=swarm.costs)
            cognitive_draws, social_draws = draw_unit_uniform(2, velocity, generator)
            velocity.mul_(inertia).addcmul_(
                cognitive_draws, personal_best - swarm.positions, value=self.cognitive
            )
            velocity.addcmul_(social_draws, swarm.best - swarm.positions, value=self.social)
            yield swarm.positions + velocity.clamp_(-velocity_limit, velocity_limit)
