"""The parameters and the search loop that all heads with a population search share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor

from heads.base import Head
from heads.search import OPTIMIZERS, Optimiser, SearchName
from heads.task import Task

NO_SEARCH_REASON = "the head has no search"
Population = Annotated[int, Field(ge=2, le=2000)]
# Maximum number of intermediate values in a cost function. On a CPU they should fit in the cache.
MAX_CPU_VALUES, MAX_GPU_VALUES = 2**22, 2**28


class Budget(NamedTuple):
    """The size of a search."""

    population: int
    iterations: int


@dataclass(repr=False, eq=False, kw_only=True)
class SearchingHead(Head):
    """Base class of heads that run a population optimizer.

    Args:
        search: The optimizer: "sca", "pso", "bbo", "random", or None for no search.
        population: Number of individuals in a search. None lets the head choose.
        iterations: Maximum number of iterations of a search. None lets the head choose.
        patience: Stop a search once this many iterations bring no improvement. None disables it.
        max_seconds: Time limit for searching, which makes the result depend on the machine.
        search_options: The optimizer's own arguments, such as `{"inertia": (0.3, 0.3)}` for PSO.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.
    """

    search: SearchName | None = None
    population: Population | None = None
    iterations: NonNegativeInt | None = None
    patience: PositiveInt | None = None
    max_seconds: PositiveFloat | None = None
    search_options: Mapping[str, Any] | None = None

    def get_unused_parameters(self) -> dict[str, str]:
        """Return the reason why each ineffective constructor parameter has no effect, by name."""
        names = ("population", "iterations", "patience", "max_seconds", "search_options")
        return {} if self.search else dict.fromkeys((*names, "search_rows"), NO_SEARCH_REASON)

    def check_settings(self, input_names: Sequence[str]) -> None:
        """Validate `search_options`.

        Args:
            input_names: Names of the inputs in column order. Any are accepted.

        Raises:
            ValueError: If the optimizer rejects `search_options`.
        """
        self.build_optimizer(iterations=1)

    def build_optimizer(self, iterations: int, can_replay: bool = True) -> Optimiser | None:
        """Build the optimizer that `search` names.

        Args:
            iterations: Maximum number of iterations.
            can_replay: Whether the cost function suits a CUDA graph.

        Returns:
            The optimizer, or None if `search` is None.

        Raises:
            ValueError: If `search_options` has an unknown key or an invalid value.
        """
        if self.search is None:
            return None
        optimizer_class, options = OPTIMIZERS[self.search], dict(self.search_options or {})
        common_options = {
            "iterations": iterations,
            "patience": self.patience,
            "max_seconds": self.max_seconds,
            "replay": can_replay,
        }
        option_names = [
            field.name for field in fields(optimizer_class) if field.name not in common_options
        ]
        if unknown := sorted(set(options) - set(option_names)):
            raise ValueError(
                f"search_options: {self.search} takes {option_names}, not {unknown[0]!r}."
            )
        try:
            return TypeAdapter(optimizer_class).validate_python(common_options | options)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise ValueError(
                f"search_options: {first_error['loc'][0]}: {first_error['msg']}."
            ) from None

    def _get_budget(self, default: Budget) -> Budget:
        """Return `population` and `iterations`, with `default` in place of None."""
        iterations = default.iterations if self.iterations is None else self.iterations
        return Budget(self.population or default.population, iterations)

    def _run_search(
        self,
        cost: Callable[[Tensor], Tensor],
        values_per_individual: int,
        start: Tensor,
        bound: float,
        task: Task,
        budget: Budget,
        can_replay: bool = True,
    ) -> Tensor:
        """Return the best position found or, without a search, the first row of `start`.

        `cost` allocates about `values_per_individual` numbers for each individual. It receives the
        population in batches that fit the memory budget.
        """
        if (optimizer := self.build_optimizer(budget.iterations, can_replay)) is None:
            return start[0]
        batch_size = max(
            1, (MAX_CPU_VALUES if start.is_cpu else MAX_GPU_VALUES) // values_per_individual
        )
        result = optimizer.minimise(
            lambda positions: torch.cat([cost(batch) for batch in positions.split(batch_size)]),
            start,
            bound,
            task.generator,
            lambda iteration: task.progress(iteration, budget.iterations),
        )
        self.curves_["search_cost"] = result.curve.tolist()
        self.details_["iterations"] = len(result.curve) - 1
        return result.best
