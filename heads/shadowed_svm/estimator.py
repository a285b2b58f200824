"""An SVM that reclassifies the samples on which a first classifier is uncertain."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from heads.base import Head
from heads.descriptors import DESCRIPTORS
from heads.fitted import FittedHead, fold_mean_into_bias
from heads.linear import LinearClassifier
from heads.numerics.calibration import fit_temperature
from heads.numerics.scaling import compute_standardization
from heads.shadowed_svm.fitted import (
    ShadowedStage,
    compute_log_memberships,
    compute_svm_scores,
    is_uncertain,
)
from heads.shadowed_svm.solver import fit_svms
from heads.shadowed_svm.thresholds import Shadow, compute_acceptance_thresholds
from heads.task import Task

FOLD_COUNT = 5
SHARPNESSES = (2.0, 4.0, 8.0)
NonEmpty = Field(min_length=1)


@dataclass(repr=False, eq=False, kw_only=True)
class ShadowedSVMClassifier(Head):
    """Two-stage classification with shadowed sets and three-way decisions.

    Thresholds and hyperparameters are selected on `X_val` or, without it, on a fifth of `X`.

    Args:
        stage_one: "given" reads one probability per class from the leading columns of `X`, in the
            order of `classes_`. "linear" fits a logistic regression instead.
        shadow: Weight the shadow by the "sum" of its memberships or by their "count".
        descriptor_columns: Number of trailing columns that are descriptors.
        descriptor_weights: Candidates for the descriptors' weight relative to the other columns.
        costs: Candidates for the SVM's `C`.
        blends: Candidates for the SVM's weight in the scores. Stage one's prediction is kept unless
            a blend is more accurate. With None, the SVM's votes alone decide, as in the paper.
        max_samples: Maximum number of training rows for the SVM. None uses all rows.
        test_thresholds_row: Make `build_test_variants` return a variant with thresholds from the
            test set, as in the paper. It has no effect on `fit`.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `ShadowedStage`.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: Empty.
        details_: The selected `"descriptor_weight"`, `"C"`, `"sharpness"` and `"blend"`. The blend
            is 0 if the SVM is unused.
        val_answers_: Cross-fitted class indices for `X_val`, `[validation_count]`: each comes from
            hyperparameters that were selected without that row. None without `X_val`.
    """

    stage_one: Literal["given", "linear"] = "linear"
    shadow: Shadow = "sum"
    descriptor_columns: NonNegativeInt = 0
    descriptor_weights: Annotated[Sequence[NonNegativeFloat], NonEmpty] = (0.25, 0.5)
    costs: Annotated[Sequence[PositiveFloat], NonEmpty] = (2, 10)
    blends: Annotated[Sequence[Annotated[float, Field(gt=0, le=1)]], NonEmpty] | None = (
        0.3,
        0.6,
        0.9,
    )
    max_samples: PositiveInt | None = 10_000
    test_thresholds_row: bool = False

    def check_settings(self, input_names: Sequence[str]) -> None:
        """With `stage_one="given"`, require `probabilities` followed by at least one other input.

        Args:
            input_names: Names of the inputs in column order.

        Raises:
            ValueError: If `input_names` is invalid.
        """
        if self.stage_one == "given" and (
            len(input_names) < 2 or input_names[0] != "probabilities"
        ):
            raise ValueError("inputs must be probabilities, then the SVM's inputs.")

    def set_input_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Set `descriptor_columns` to the total width of the trailing descriptor inputs.

        Args:
            shapes: Per-image shape of each input, by input name, in column order.
        """
        descriptor_names = takewhile(DESCRIPTORS.__contains__, reversed(list(shapes)))
        self.descriptor_columns = sum(math.prod(shapes[name]) for name in descriptor_names)

    def build_test_variants(
        self, module: FittedHead, test_features: Tensor
    ) -> dict[str, FittedHead]:
        """Reproduce the paper's protocol, which computes the thresholds on the test set.

        Args:
            module: A fitted `ShadowedStage`. It is not modified.
            test_features: Features of the test set, `[row_count, feature_count]`.

        Returns:
            If `test_thresholds_row` is set, a copy of `module` with thresholds computed from
            `test_features`, under the key `"test_thresholds"`. Otherwise an empty dictionary.
        """
        if not (self.test_thresholds_row and isinstance(module, ShadowedStage)):
            return {}
        variant = copy.deepcopy(module)
        probabilities = variant.compute_first_stage_probabilities(test_features.to(variant.mean))
        variant.thresholds = compute_acceptance_thresholds(probabilities, self.shadow)
        return {"test_thresholds": variant}

    def _fit(self, task: Task) -> ShadowedStage:
        train, val = (
            (task, task.validation) if task.validation else task.split_holdout(1 / FOLD_COUNT)
        )
        stage, svm_inputs = self._fit_first_stage(train)
        probabilities = stage.compute_first_stage_probabilities(val.features.to(svm_inputs))
        stage.thresholds = compute_acceptance_thresholds(probabilities, self.shadow)
        log_memberships = compute_log_memberships(probabilities)
        stage.first_temperature = fit_temperature(log_memberships, val.labels)
        first_stage_scores = (log_memberships / stage.first_temperature).log_softmax(dim=1)
        uncertain_rows = is_uncertain(probabilities, stage.thresholds).nonzero()[:, 0]
        labels = val.labels[uncertain_rows]

        candidates = self._fit_candidates(
            train.replace_features(svm_inputs),
            val.features[uncertain_rows],
            first_stage_scores[uncertain_rows],
        )
        losses = torch.stack(
            [-candidate.scores.gather(1, labels[:, None])[:, 0] for candidate in candidates]
        )
        predictions = torch.stack([candidate.scores.argmax(dim=1) for candidate in candidates])
        first_stage_predictions = first_stage_scores[uncertain_rows].argmax(dim=1)

        def select_candidate(mask: Tensor) -> tuple[int, bool]:
            # Selects by log loss, which is far less noisy than accuracy among many candidates.
            best_index = int(losses[:, mask].sum(dim=1).argmin())
            blend_correct = (predictions[best_index] == labels)[mask].sum()
            first_stage_correct = (first_stage_predictions == labels)[mask].sum()
            return best_index, self.blends is None or bool(blend_correct > first_stage_correct)

        if task.validation:
            self.val_answers_ = first_stage_scores.argmax(dim=1)
            folds = torch.arange(len(uncertain_rows), device=uncertain_rows.device) % FOLD_COUNT
            for fold in range(FOLD_COUNT):
                best_index, use_svm = select_candidate(folds != fold)
                selected = predictions[best_index] if use_svm else first_stage_predictions
                self.val_answers_[uncertain_rows[folds == fold]] = selected[folds == fold]
        best_index, use_svm = select_candidate(torch.ones_like(uncertain_rows, dtype=torch.bool))
        self.details_ = candidates[best_index].settings | ({} if use_svm else {"blend": 0.0})
        selected_tensors = {
            key: first_stage_scores.new_tensor(self.details_[key]) for key in ("blend", "sharpness")
        }
        return ShadowedStage(
            **{**stage.state_dict(), **candidates[best_index].tensors, **selected_tensors}
        )

    def _fit_first_stage(self, train: Task) -> tuple[ShadowedStage, Tensor]:
        """Return a module with only stage one, and the feature columns for the SVM."""
        features = train.features
        placeholders = {
            "thresholds": features.new_zeros(train.classes),
            "first_temperature": torch.ones(()),
        }
        if self.stage_one == "linear":
            linear = LinearClassifier().fit(features, train.labels).module_
            weight, bias = fold_mean_into_bias(linear)
            return ShadowedStage(**placeholders, first_weight=weight, first_bias=bias), features
        probabilities = features[:, : train.classes]
        if features.shape[1] <= train.classes or (probabilities.sum(dim=1) - 1).abs().max() > 0.01:
            raise ValueError(
                f"stage_one='given' requires X to start with {train.classes} class probabilities "
                f"that sum to 1, followed by other features; got {features.shape[1]} columns."
            )
        return ShadowedStage(**placeholders), features[:, train.classes :]

    def _fit_candidates(
        self, train: Task, uncertain_features: Tensor, first_stage_scores: Tensor
    ) -> list["_Candidate"]:
        """Fit every hyperparameter combination and score the uncertain validation rows with it."""
        train = train.sample_rows(self.max_samples)
        mean, unit_scale = compute_standardization(train.features)
        descriptor_count = self.descriptor_columns if self.descriptor_columns < len(mean) else 0
        weights = self.descriptor_weights if descriptor_count else [1.0]
        sharpnesses, blends = (SHARPNESSES, self.blends) if self.blends else ((0.0,), (1.0,))
        candidates = []
        for weight_index, weight in enumerate(weights):
            train.progress(weight_index, len(weights))
            split_index = len(mean) - descriptor_count
            scale = torch.cat([unit_scale[:split_index], weight * unit_scale[split_index:]])
            scaled_features = (train.features - mean).mul_(scale)
            # Equivalent to scikit-learn's gamma="scale".
            gamma = 1 / max(float(scaled_features.square().sum(dim=1).mean()), 1e-12)
            scaled_uncertain = (uncertain_features[:, -len(mean) :].to(mean) - mean) * scale
            svms = fit_svms(scaled_features, train.labels, gamma, list(self.costs))
            for cost, svm in zip(self.costs, svms, strict=True):
                svm_scores = zip(
                    sharpnesses,
                    compute_svm_scores(scaled_uncertain, svm, *sharpnesses),
                    strict=True,
                )
                candidates += [
                    _Candidate(
                        {
                            "descriptor_weight": weight,
                            "C": cost,
                            "sharpness": sharpness,
                            "blend": blend,
                        },
                        {**svm, "mean": mean, "scale": scale},
                        first_stage_scores.lerp(scores, blend).log_softmax(dim=1),
                    )
                    for (sharpness, scores), blend in product(svm_scores, blends)
                ]
        return candidates


@dataclass
class _Candidate:
    settings: dict[str, float]
    tensors: dict[str, Tensor]
    scores: Tensor  # [uncertain_count, class_count]
