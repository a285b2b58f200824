"""Random search: the baseline for the other optimizers."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.search.base import Optimiser, Swarm, uniform


@dataclass(frozen=True, kw_only=True)
class RandomSearch(Optimiser):
    """Draws an independent uniform population in every iteration.

    Args:
        iterations: Maximum number of iterations.
        patience: Stop once this many iterations improve no search. None disables it.
        max_seconds: Time limit, which makes the result depend on the machine.
        replay: On a GPU, capture one iteration as a CUDA graph and replay it. The cost function
            must then meet the requirements of `CudaGraphRunner`.
    """

    def moves(self, swarm: Swarm, bound: float, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield uniform random positions.

        Args:
            swarm: The search state, which the caller updates between iterations.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers.

        Yields:
            The next positions, `[..., population, dimension]`.
        """
        while True:
            yield uniform(swarm.positions.shape, bound, generator).to(swarm.positions)
