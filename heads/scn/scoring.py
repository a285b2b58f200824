"""Scoring many candidate nodes of an SCN against its residual."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from heads.scn.basis import Basis, compute_norm

NORM_EPSILON = 1e-10  # A saturated node's output can have zero norm.


class NodeScorer:
    """Scores candidates against the current residual, on a random sample of the rows.

    Args:
        inputs: Node inputs, `[row_count, width]`.
        basis: The current least-squares state.
        max_rows: Size of the sample. None uses all rows.
        orthogonal: Score only the component of a candidate that is orthogonal to the basis.
        generator: Source of all random numbers.
    """

    def __init__(
        self,
        inputs: Tensor,
        basis: Basis,
        max_rows: int | None,
        orthogonal: bool,
        generator: torch.Generator,
    ) -> None:
        residual, basis_vectors = basis.residual, basis.vectors
        # With few more rows than nodes, the nodes so far would explain all of the sample.
        sample_size = max(max_rows or len(inputs), 3 * len(basis_vectors))
        if sample_size < len(inputs):
            order = torch.randperm(len(inputs), generator=generator, device=inputs.device)
            sample_indices = order[:sample_size]
            inputs, residual = inputs[sample_indices], residual.index_select(1, sample_indices)
            if orthogonal:
                basis_vectors = _orthonormalize_by_cholesky(
                    basis_vectors.index_select(1, sample_indices)
                )
                residual = residual.addmm_(residual @ basis_vectors.T, basis_vectors, alpha=-1)
        self._inputs, self._orthogonal, self._class_count = inputs, orthogonal, len(residual)
        self._axes = torch.cat([residual, basis_vectors]) if orthogonal else residual

    def compute_costs(self, nodes: Tensor) -> Tensor:
        """Return `-sqrt` of xi's first term, which gives the same order in fewer operations.

        Args:
            nodes: `[pool_count, candidate_count, width]`.

        Returns:
            `[pool_count, candidate_count]`.
        """
        outputs, projections = self._project_outputs(nodes)
        norms = compute_norm(outputs)
        if self._orthogonal:
            total_energy = norms.square()
            explained_energy = projections[self._class_count :].square_().sum(dim=0)
            min_energy = _compute_min_energy(total_energy)
            norms = (total_energy - explained_energy).clamp_(min=min_energy).sqrt_()
        residual_norms = compute_norm(projections[: self._class_count], dim=0)
        return (residual_norms / (-NORM_EPSILON - norms)).view(nodes.shape[:2])

    def select_in_sequence(self, nodes: Tensor) -> Tensor:
        """Select the best node of each pool, given those that the earlier pools add.

        The best nodes for one residual resemble each other, so each selection is projected out of
        the other candidates. The scorer must be `orthogonal`.

        Args:
            nodes: `[pool_count, candidate_count, width]`.

        Returns:
            An index into each pool, `[pool_count]`.
        """
        outputs, projections = self._project_outputs(nodes)
        correlations, explained = projections.tensor_split([self._class_count])
        pool_count, pool_size = nodes.shape[:2]
        energies = compute_norm(outputs).square()
        min_energies = _compute_min_energy(energies)
        energies -= explained.square().sum(dim=0)
        # Each selection adds a row: the candidates' coordinates along its new direction.
        explained, indices = pad(explained, (0, 0, pool_count, 0)), []
        for index in range(pool_count):
            energies.clamp_(min=min_energies)
            pool = slice(index * pool_size, (index + 1) * pool_size)
            gains = correlations[:, pool].square().sum(dim=0) / energies[pool]
            indices.append(gains.argmax(dim=0, keepdim=True))
            selected = pool.start + indices[-1]
            norm = energies[selected].sqrt()
            coordinates = (
                outputs[selected] @ outputs.T - explained[:, selected].T @ explained
            ) / norm
            correlations.addmm_(correlations[:, selected] / norm, coordinates, alpha=-1)
            explained[index] = coordinates[0]
            energies -= coordinates[0].square()
        return torch.cat(indices)

    def _project_outputs(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the activations, and their products with the residual and then the basis."""
        outputs = (nodes.flatten(0, 1) @ self._inputs.T).sigmoid_()
        if self._orthogonal:
            # Centered first, or subtracting the explained energy would cancel most of the digits.
            outputs -= outputs.mean(dim=1, keepdim=True)
        return outputs, self._axes @ outputs.T


def _compute_min_energy(total_energy: Tensor) -> Tensor:
    """Return the size of the rounding error in a candidate's energy outside the basis."""
    return 1e-4 * total_energy + 1e-6


def _orthonormalize_by_cholesky(rows: Tensor) -> Tensor:
    """Orthonormalize `rows`. They subsample orthonormal vectors, so Cholesky is precise enough."""
    gram = rows @ rows.T
    gram.diagonal().add_(1e-5 * gram.diagonal().mean())
    factor, _ = torch.linalg.cholesky_ex(gram)
    basis: Tensor = torch.linalg.solve_triangular(factor, rows, upper=False)
    return basis
