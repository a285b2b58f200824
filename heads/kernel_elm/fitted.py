"""The fitted kernel ELMs."""

from torch import Tensor
from torch.nn.functional import normalize, pad

from heads.fitted import FittedHead, Linear

# Rows this close to the threshold get the second pass too, whichever way they are later rounded.
ROUNDING_MARGIN = 1e-3


class CosineKernel(Linear, kind="cosine_kernel"):
    """A linear output layer on the kernel values `exp(sharpness * (cos - 1))`.

    Args:
        mean: `[feature_count]`.
        scale: Inverse standard deviations, `[feature_count]`.
        centres: Unit vectors, `[center_count, feature_count + 1]`.
        sharpness: Scalar decay rate of the kernel.
        weight: Output weights, `[center_count, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    scale: Tensor
    centres: Tensor
    sharpness: Tensor

    def compute_directions(self, centered: Tensor) -> Tensor:
        """Scale the features, append a column of ones and normalize each row.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            Unit vectors, `[row_count, feature_count + 1]`.
        """
        return normalize(pad(centered * self.scale, (0, 1), value=1))

    def expand_features(self, centered: Tensor) -> Tensor:
        """Evaluate the kernel between each row and each center.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            `[row_count, center_count]`.
        """
        return self.apply_kernel(self.compute_directions(centered) @ self.centres.T)

    def apply_kernel(self, cosines: Tensor) -> Tensor:
        """Convert cosines to kernel values in place.

        Args:
            cosines: A tensor of any shape.

        Returns:
            `cosines`, overwritten.
        """
        return cosines.sub_(1).mul_(self.sharpness).exp_()


class LayeredKernel(FittedHead, kind="layered_kernel"):
    """A kernel ELM on groups of features, in one or two stages.

    The kernel is `exp(sum(group_weights * (cos - 1)))`, with one cosine for each group. Stage one
    reads the first pass of the features. Stage two reads both, and answers where one is uncertain.

    Args:
        mean: `[pass_count, group_count, width]`.
        scale: Inverse standard deviations of the same shape.
        centers: Unit vectors, `[center_count, pass_count, group_count, width + 1]`.
        group_weights: `[stage_count, pass_count, group_count]`, with `stage_count = pass_count`.
        weight: Calibrated output weights, `[stage_count, center_count, class_count]`.
        bias: Output bias, `[stage_count, class_count]`.
        threshold: Scalar. Stage one answers if its highest probability reaches this.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    mean: Tensor
    scale: Tensor
    centers: Tensor
    group_weights: Tensor
    weight: Tensor
    bias: Tensor
    threshold: Tensor

    def compute_directions(self, features: Tensor) -> Tensor:
        """Standardize each group, append a 1 and normalize it.

        Args:
            features: The leading passes, flattened to `[row_count, column_count]`.

        Returns:
            `[row_count, leading_pass_count, group_count, width + 1]`.
        """
        groups = features.to(self.mean).unflatten(1, (-1, *self.mean.shape[1:]))
        passes = slice(groups.shape[1])
        standardized = (groups - self.mean[passes]) * self.scale[passes]
        return normalize(pad(standardized, (0, 1), value=1), dim=3)

    def compute_kernel(self, directions: Tensor, stage: int) -> Tensor:
        """Evaluate the kernel of `stage` between `directions` and the centers.

        Args:
            directions: From `compute_directions`, with at least `stage + 1` passes.
            stage: 0 or 1.

        Returns:
            `[row_count, center_count]`.
        """
        weights = self.group_weights[stage, : stage + 1]
        weighted = (directions[:, : stage + 1] * weights[:, :, None]).flatten(1)
        return (weighted @ self.centers[:, : stage + 1].flatten(1).T - weights.sum()).exp()

    def scores(self, features: Tensor) -> Tensor:
        """Return the scores of the stage that answers.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        directions = self.compute_directions(features)
        first = self._compute_stage_scores(directions, 0)
        if len(self.weight) == 1:
            return first
        is_certain = first.softmax(dim=1).amax(dim=1, keepdim=True) >= self.threshold
        return first.where(is_certain, self._compute_stage_scores(directions, 1))

    def select_descriptor_rows(self, leading_features: Tensor) -> Tensor | None:
        """Select the rows that need the second pass.

        Args:
            leading_features: The first pass, `[row_count, column_count]`.

        Returns:
            A boolean mask, `[row_count]`, or None for a head with one stage.
        """
        first_stage = self._predict_with_margin(leading_features, ROUNDING_MARGIN)
        return None if first_stage is None else first_stage[1]

    def predict_first_stage(self, features: Tensor) -> tuple[Tensor, Tensor] | None:
        """Predict with stage one.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Its class indices and the mask of uncertain rows, or None for a head with one stage.
        """
        return self._predict_with_margin(features, 0)

    def get_branch_overrides(self) -> list[dict[str, Tensor]]:
        """Return the thresholds that force each stage."""
        values = (0.0, 2.0) if len(self.weight) > 1 else ()
        return [{"threshold": self.threshold.new_tensor(value)} for value in values]

    def _compute_stage_scores(self, directions: Tensor, stage: int) -> Tensor:
        return self.compute_kernel(directions, stage) @ self.weight[stage] + self.bias[stage]

    def _predict_with_margin(self, features: Tensor, margin: float) -> tuple[Tensor, Tensor] | None:
        if len(self.weight) == 1:
            return None
        directions = self.compute_directions(features[:, : self.mean[0].numel()])
        confidence, predictions = self._compute_stage_scores(directions, 0).softmax(1).max(dim=1)
        return predictions, confidence < self.threshold + margin
