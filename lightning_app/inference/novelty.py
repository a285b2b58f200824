"""Recognizing foreign images, on which a classifier can be confident and yet means nothing."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from heads.numerics.scaling import compute_standardization

MAX_REFERENCES, NEIGHBOR_COUNT, BLOCK_ROWS = 4096, 5, 512
# The fraction of the data set's own images that each view takes for foreign: the first, any other.
FIRST_FALSE_ALARM_RATE, OTHER_FALSE_ALARM_RATE = 0.018, 0.005
# An image is blank below this fraction of the contrast that nearly all training images have.
BLANK_CONTRAST_FRACTION, BLANK_QUANTILE = 0.25, 0.005


class NoveltyDetector(nn.Module):
    """Flags an image that is blank, or far from the training images in any view of its features.

    Its input is the pipeline's `appearance`, `[N, view_count, feature_count + 1]`, whose last
    column is the image's contrast.

    Args:
        mean: `[view_count, feature_count]`.
        scale: The factor of each centered feature, in the same shape.
        references: The directions of training images, `[count, view_count, feature_count + 1]`.
        max_distance: The limit on the cosine distance to the nearest references, `[view_count]`.
        min_contrast: Scalar limit on the contrast.
    """

    mean: Tensor
    scale: Tensor
    references: Tensor
    max_distance: Tensor
    min_contrast: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in ("mean", "scale", "references", "max_distance", "min_contrast"):
            self.register_buffer(name, tensors[name].float())

    def compute_directions(self, appearance: Tensor) -> Tensor:
        """Return a unit vector for each view, in the shape of `appearance`."""
        return normalize(
            pad((appearance[..., :-1] - self.mean) * self.scale, (0, 1), value=1), dim=2
        )

    def compute_distances(self, appearance: Tensor, is_excluded: Tensor | None = None) -> Tensor:
        """Return the mean cosine distance to the nearest references, `[N, view_count]`.

        `is_excluded`, `[N, reference_count]`, marks the references that a row may not use.
        """
        directions = self.compute_directions(appearance).transpose(0, 1)
        similarities = directions @ self.references.permute(1, 2, 0)
        if is_excluded is not None:
            similarities.masked_fill_(is_excluded, -1)
        count = min(NEIGHBOR_COUNT, max(1, len(self.references) // 2))
        return 1 - similarities.topk(count).values.mean(dim=2).T

    def forward(self, appearance: Tensor) -> Tensor:
        """Return the mask of foreign images, `[N]`."""
        is_far = (self.compute_distances(appearance) > self.max_distance).any(dim=1)
        return is_far | (appearance[:, 0, -1] < self.min_contrast)


def fit_novelty_detector(
    train: Tensor,
    labels: Tensor,
    groups: Tensor,
    is_embedding: bool,
    held_out: Tensor | None = None,
) -> NoveltyDetector:
    """Set the limits so that about 2.5% of new images from the same source exceed them.

    Args:
        train: The appearance of the training images, `[N, view_count, feature_count + 1]`.
        labels: Their class indices, `[N]`. Every class gets references.
        groups: Their group indices, `[N]`. A training image is not compared with its own group.
        is_embedding: Whether the features come from a network.
        held_out: The appearance of images that the network was not trained on. Without them, the
            training images stand in for new ones.
    """
    mean, scale = compute_standardization(train[..., :-1])
    if is_embedding:  # Standardizing would amplify the directions in which the images agree.
        mean, scale = torch.zeros_like(mean), torch.ones_like(scale)
    else:  # Beside the appended 1, such short vectors have nearly Euclidean distances.
        scale /= 4 * scale.shape[1] ** 0.5
    contrast = train[:, 0, -1].kthvalue(math.ceil(BLANK_QUANTILE * len(train))).values
    detector = NoveltyDetector(
        mean=mean,
        scale=scale,
        references=torch.empty(0),
        max_distance=torch.empty(0),
        min_contrast=BLANK_CONTRAST_FRACTION * contrast,
    )
    rows = _sample_references(labels)
    detector.references = detector.compute_directions(train[rows])
    if held_out is None:
        if len(groups[rows].unique()) <= NEIGHBOR_COUNT:  # Too few groups to leave one out.
            groups = torch.arange(len(train))
        queries = torch.arange(0, len(train), -(-len(train) // MAX_REFERENCES))
        held_out, query_groups = train[queries], groups[queries]
    else:
        query_groups = torch.full((len(held_out),), -1)
    blocks = zip(held_out.split(BLOCK_ROWS), query_groups.split(BLOCK_ROWS), strict=True)
    distances = torch.cat(
        [detector.compute_distances(block, own[:, None] == groups[rows]) for block, own in blocks]
    )
    detector.max_distance = torch.stack(
        [
            _compute_limit(column, OTHER_FALSE_ALARM_RATE if view else FIRST_FALSE_ALARM_RATE)
            for view, column in enumerate(distances.T)
        ]
    )
    return detector


def _compute_limit(distances: Tensor, false_alarm_rate: float) -> Tensor:
    """Return the conformal quantile or, with too few `distances`, a margin over their maximum."""
    ordered, count = distances.sort().values, len(distances)
    rank = math.ceil((1 - false_alarm_rate) * (count + 1))
    limit = ordered[rank - 1] if rank <= count else ordered[-1] * (1 + 3 / count)
    return limit + 1e-5  # An image must not be foreign by a rounding error.


def _sample_references(labels: Tensor) -> Tensor:
    """Return up to `MAX_REFERENCES` rows, taking one of each class in turn."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    ordered_labels, order = labels[shuffled].sort(stable=True)
    ranks = torch.arange(len(labels)) - torch.searchsorted(ordered_labels, ordered_labels)
    count = max(MAX_REFERENCES, int((ranks == 0).sum()))
    return shuffled[order[ranks.argsort(stable=True)[:count]]].sort().values
