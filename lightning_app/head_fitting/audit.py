"""What a run's features say about its images: foreign ones, suspect labels and similar ones."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from datamodules.base import ImageDataModule
from heads.kernel_elm.estimator import KernelELMClassifier
from heads.kernel_elm.fitted import LayeredKernel
from heads.kernel_elm.tuning import can_hold_out
from heads.numerics.precision import exact_inference
from lightning_app.errors import get_first_line
from lightning_app.evaluation.label_issues import LabelIssue, find_label_issues
from lightning_app.head_fitting.fitting import FittedHeads, HeadFitter
from lightning_app.head_fitting.label_model import LabelModel
from lightning_app.inference.novelty import BLOCK_ROWS, NoveltyDetector, fit_novelty_detector
from lightning_app.inference.pipeline import APPEARANCE, concatenate_features
from lightning_app.log import log_warning

NEIGHBOR_COUNT, AUDIT_CENTER_COUNT = 3, 1500


def create_novelty_detector(fitter: HeadFitter, fitted: FittedHeads) -> NoveltyDetector:
    """Fit the detector of foreign images. No test image takes part."""
    data, network = fitter.extractor.data, fitter.model.manifest.network
    train, val = fitted.features["train"], fitted.get_validation()
    held_out = None
    # Training draws a network's own images together, so new ones lie farther from them.
    if network and network.steps and val:
        held_out = val.features[APPEARANCE][val.distinct.find_independent_rows()]
    groups = torch.from_numpy(data.groups[data.splits["train"]])
    with exact_inference():
        return fit_novelty_detector(
            train.features[APPEARANCE], train.labels, groups, network is not None, held_out
        )


def audit_labels(
    fitter: HeadFitter, fitted: FittedHeads, probabilities: dict[str, Tensor]
) -> list[LabelIssue] | None:
    """Return the suspect labels, by entry index, or None if the check fails.

    `probabilities` holds the selected classifier's, by split, where they were not fitted on.
    """
    try:
        return _find_suspect_labels(fitter, fitted, probabilities)
    except (MemoryError, RuntimeError) as error:  # That must not cost the trained model.
        log_warning(f"The labels could not be checked: {get_first_line(error)}")
        return None


def _find_suspect_labels(
    fitter: HeadFitter, fitted: FittedHeads, probabilities: dict[str, Tensor]
) -> list[LabelIssue]:
    """Score each label by probabilities that were not fitted on it.

    The run's tuned kernel ELM gives them if there is one, and otherwise the selected classifier.
    Without cross-validation, a new kernel ELM checks the training labels of the user's own data.
    Those of a public data set are then not checked.
    """
    data, train = fitter.extractor.data, fitted.features["train"]
    groups = None if (indices := fitter.get_groups()) is None else torch.from_numpy(indices)
    if len(train.labels.unique()) < len(data.classes) or not can_hold_out(train.labels, groups):
        return _list_issues(data, probabilities)
    duplicate_groups = torch.from_numpy(data.duplicate_groups[data.splits["train"]])
    build_model = partial(
        LabelModel, labels=train.labels, groups=groups, duplicate_groups=duplicate_groups
    )
    for module, record in fitted.classifiers.values():
        if isinstance(module, LayeredKernel) and record.inputs == ["layers"]:
            columns = {
                split: concatenate_features(part.features, record.inputs)
                for split, part in fitted.features.items()
            }
            model = build_model(module, record.details["C"], columns.pop("train"))
            tables = {split: model.predict_probabilities(rows) for split, rows in columns.items()}
            return _list_issues(data, tables | {"train": model.held_out_probabilities})
    if "train" not in probabilities and data.settings.kind in ("folder", "custom"):
        features = train.features[APPEARANCE][:, 0, :-1]
        head = KernelELMClassifier(C="auto", max_centres=AUDIT_CENTER_COUNT, random_state=0)
        head.fit(features, train.labels, groups=groups)
        assert isinstance(head.module_, LayeredKernel)
        model = build_model(head.module_, head.details_["C"], features)
        return _list_issues(data, probabilities | {"train": model.held_out_probabilities})
    return _list_issues(data, probabilities)


def _list_issues(data: ImageDataModule, probabilities: dict[str, Tensor]) -> list[LabelIssue]:
    """Return the suspect labels, by entry index, from the `probabilities` of each split."""
    indices = np.concatenate([data.splits[split] for split in probabilities])
    issues = find_label_issues(
        torch.cat([table.float() for table in probabilities.values()]),
        torch.from_numpy(data.labels[indices]),
        torch.from_numpy(data.duplicate_groups[indices]),
    )
    return [issue._replace(row=int(indices[issue.row])) for issue in issues]


class SimilarImageFinder:
    """Finds the training images that look most like any image of `data`."""

    def __init__(
        self, data: ImageDataModule, fitted: FittedHeads, detector: NoveltyDetector
    ) -> None:
        self._data, self._features, self._detector = data, fitted.features, detector

    def __call__(self, indices: list[int]) -> list[list[int]]:
        """Return up to `NEIGHBOR_COUNT` other entry indices for each of the entries `indices`."""
        if not indices:
            return []
        queries = self._compute_directions(torch.stack([*map(self._get_appearance, indices)]))
        blocks = self._features["train"].features[APPEARANCE].split(BLOCK_ROWS)
        table = torch.cat([queries @ self._compute_directions(block).T for block in blocks], dim=1)
        nearest = table.topk(min(NEIGHBOR_COUNT + 1, table.shape[1])).indices.cpu().numpy()
        return [
            [other for other in others if other != index][:NEIGHBOR_COUNT]
            for index, others in zip(
                indices, self._data.splits["train"][nearest].tolist(), strict=True
            )
        ]

    def _compute_directions(self, appearance: Tensor) -> Tensor:
        return self._detector.compute_directions(appearance.to(self._detector.mean)).flatten(1)

    def _get_appearance(self, index: int) -> Tensor:
        split = next(name for name, indices in self._data.splits.items() if index in indices)
        row = int(np.flatnonzero(self._data.splits[split] == index)[0])
        return self._features[split].features[APPEARANCE][row]
