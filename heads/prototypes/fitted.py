"""The fitted layer of prototype nodes."""

import torch
from torch import Tensor

from heads.fitted import Linear

MIN_SQUARED_LENGTH = 1e-12


def rotate_features(standardized: Tensor, axes: Tensor) -> Tensor:
    """Return the coordinates of `standardized` along `axes`, then its length outside their span.

    Args:
        standardized: `[row_count, feature_count]`.
        axes: Orthonormal columns, `[feature_count, axis_count]`.

    Returns:
        `[row_count, axis_count + 1]`. Each row keeps its length.
    """
    coordinates = standardized @ axes
    total, inside = (part.square().sum(dim=1, keepdim=True) for part in (standardized, coordinates))
    return torch.cat([coordinates, (total - inside).clamp(min=0).sqrt()], dim=1)


def normalize_coordinates(rotated: Tensor, gains: Tensor) -> Tensor:
    """Multiply the result of `rotate_features` by `gains`, and scale its rows to unit length.

    Args:
        rotated: `[row_count, axis_count + 1]`.
        gains: `[axis_count + 1]`.

    Returns:
        `[row_count, axis_count]`. The last column counts only towards the length.
    """
    weighted = rotated * gains
    squared_lengths = weighted.square().sum(dim=1, keepdim=True)
    return weighted[:, :-1] * (squared_lengths + MIN_SQUARED_LENGTH).rsqrt()


class PrototypeLayer(Linear, kind="prototype_layer"):
    """Sigmoid nodes and direct links on the direction of the partly whitened features.

    Args:
        mean: `[feature_count]`.
        scale: Factor applied after centering, `[feature_count]`.
        axes: The principal axes, `[feature_count, axis_count]`.
        gains: The factor of each axis, then that of all other directions, `[axis_count + 1]`.
        hidden_weight: `[axis_count, node_count]`.
        hidden_bias: `[node_count]`.
        link_scale: Scalar factor of the direct links.
        weight: Output weights, `[node_count + axis_count, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    scale: Tensor
    axes: Tensor
    gains: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor
    link_scale: Tensor

    def expand_features(self, centered: Tensor) -> Tensor:
        """Concatenate the nodes' activations and the scaled directions.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            `[row_count, node_count + axis_count]`.
        """
        rotated = rotate_features(centered * self.scale, self.axes)
        directions = normalize_coordinates(rotated, self.gains)
        activations = torch.addmm(self.hidden_bias, directions, self.hidden_weight).sigmoid()
        return torch.cat([activations, directions * self.link_scale], dim=1)
