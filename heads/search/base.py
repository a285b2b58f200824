"""The loop that every population optimizer shares."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from heads.numerics.cuda_graph import CudaGraphRunner

Cost = Callable[[Tensor], Tensor]
# A shorter search does not amortize the graph capture.
MIN_REPLAYED_ITERATIONS = 10


class SearchResult(NamedTuple):
    """The result of `Optimiser.minimise`. Leading dimensions index independent searches.

    Args:
        best: The best position, `[..., dimension]`.
        cost: Its cost, `[...]`.
        curve: The lowest cost so far, starting with the initial population,
            `[completed_iterations + 1, ...]`.
    """

    best: Tensor
    cost: Tensor
    curve: Tensor


@dataclass
class Swarm:
    """The state of a search. Leading dimensions index independent searches.

    Args:
        positions: `[..., population, dimension]`.
        costs: `[..., population]`.
        best: The best position so far, `[..., 1, dimension]`.
        best_cost: Its cost, `[..., 1]`.
        iteration: Number of completed iterations, as a scalar tensor.
    """

    positions: Tensor
    costs: Tensor
    best: Tensor
    best_cost: Tensor
    iteration: Tensor

    @classmethod
    def from_positions(cls, positions: Tensor, costs: Tensor) -> "Swarm":
        """Create the initial state.

        Args:
            positions: `[..., population, dimension]`. They are copied.
            costs: `[..., population]`.

        Returns:
            The state at iteration 0.
        """
        positions = positions.clone()
        best, best_cost = positions[..., :1, :].clone(), torch.full_like(costs[..., :1], torch.inf)
        swarm = cls(positions, torch.empty_like(costs), best, best_cost, costs.new_zeros(()))
        swarm.update_costs(costs)
        return swarm

    def update_costs(self, costs: Tensor) -> None:
        """Store the costs of the current positions, and update `best` and `best_cost` in place.

        Args:
            costs: `[..., population]`. NaN counts as infinity.
        """
        torch.nan_to_num(costs, nan=torch.inf, posinf=torch.inf, out=self.costs)
        min_cost, best_index = self.costs.min(dim=-1, keepdim=True)
        best_position = self.positions.gather(-2, best_index[..., None].expand_as(self.best))
        torch.where((min_cost < self.best_cost)[..., None], best_position, self.best, out=self.best)
        self.best_cost.clamp_(max=min_cost)


@dataclass(frozen=True, kw_only=True)
class Optimiser(ABC):
    """Minimizes a cost inside the box `[-bound, bound]`. A subclass implements `moves`.

    Args:
        iterations: Maximum number of iterations.
        patience: Stop once this many iterations improve no search. None disables it.
        max_seconds: Time limit, which makes the result depend on the machine.
        replay: On a GPU, capture one iteration as a CUDA graph and replay it. The cost function
            must then meet the requirements of `CudaGraphRunner`.
    """

    iterations: int = 100
    patience: int | None = None
    max_seconds: float | None = None
    replay: bool = False

    @abstractmethod
    def moves(self, swarm: Swarm, bound: float, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield the positions of each iteration, indefinitely.

        To support CUDA graph replay, an implementation updates its state in place and reads the
        iteration number from `swarm.iteration`.

        Args:
            swarm: The search state, which the caller updates between iterations.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers.

        Yields:
            The next positions, `[..., population, dimension]`.
        """

    @torch.no_grad()
    def minimise(
        self,
        cost: Cost,
        start: Tensor,
        bound: float,
        generator: torch.Generator,
        on_iteration: Callable[[int], None] | None = None,
    ) -> SearchResult:
        """Search for the position with the lowest cost.

        Args:
            cost: Maps `[..., population, dimension]` to `[..., population]` in one call. NaN counts
                as the worst cost.
            start: The initial positions, `[..., population, dimension]`. Leading dimensions index
                independent searches.
            bound: Positions are limited to `[-bound, bound]`.
            generator: Source of all random numbers, on the device of `start`.
            on_iteration: Called after each iteration with its number, starting at 1.

        Returns:
            The best position and cost of each search, and the cost curve.
        """
        start_time = time.monotonic()
        swarm = Swarm.from_positions(start, cost(start))
        moves, curve = self.moves(swarm, bound, generator), [swarm.best_cost.clone()]

        def run_iteration() -> Tensor:
            swarm.update_costs(cost(torch.clamp(next(moves), -bound, bound, out=swarm.positions)))
            swarm.iteration += 1
            return swarm.best_cost

        use_cuda_graph = self.replay and self.iterations >= MIN_REPLAYED_ITERATIONS
        step = (
            CudaGraphRunner(run_iteration, start.device, generator)
            if use_cuda_graph
            else run_iteration
        )
        for iteration in range(1, self.iterations + 1):
            curve.append(step().clone())
            if on_iteration:
                on_iteration(iteration)
            if self.max_seconds and start.is_cuda:  # Otherwise only kernel launches are timed.
                torch.cuda.synchronize(start.device)
            if self._is_stalled(curve) or time.monotonic() - start_time > (
                self.max_seconds or torch.inf
            ):
                break
        return SearchResult(
            swarm.best.squeeze(-2), swarm.best_cost.squeeze(-1), torch.stack(curve).squeeze(-1)
        )

    def _is_stalled(self, curve: list[Tensor]) -> bool:
        # Comparing costs synchronizes with the GPU, so it is done every `patience` iterations.
        if not self.patience or (len(curve) - 1) % self.patience:
            return False
        return torch.equal(curve[-1], curve[-1 - self.patience])


def uniform(shape: tuple[int, ...], bound: float, generator: torch.Generator) -> Tensor:
    """Draw uniformly from `[-bound, bound]`.

    Args:
        shape: Shape of the result.
        bound: Largest absolute value.
        generator: Source of the random numbers.

    Returns:
        A tensor of `shape` on the device of `generator`.
    """
    return torch.empty(shape, device=generator.device).uniform_(-bound, bound, generator=generator)


def draw_unit_uniform(count: int, template: Tensor, generator: torch.Generator) -> Tensor:
    """Draw uniformly from `[0, 1)`.

    Args:
        count: Number of tensors.
        template: Gives each tensor's shape, dtype and device.
        generator: Source of the random numbers.

    Returns:
        `[count, *template.shape]`.
    """
    return torch.rand(
        count, *template.shape, generator=generator, device=template.device, dtype=template.dtype
    )
