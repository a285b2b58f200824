"""Held-out scores for the training images, where too few exist to set some aside."""

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from datamodules.base import ImageDataModule
from datamodules.progress import track_progress
from datamodules.samples import Indices
from heads.base import Head
from heads.kernel_elm.tuning import find_scorable_rows


def get_folds(data: ImageDataModule, fold_count: int | None) -> Indices | None:
    """Return each training image's fold index, or None if there is no cross-validation.

    There is none without `fold_count`, or if leaving out some fold would leave only one class.
    Nor is there any if most images lie in the only fold of their class.
    """
    if not fold_count:
        return None
    folds, labels = data.assign_folds(fold_count), data.labels[data.splits["train"]]
    if any(len(set(labels[folds != fold])) < 2 for fold in set(folds)):
        return None
    return folds if find_scorable_rows(torch.tensor(labels), torch.tensor(folds)).any() else None


def compute_out_of_fold_scores(
    estimator: Head,
    features: Tensor,
    labels: Tensor,
    folds: Indices,
    title: str = "",
    groups: Indices | None = None,
) -> Tensor:
    """Score each row with a clone of `estimator` that was fitted without the row's fold.

    Args:
        estimator: The head to clone.
        features: `[N, feature_count]`.
        labels: `[N]` class indices.
        folds: `[N]` fold indices.
        title: The description of the progress bar.
        groups: As for `Head.fit`, `[N]`.

    Returns:
        `[N, class_count]` scores, before any temperature.
    """
    scores = torch.empty(len(labels), int(labels.max()) + 1)
    for fold in track_progress(np.unique(folds), title, int(folds.max()) + 1):
        held_out = torch.from_numpy(folds == fold)
        fold_groups = None if groups is None else groups[folds != fold]
        fitted = clone(estimator).fit(features[~held_out], labels[~held_out], groups=fold_groups)
        fold_scores = fitted.compute_scores(features[held_out])
        # A class whose only images are in this fold gets the lowest score.
        rows = fold_scores.amin(dim=1, keepdim=True).sub(1e-3).repeat(1, scores.shape[1])
        rows[:, fitted.classes_] = fold_scores
        scores[held_out] = rows.cpu()
    return scores
