"""The sources of an SCN's next nodes: random draws, a population search, and training rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from heads.prototypes.space import NodeSettings
from heads.scn.basis import Basis, compute_norm
from heads.scn.scoring import NORM_EPSILON, NodeScorer
from heads.search import Optimiser, uniform

POOLS_PER_PRODUCT = 20


class DrawnNodes:
    """Wang and Li's rule: the best of a few random candidates, if it satisfies the inequality.

    Args:
        inputs: Node inputs, `[row_count, width]`.
        generator: Source of all random numbers.
        candidate_count: Number of draws per node.
    """

    def __init__(self, inputs: Tensor, generator: torch.Generator, candidate_count: int) -> None:
        self.columns = inputs.T.contiguous()
        self.generator, self.candidate_count = generator, candidate_count
        self._streams: dict[float, Iterator[tuple[Tensor, ...]]] = {}

    def propose_nodes(self, basis: Basis, scale: float, max_nodes: int) -> tuple[Tensor, Tensor]:
        """Propose the best candidate of the next pool, or none if it violates the inequality.

        Args:
            basis: The current least-squares state.
            scale: Weights lie in `[-scale, scale]`.
            max_nodes: Unused, because at most one node is proposed.

        Returns:
            The nodes, `[0 or 1, width]`, and their activations, `[0 or 1, row_count]`.
        """
        if scale not in self._streams:  # The larger scales are seldom needed.
            self._streams[scale] = self._generate_pools(
                scale, 1 if self._streams else POOLS_PER_PRODUCT
            )
        nodes, outputs, norms = next(self._streams[scale])
        # The first term of xi, `sum_q (e_q . h)^2 / h.h`, for each output `h`.
        scores = (compute_norm(basis.residual @ outputs.T, dim=0) / norms).square().tolist()
        best_index = scores.index(max(scores))
        required_gain = basis.compute_required_gain(basis.energies[-1], basis.node_count + 1)
        selected = slice(best_index, best_index + (scores[best_index] >= required_gain))
        return nodes[selected], outputs[selected]

    def _generate_pools(self, scale: float, pool_count: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield each pool's nodes, activations and norms, computing `pool_count` pools at a time.

        Draws do not depend on the residual, and one large product is twice as efficient.
        """
        outputs = self.columns.new_empty(pool_count, self.candidate_count, self.columns.shape[1])
        while True:
            nodes = uniform(
                (pool_count, self.candidate_count, len(self.columns)), scale, self.generator
            )
            torch.mm(nodes.flatten(0, 1), self.columns, out=outputs.flatten(0, 1)).sigmoid_()
            yield from zip(nodes, outputs, compute_norm(outputs) + NORM_EPSILON, strict=True)


@dataclass
class SearchedNodes:
    """Finds each node by a population search for the largest xi.

    Args:
        inputs: Node inputs, `[row_count, width]`.
        generator: Source of all random numbers.
        optimizer: Runs the searches.
        population: Number of individuals in a search.
        search_count: Number of searches that run in parallel on one residual.
        search_rows: Size of the random sample that scores candidates. None uses all rows.
        orthogonal: Score only the component of a candidate that is orthogonal to the basis.
    """

    inputs: Tensor
    generator: torch.Generator
    optimizer: Optimiser
    population: int
    search_count: int
    search_rows: int | None
    orthogonal: bool

    def propose_nodes(self, basis: Basis, scale: float, max_nodes: int) -> tuple[Tensor, Tensor]:
        """Propose the best node of each parallel search, in ascending order of cost.

        Args:
            basis: The current least-squares state.
            scale: Weights lie in `[-scale, scale]`.
            max_nodes: Maximum number of nodes to propose.

        Returns:
            The nodes, `[node_count, width]`, and their activations, `[node_count, row_count]`.
        """
        scorer = NodeScorer(self.inputs, basis, self.search_rows, self.orthogonal, self.generator)
        shape = (min(self.search_count, max_nodes), self.population, self.inputs.shape[1])
        start = uniform(shape, scale, self.generator)
        result = self.optimizer.minimise(scorer.compute_costs, start, scale, self.generator)
        nodes = result.best[result.cost.argsort()]
        return nodes, (nodes @ self.inputs.T).sigmoid_()


@dataclass
class PrototypeNodes:
    """Selects each node as the best of a few candidates that are centered on training rows.

    Args:
        inputs: The rows' directions, then a column of ones, `[row_count, width]`.
        generator: Source of all random numbers.
        settings: Converts a direction to a node.
        candidate_count: Number of rows in a pool.
        pool_count: Number of pools whose activations are computed together.
        search_rows: Size of the random sample that scores candidates. None uses all rows.
    """

    inputs: Tensor
    generator: torch.Generator
    settings: NodeSettings
    candidate_count: int
    pool_count: int
    search_rows: int | None

    def __post_init__(self) -> None:
        self._is_unused = torch.ones_like(self.inputs[:, 0], dtype=torch.bool)

    def propose_nodes(self, basis: Basis, scale: float, max_nodes: int) -> tuple[Tensor, Tensor]:
        """Propose the best row of each pool. No row is proposed twice.

        Args:
            basis: The current least-squares state.
            scale: Unused, because `settings` gives the scale.
            max_nodes: Maximum number of nodes to propose.

        Returns:
            The nodes, `[node_count, width]`, and their activations, `[node_count, row_count]`.
        """
        rows = self._is_unused.nonzero()[:, 0]
        if not (pool_count := min(self.pool_count, max_nodes, len(rows))):
            return self.inputs[:0], self.inputs.T[:0]
        order = torch.randperm(len(rows), generator=self.generator, device=rows.device)
        pool_size = min(self.candidate_count, len(rows) // pool_count)
        pools = rows[order[: pool_count * pool_size]].view(pool_count, pool_size)
        scorer = NodeScorer(self.inputs, basis, self.search_rows, True, self.generator)
        candidates = self.settings.build_nodes(self.inputs[pools, :-1])
        selected = torch.arange(pool_count).to(pools), scorer.select_in_sequence(candidates)
        self._is_unused[pools[selected]] = False
        return candidates[selected], (candidates[selected] @ self.inputs.T).sigmoid_()
