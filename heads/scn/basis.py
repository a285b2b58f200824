"""The least-squares state of a growing SCN."""

import torch
from torch import Tensor

# A node with less than this fraction of its norm outside the basis adds only rounding error.
MIN_ORTHOGONAL_FRACTION = 1e-4


def compute_norm(vectors: Tensor, dim: int = -1) -> Tensor:
    """Compute Euclidean norms.

    Args:
        vectors: A tensor of any shape.
        dim: The dimension to reduce.

    Returns:
        A tensor with the shape of `vectors` without `dim`.
    """
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=dim)
    return norms


class Basis:
    """An orthonormal basis of the nodes' outputs, and the residual of the targets on it.

    Extending a QR factorization gives the residual of a full least-squares refit at the cost of a
    few passes over the basis. The first vector is constant, for the output bias.

    Args:
        targets: `[row_count, class_count]`.
        capacity: Maximum number of nodes.
        contraction: `r` in the SCN inequality.

    Attributes:
        residual: `[class_count, row_count]`.
        energies: Squared norm of the residual by node count, starting at 0 nodes.
    """

    def __init__(self, targets: Tensor, capacity: int, contraction: float) -> None:
        self._vectors = targets.new_empty(capacity + 1, len(targets))
        self._vectors[0] = len(targets) ** -0.5
        self._contraction = contraction
        self.residual = (targets - targets.mean(dim=0)).T.contiguous()  # [class_count, row_count]
        self.energies = [self.residual.square().sum().item()]  # |e|^2 after 0, 1, ... nodes

    @property
    def node_count(self) -> int:
        """Number of nodes added so far."""
        return len(self.energies) - 1

    @property
    def vectors(self) -> Tensor:
        """The orthonormal vectors, `[node_count + 1, row_count]`."""
        return self._vectors[: self.node_count + 1]

    def compute_required_gain(self, energy: float, node_number: int) -> float:
        """Compute the second term of xi, with `mu_L = (1 - r) / (L + 1)`.

        Args:
            energy: Squared norm of the residual before the node is added.
            node_number: `L`, starting at 1.

        Returns:
            The minimum by which the node must reduce `energy`.
        """
        return (1 - self._contraction) * node_number / (node_number + 1) * energy

    def add_nodes(self, outputs: Tensor) -> list[int]:
        """Add the nodes that satisfy the SCN inequality, in order.

        Args:
            outputs: The candidates' activations, `[candidate_count, row_count]`.

        Returns:
            The indices of the added candidates.
        """
        basis_vectors, norms = self.vectors, compute_norm(outputs).tolist()
        accepted = list(range(len(outputs)))
        while accepted:
            vectors, orthogonal_norms = _orthonormalize_rows(outputs, basis_vectors)
            projections = vectors @ self.residual.T
            gains = compute_norm(projections).square().tolist()
            energies = self.energies[-1:]
            for row, orthogonal_norm, gain in zip(
                accepted, orthogonal_norms.tolist(), gains, strict=True
            ):
                required_gain = self.compute_required_gain(
                    energies[-1], self.node_count + len(energies)
                )
                if orthogonal_norm <= MIN_ORTHOGONAL_FRACTION * norms[row] or gain < required_gain:
                    outputs = outputs[
                        [index for index, other_row in enumerate(accepted) if other_row != row]
                    ]
                    accepted.remove(row)
                    break
                energies.append(max(energies[-1] - gain, 0.0))
            else:
                self._vectors[len(basis_vectors) : len(basis_vectors) + len(accepted)] = vectors
                self.residual.addmm_(projections.T, vectors, alpha=-1)
                self.energies += energies[1:]
                break
        return accepted


def _orthonormalize_rows(rows: Tensor, basis_vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormalize `rows` against `basis_vectors` and each other by block Gram-Schmidt.

    Returns the new vectors and each row's norm orthogonal to all preceding vectors.
    """
    vectors, orthogonal_norms = rows - rows.mean(dim=1, keepdim=True), rows.new_ones(len(rows))
    norms = compute_norm(vectors)
    for _ in range(2):
        vectors.addmm_(vectors @ basis_vectors.T, basis_vectors, alpha=-1)
        if len(rows) == 1:  # Always so without a search, where LAPACK's overhead would add 10%.
            remaining_norms = compute_norm(vectors)
            vectors /= remaining_norms.clamp(min=1e-30)
        else:
            columns, upper_triangle = torch.linalg.qr(vectors.T)
            vectors, remaining_norms = columns.T, upper_triangle.diag().abs()
        orthogonal_norms *= remaining_norms
        # In float32, a node that mostly cancels is left far from orthogonal by one pass.
        if (orthogonal_norms > 0.1 * norms).all():
            break
    return vectors, orthogonal_norms
