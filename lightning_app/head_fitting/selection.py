"""Scoring the classifiers on held-out images, and selecting one. No test image takes part."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heads.numerics.calibration import fit_temperature
from heads.numerics.precision import exact_inference
from lightning_app.errors import TrainingError
from lightning_app.evaluation.metrics import ClassificationMetrics, compute_classification_metrics
from lightning_app.head_fitting.extraction import SplitFeatures
from lightning_app.head_fitting.fitting import Classifier, FittedHeads, HeadFitter
from lightning_app.inference.deferral import CalibrationRecords, Probabilities
from lightning_app.inference.pipeline import BLOCK_ROWS, concatenate_features, require_finite

# A classifier replaces the default one only if it is better by this many standard errors.
MIN_STANDARD_ERRORS = 1.645


@dataclass(frozen=True)
class Selection:
    """The selected classifier, and the held-out outcome of each, if any images were held out.

    `probabilities` holds the selected one's for each split that was held out, `[N, class_count]`.
    """

    selected: str
    metrics: dict[str, ClassificationMetrics]
    calibration: dict[str, CalibrationRecords]
    probabilities: dict[str, Tensor]


def select_classifier(fitter: HeadFitter, fitted: FittedHeads) -> Selection:
    """Select the classifier that `select` names, or else apply `select_by_loss`.

    The evidence is the validation images and, with `fitter.folds`, the training images, whose
    scores also set each head's temperature. The copies of a picture count once, and validation
    images that are copies of training images do not count. A head that fails here is moved to
    `fitted.failures`.
    """
    train, val = fitted.features["train"], fitted.get_validation()
    metrics, calibration, losses = {}, {}, {}
    tables: dict[str, dict[str, Tensor]] = {name: {} for name in fitted.classifiers}
    for name, classifier in list(fitted.classifiers.items()):
        with fitted.record_head_failure(name):
            parts = []
            if fitter.folds is not None:
                scores = fitter.compute_held_out_scores(name, fitted)
                classifier.head.temperature.copy_(
                    temperature := fit_temperature(scores, train.labels)
                )
                tables[name]["train"] = (scores / temperature).softmax(dim=1)
                parts.append(_select_independent_rows(tables[name]["train"], train))
            if val is not None:
                tables[name]["val"] = _predict_validation(classifier, val, fitted.device)
                parts.append(_select_independent_rows(tables[name]["val"], val))
            if not parts:
                continue
            table, labels = parts[-1]  # The reported scores are those of validation images, if any.
            metrics[name] = compute_classification_metrics(table.argmax(1), labels, table.shape[1])
            table, labels = map(np.concatenate, zip(*parts, strict=True))
            calibration[name] = CalibrationRecords.from_probabilities(table, labels)
            losses[name] = np.square(table).sum(axis=1) - 2 * calibration[name].truth + 1
    eligible = [name for name, (head, _) in fitted.classifiers.items() if head.is_serializable]
    if not eligible:
        raise TrainingError("Every head that can be saved failed, so there is no classifier.")
    config = fitter.config
    selected = config.prefer if config.prefer in eligible else eligible[0]
    if config.select in eligible:
        selected = config.select
    elif losses:
        selected = select_by_loss({name: losses[name] for name in eligible}, selected)
    return Selection(selected, metrics, calibration, tables[selected])


def select_by_loss(losses: Mapping[str, NDArray[np.floating]], default: str) -> str:
    """Return the best classifier among those that clearly beat `default`, or else `default`.

    `losses` holds each one's Brier score on the same images. Unlike accuracy, it is a proper score
    and uses the probabilities, so that far fewer images show a difference.
    """
    candidates = [default]
    for name, values in losses.items():
        gains = losses[default] - values
        if (
            len(gains) > 1
            and gains.mean() > MIN_STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
        ):
            candidates.append(name)
    return min(candidates, key=lambda name: float(losses[name].mean()))


def predict_split(classifier: Classifier, split: SplitFeatures, device: torch.device) -> Tensor:
    """Return the probabilities, `[N, class_count]`, that `classifier` gives `split`."""
    blocks = concatenate_features(split.features, classifier.record.inputs).split(BLOCK_ROWS)
    with exact_inference():
        return torch.cat([classifier.head(block.to(device)).cpu() for block in blocks])


def _select_independent_rows(
    probabilities: Tensor, split: SplitFeatures
) -> tuple[Probabilities, NDArray[np.int64]]:
    rows = split.distinct.find_independent_rows()
    return require_finite(probabilities).float().numpy()[rows], split.labels.numpy()[rows]


def _predict_validation(classifier: Classifier, val: SplitFeatures, device: torch.device) -> Tensor:
    probabilities = predict_split(classifier, val, device)
    # Where settings chosen without an image predict otherwise, that prediction is ranked first.
    for row, prediction in classifier.record.cross_fitted.items():
        best = int(probabilities[row].argmax())
        probabilities[row, [best, prediction]] = probabilities[row, [prediction, best]]
    return probabilities
