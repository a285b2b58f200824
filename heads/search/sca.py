"""The sine cosine algorithm."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.search.base import Optimiser, Swarm, draw_unit_uniform


@dataclass(frozen=True, kw_only=True)
class SCA(Optimiser):
    """Mirjalili's sine cosine algorithm (2016): `x += r1 * (sin or cos)(r2) * |r3 * best - x|`.

    Args:
        amplitude: The paper's `a`; `r1` decreases linearly from it towards zero.
        iterations: Maximum number of iterations.
        patience: Stop once this many iterations improve no search. None disables it.
        max_seconds: Time limit, which makes the result depend on the machine.
        replay: On a GPU, capture one iteration as a CUDA graph and replay it. The cost function
            must then meet the requirements of `CudaGraphRunner`.
    """

    amplitude: float = 2.0

    def moves(self, swarm: Swarm, bound: float, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield the positions after each sine cosine update.

        Args:
            swarm: The search state, which the caller updates between iterations.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers.

        Yields:
            The next positions, `[..., population, dimension]`.
        """
        while True:
            remaining_fraction = torch.rsub(swarm.iteration, 1, alpha=1 / self.iterations)
            phase_draws, weight_draws = draw_unit_uniform(2, swarm.positions, generator)
            # Over a full period sine and cosine have the same distribution, so `r4` is not drawn.
            step_factor = phase_draws.mul_(2 * math.pi).sin_().mul_(remaining_fraction)
            distance = weight_draws.mul_(2 * swarm.best).sub_(swarm.positions).abs_()
            yield torch.addcmul(swarm.positions, step_factor, distance, value=self.amplitude)
