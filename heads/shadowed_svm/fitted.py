"""The fitted two-stage classifier and its SVM inference."""

from collections.abc import Mapping

import torch
from torch import Tensor

from heads.fitted import FittedHead, split_into_blocks

MAX_MARGIN_VALUES = 2**23


def compute_rbf_kernel(left: Tensor, right: Tensor, gamma: float | Tensor) -> Tensor:
    """Compute `exp(-gamma * |left_i - right_j|^2)` for every pair of rows.

    Args:
        left: `[left_count, feature_count]`.
        right: `[right_count, feature_count]`.
        gamma: The kernel's scalar coefficient.

    Returns:
        `[left_count, right_count]`.
    """
    squared_distances = torch.addmm(right.square().sum(dim=1), left, right.T, alpha=-2)
    return (
        squared_distances.add_(left.square().sum(dim=1, keepdim=True))
        .clamp_(min=0)
        .mul_(-gamma)
        .exp_()
    )


def compute_pairwise_margins(features: Tensor, svm: Mapping[str, Tensor]) -> Tensor:
    """Compute the one-versus-one decision values.

    Args:
        features: Scaled features, `[row_count, feature_count]`.
        svm: `support` (`[support_count, feature_count]`, sorted by class), `support_sizes`
            (`[class_count]`), `dual` (`[support_count, class_count]`), `intercept`
            (`[class_count, class_count]`) and the scalar `gamma`.

    Returns:
        `[row_count, class_count, class_count]`. Element `[n, i, j]` is positive if class `i` is
        preferred to class `j`.
    """
    kernels = compute_rbf_kernel(features, svm["support"], svm["gamma"])
    class_sums = _sum_by_class(kernels, svm["dual"], svm["support_sizes"])
    return (class_sums - class_sums.mT).add_(svm["intercept"])


def _sum_by_class(kernels: Tensor, dual: Tensor, support_sizes: Tensor) -> Tensor:
    """Sum `kernels @ dual` by support vector class: `[row_count, class_count, class_count]`."""
    if torch.compiler.is_exporting():  # A product per class takes minutes to export.
        terms = kernels[:, :, None] * dual
        support_classes = (torch.arange(len(dual))[:, None] >= support_sizes.cumsum(0)).sum(
            dim=1, keepdim=True
        )
        sums = terms.new_zeros(terms.shape[0], len(support_sizes), len(support_sizes))
        return sums.scatter_add(1, support_classes.expand_as(terms), terms)
    counts = support_sizes.tolist()
    parts = zip(kernels.split(counts, dim=1), dual.split(counts), strict=True)
    return torch.stack([kernel @ part for kernel, part in parts], dim=1)


def compute_svm_scores(
    features: Tensor, svm: Mapping[str, Tensor], *sharpnesses: float
) -> list[Tensor]:
    """Compute class scores from the pairwise margins.

    Args:
        features: Scaled features, `[row_count, feature_count]`.
        svm: The tensors that `compute_pairwise_margins` takes.
        *sharpnesses: 0 ranks classes by libsvm's votes, with ties going to the lower index. Other
            values couple each pair's `sigmoid(sharpness * margin)` by the rule of Price, Knerr,
            Personnaz and Dreyfus (1995).

    Returns:
        Log probabilities, `[row_count, class_count]`, for each sharpness.
    """
    block_rows = MAX_MARGIN_VALUES // (len(svm["intercept"]) ** 2 + len(svm["support"]))
    margins = (
        compute_pairwise_margins(block, svm) for block in split_into_blocks(features, block_rows)
    )
    scores = [[_couple_margins(block, sharpness) for sharpness in sharpnesses] for block in margins]
    return [torch.cat(blocks).log_softmax(dim=1) for blocks in zip(*scores, strict=True)]


def _couple_margins(margins: Tensor, sharpness: float) -> Tensor:
    if sharpness:
        return -(-sharpness * margins).logsumexp(dim=2)
    class_count = margins.shape[1]
    tie_break = torch.arange(class_count, device=margins.device) / (2 * class_count)
    return ((margins > 0).sum(dim=2) - tie_break).to(margins)


def compute_log_memberships(probabilities: Tensor) -> Tensor:
    """Take the logarithm of `probabilities`, clamped so that it is finite.

    Args:
        probabilities: `[row_count, class_count]`.

    Returns:
        `[row_count, class_count]`.
    """
    return probabilities.clamp(min=1e-12).log()


def is_uncertain(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """Mark the rows that are not accepted by exactly one class.

    Args:
        probabilities: `[row_count, class_count]`.
        thresholds: The probability from which each class accepts a row, `[class_count]`.

    Returns:
        A boolean mask, `[row_count]`.
    """
    return (probabilities >= thresholds).sum(dim=1) != 1


class ShadowedStage(FittedHead, kind="shadowed_svm"):
    """Uses stage one's scores for certain rows, and blends in the SVM's for uncertain rows.

    Args:
        thresholds: Acceptance thresholds, `[class_count]`.
        first_temperature: Scalar temperature of stage one.
        blend: Scalar weight of the SVM, from 0 to 1.
        sharpness: Scalar slope that converts margins to probabilities; 0 uses votes.
        mean: Mean of the SVM's inputs, which are the trailing columns, `[svm_feature_count]`.
        scale: Their scale, `[svm_feature_count]`.
        first_weight: `[feature_count, class_count]`, if stage one is a linear model. Without it,
            the leading `class_count` columns are stage one's probabilities.
        first_bias: `[class_count]`, with `first_weight`.
        temperature: Scalar that divides the final scores. Defaults to 1.
        **svm: The tensors that `compute_pairwise_margins` takes.
    """

    thresholds: Tensor
    first_temperature: Tensor
    blend: Tensor
    sharpness: Tensor
    mean: Tensor
    scale: Tensor
    # Present only if stage one is a linear model.
    first_weight: Tensor
    first_bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        # These determine an exported graph's structure, so they must be Python values. `blend` is
        # absent while only stage one is fitted.
        self.has_svm = "blend" in tensors and bool(self.blend > 0)
        self._sharpness = float(tensors.get("sharpness", 0))

    def compute_first_stage_probabilities(self, features: Tensor) -> Tensor:
        """Compute stage one's probabilities, before `first_temperature`.

        Args:
            features: `[row_count, feature_count]`, in the module's dtype and on its device.

        Returns:
            `[row_count, class_count]`.
        """
        if not hasattr(self, "first_weight"):
            return features[:, : len(self.thresholds)]
        return torch.addmm(self.first_bias, features, self.first_weight).softmax(dim=1)

    def predict_first_stage(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Predict without the SVM.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            The class indices and the boolean mask of uncertain rows, both `[row_count]`.
        """
        probabilities = self.compute_first_stage_probabilities(features.to(self.mean))
        return probabilities.argmax(dim=1), is_uncertain(probabilities, self.thresholds)

    def get_branch_overrides(self) -> list[dict[str, Tensor]]:
        """Return `thresholds` that route every row to the SVM, then ones that route none.

        Returns:
            Two replacements of shape `[class_count]`, or none if the SVM is unused.
        """
        if not self.has_svm:
            return []
        all_uncertain = torch.full_like(self.thresholds, 2)  # No class accepts any row.
        all_certain = all_uncertain.clone()
        all_certain[0] = -1  # Exactly one class accepts every row.
        return [{"thresholds": all_uncertain}, {"thresholds": all_certain}]

    def select_descriptor_rows(self, leading_features: Tensor) -> Tensor | None:
        """Select the rows that are routed to the SVM.

        Args:
            leading_features: Stage one's probabilities, `[row_count, class_count]`.

        Returns:
            A boolean mask, `[row_count]`, or None if a linear stage one needs every row's features.
        """
        if hasattr(self, "first_weight"):
            return None
        return self._select_svm_rows(self.compute_first_stage_probabilities(leading_features))

    def _select_svm_rows(self, probabilities: Tensor) -> Tensor:
        return is_uncertain(probabilities, self.thresholds) & self.has_svm

    def scores(self, features: Tensor) -> Tensor:
        """Compute stage one's log probabilities, blended with the SVM's in uncertain rows.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        features = features.to(self.mean)
        probabilities = self.compute_first_stage_probabilities(features)
        scores = (compute_log_memberships(probabilities) / self.first_temperature).log_softmax(
            dim=1
        )
        if not self.has_svm:
            return scores
        is_routed = self._select_svm_rows(probabilities)
        if torch.compiler.is_exporting():  # A graph's shapes must not depend on the pixels.
            return torch.where(is_routed[:, None], self._blend_scores(features, scores), scores)
        row_indices = is_routed.nonzero()[:, 0]
        if not len(row_indices):
            return scores
        return scores.index_copy(
            0, row_indices, self._blend_scores(features[row_indices], scores[row_indices])
        )

    def _blend_scores(self, features: Tensor, first_stage_scores: Tensor) -> Tensor:
        scaled_features = (features[:, -len(self.mean) :] - self.mean) * self.scale
        [svm_scores] = compute_svm_scores(
            scaled_features, dict(self.named_buffers()), self._sharpness
        )
        return first_stage_scores.lerp(svm_scores, self.blend.to(svm_scores))
