"""The coordinates of prototype nodes, and the settings that all nodes of a layer share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from heads.numerics.scaling import Covariance, compute_standardization
from heads.prototypes.fitted import PrototypeLayer, normalize_coordinates, rotate_features

MAX_AXIS_COUNT, MAX_SAMPLE_ROWS, SCALING_ROWS = 784, 8192, 512
MAX_MATRIX_VALUES = 2**25  # of the axes, and of a block of rows
# Added to the variances, as a fraction of their mean, so that whitening does not amplify noise.
WHITENING_FLOOR = 0.1
COSINE_THRESHOLD = 0.8  # the cosine at which a node's activation is 1/2
SETTING_COUNT = 4


class NodeSettings(NamedTuple):
    """The settings that a search selects.

    Args:
        whitening: Each principal axis is divided by this power of its variance; 0.5 whitens fully.
        sharpness: The slope of a node's input, as a function of the cosine to its prototype.
        link_weight: The length of the direct links, relative to the nodes' total deviation.
        penalty: The ridge penalty during a search, relative to the total variance of the layer.
    """

    whitening: float
    sharpness: float
    link_weight: float
    penalty: float

    @classmethod
    def decode(cls, position: Sequence[float], class_count: int) -> "NodeSettings":
        """Convert `SETTING_COUNT` numbers from -1 to 1. Zeros give the defaults.

        With many classes, each has too few nodes to describe it, so the links weigh more.
        """
        whitening, sharpness, link_weight, penalty = position
        default_link_weight = 0.5 * min(max(class_count / 50, 1), 4) ** 3
        return cls(
            whitening=0.25 * whitening,
            sharpness=5 * 2**sharpness,
            link_weight=default_link_weight * 20**link_weight,
            penalty=0.4 * 10**penalty,
        )

    def build_nodes(self, directions: Tensor) -> Tensor:
        """Return a node for each row of `directions`: its weights, then its bias."""
        return self.sharpness * pad(directions, (0, 1), value=-COSINE_THRESHOLD)

    def compute_link_scale(self, activations: Tensor) -> Tensor:
        """Return the factor of the direct links beside `activations`, `[row_count, node_count]`."""
        centered = activations - activations.mean(dim=0)
        deviation = centered.square_().sum(dim=1).mean().sqrt()
        return self.link_weight * deviation.where(deviation > 0, 1)


@dataclass(frozen=True)
class PrototypeSpace:
    """The principal axes of the standardized features.

    Args:
        mean: `[feature_count]`.
        scale: Factor applied after centering, `[feature_count]`.
        axes: `[feature_count, axis_count]`.
        variances: Relative to their mean, `[axis_count + 1]`. The last is repeated, and stands for
            all other directions.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    variances: Tensor

    @classmethod
    def from_features(cls, features: Tensor) -> "PrototypeSpace":
        """Estimate the axes of `features`, `[row_count, feature_count]`."""
        mean, scale = compute_standardization(features)
        sample = features[:: -(-len(features) // MAX_SAMPLE_ROWS)]
        axis_count = min(MAX_AXIS_COUNT, -(-MAX_MATRIX_VALUES // len(mean)))
        variances, axes, _ = Covariance.estimate((sample - mean).mul_(scale), axis_count)
        if not len(variances):  # Constant features: the direction is arbitrary.
            variances, axes = mean.new_ones(1), torch.eye(len(mean), 1).to(mean)
        return cls(mean, scale, axes, torch.cat([variances, variances[-1:]]) / variances.mean())

    @property
    def effective_rank(self) -> float:
        """The number of equal variances that would be as concentrated as `variances`."""
        return float(self.variances[:-1].sum().square() / self.variances[:-1].square().sum())

    def rotate_rows(self, features: Tensor) -> Tensor:
        """Apply `rotate_features` to raw `features`, in blocks."""
        block_size = min(2048, -(-MAX_MATRIX_VALUES // len(self.mean)))
        blocks = ((block - self.mean).mul_(self.scale) for block in features.split(block_size))
        return torch.cat([rotate_features(block, self.axes) for block in blocks])

    def compute_gains(self, settings: NodeSettings) -> Tensor:
        """Return the factor of each column of `rotate_rows`."""
        gains: Tensor = (self.variances + WHITENING_FLOOR) ** -settings.whitening
        return gains

    def compute_directions(self, features: Tensor, settings: NodeSettings) -> Tensor:
        """Return the inputs of the nodes for raw `features`, `[row_count, axis_count]`."""
        return normalize_coordinates(self.rotate_rows(features), self.compute_gains(settings))

    def build_layer(
        self, nodes: Tensor, settings: NodeSettings, features: Tensor
    ) -> PrototypeLayer:
        """Return a layer without output weights.

        Args:
            nodes: From `NodeSettings.build_nodes`, `[node_count, axis_count + 1]`.
            settings: The settings of `nodes`.
            features: The training rows, which set the scale of the links.
        """
        weight, bias = nodes[:, :-1].T.to(self.mean), nodes[:, -1].to(self.mean)
        sample = self.compute_directions(features[:: -(-len(features) // SCALING_ROWS)], settings)
        return PrototypeLayer(
            mean=self.mean,
            scale=self.scale,
            axes=self.axes,
            gains=self.compute_gains(settings),
            hidden_weight=weight,
            hidden_bias=bias,
            link_scale=settings.compute_link_scale(torch.addmm(bias, sample, weight).sigmoid_()),
        )
