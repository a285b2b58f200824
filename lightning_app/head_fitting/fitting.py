"""Extracting a run's features, and fitting its heads on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from datamodules.progress import show_progress_bar
from datamodules.samples import Indices
from heads.base import Head
from heads.fitted import FittedHead, Softmax
from heads.numerics.calibration import fit_temperature
from lightning_app.config.head_factory import build_head
from lightning_app.config.schema import Config
from lightning_app.config.user_objects import UserObjects
from lightning_app.devices import get_solver_device, get_synchronized_time, is_finite
from lightning_app.errors import TrainingError, get_first_line, translate_oom_error
from lightning_app.head_fitting.cross_validation import compute_out_of_fold_scores
from lightning_app.head_fitting.extraction import FeatureExtractor, SplitFeatures
from lightning_app.head_fitting.linear_probe import build_probe
from lightning_app.inference.manifest import ClassifierRecord, downsample_curves
from lightning_app.inference.pipeline import APPEARANCE, SOFTMAX, concatenate_features
from lightning_app.inference.serialization import SavedModel
from lightning_app.log import log_info, log_warning


class Classifier(NamedTuple):
    """A fitted head, and the record of its inputs and its fit."""

    head: FittedHead
    record: ClassifierRecord


@dataclass
class FittedHeads:
    """The outcome of `HeadFitter.fit_heads`.

    Attributes:
        device: The device of the heads.
        features: The features of each split that has images.
        classifiers: `softmax`, then the heads in the order of the config.
        failures: The error message of each head that failed.
        curves: For each head fitted by this command, its curves at full length.
        held_out_scores: By classifier, the training images' held-out scores, once computed.
    """

    device: torch.device
    features: dict[str, SplitFeatures]
    classifiers: dict[str, Classifier] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    held_out_scores: dict[str, Tensor] = field(default_factory=dict)

    def get_validation(self) -> SplitFeatures | None:
        """Return the validation split, unless it is empty or has only copies of training images."""
        val = self.features.get("val")
        return val if val and val.distinct.is_unseen.any() else None

    @contextmanager
    def record_head_failure(self, name: str) -> Iterator[None]:
        """Catch any error of the head `name`, so that the network and the others still count."""
        try:
            with translate_oom_error(
                f"the sizes under head.{name}, with from_run= to keep the network"
            ):
                yield
        except Exception as error:
            self.failures[name] = get_first_line(error)
            self.classifiers.pop(name, None)
            log_warning(f"{name} failed: {self.failures[name]}")


@dataclass(frozen=True)
class HeadFitter:
    """Fits the heads that `config` lists, and saves each in `model` as soon as it is fitted.

    `folds` holds each training image's fold index if the run is cross-validated.
    """

    config: Config
    objects: UserObjects
    model: SavedModel
    extractor: FeatureExtractor
    folds: Indices | None

    def fit_heads(
        self, device: torch.device, rank: int = 0, world_size: int = 1
    ) -> FittedHeads | None:
        """Extract the features on `device`, and fit each head that `model` does not hold yet.

        Every rank takes part in the extraction. The others then return None, and rank 0 goes on.
        """
        pipeline, records = self.model.pipeline.to(device).eval(), self.model.manifest.classifiers
        with translate_oom_error(
            "data.batch_size or, with from_run=, the size of the heads' inputs"
        ):
            features = {
                split: self.extractor.extract_split(
                    split, self._list_input_names(split), device, rank, world_size
                )
                for split, indices in self.extractor.data.splits.items()
                if len(indices)
            }
        if rank:
            return None
        fitted = FittedHeads(device, features)
        for name in [SOFTMAX] * self.config.has_network + self.config.heads:
            with fitted.record_head_failure(name):
                if name in records:
                    head, record = pipeline.get_head(name), records[name]
                elif name == SOFTMAX:
                    head, record = self._fit_softmax(fitted.get_validation())
                else:
                    head, record = self._fit_head(name, fitted)
                fitted.classifiers[name] = Classifier(head.to(device), record)
            if name in fitted.classifiers and name not in records and head.is_serializable:
                self.model.add_classifier(name, head, record)
        return fitted

    def build_estimator(self, name: str, train: SplitFeatures, device: torch.device) -> Head:
        """Return the unfitted estimator of the head `name`, set up for the features of `train`."""
        estimator = build_head(self.config, name, self.objects)
        estimator.device = get_solver_device(device)
        names = self.config.head[name].inputs
        estimator.set_input_shapes({key: tuple(train.features[key].shape[1:]) for key in names})
        return estimator

    def compute_held_out_scores(self, name: str, fitted: FittedHeads) -> Tensor:
        """Score each training image by a fit of the classifier `name` without it. Requires `folds`.

        Returns:
            `[train_count, class_count]`: leave-one-group-out scores if the head has them in closed
            form, and otherwise out-of-fold scores.
        """
        assert self.folds is not None
        if name in fitted.held_out_scores:
            return fitted.held_out_scores[name]
        train, groups, scores = fitted.features["train"], self.get_groups(), None
        if name == SOFTMAX:  # The network is untrained, so its classifier is the probe.
            estimator, features = build_probe(fitted.device), train.features["embedding"]
        else:
            estimator = self.build_estimator(name, train, fitted.device)
            features = self._get_training_features(name, fitted)
        if estimator.has_held_out_scores():  # An earlier command has fitted the saved head.
            scores = estimator.fit(features, train.labels, groups=groups).held_out_scores_
        if scores is None:
            scores = compute_out_of_fold_scores(
                estimator, features, train.labels, self.folds, f"Validating {name}", groups
            )
        return fitted.held_out_scores.setdefault(name, scores.cpu())

    def get_groups(self) -> Indices | None:
        """Return the group of each training image, or None where a paper's protocol has none."""
        data = self.extractor.data
        is_protocol = data.settings.split_method == "shuffled" and not data.settings.near_duplicates
        return None if is_protocol and self.folds is None else data.groups[data.splits["train"]]

    def _list_input_names(self, split: str) -> set[str]:
        config = self.config
        names: set[str] = {key for name in config.heads for key in config.head[name].inputs}
        names.add(APPEARANCE)
        if config.has_network and (split != "train" or config.save_features):
            names.add("logits")
        if config.has_network and (config.save_features or config.cross_validation):
            names.add("embedding")
        return names

    def _fit_softmax(self, val: SplitFeatures | None) -> Classifier:
        head, network = Softmax(), self.model.manifest.network
        if val is not None:
            rows = val.distinct.find_independent_rows()
            head.temperature = fit_temperature(val.features["logits"][rows], val.labels[rows])
        seconds = network.fit_seconds if network else 0
        return Classifier(
            head, ClassifierRecord(kind=head.kind, inputs=["logits"], fit_seconds=seconds)
        )

    def _get_training_features(self, name: str, fitted: FittedHeads) -> Tensor:
        """With folds, a head reads the probe's held-out outputs, as it will on new images."""
        names, features = self.config.head[name].inputs, fitted.features["train"].features
        if self.folds is not None and {"logits", "probabilities"} & set(names):
            logits = self.compute_held_out_scores(SOFTMAX, fitted)
            features = features | {"logits": logits, "probabilities": logits.softmax(dim=1)}
        return concatenate_features(features, names)

    def _fit_head(self, name: str, fitted: FittedHeads) -> Classifier:
        # No fit receives the test split.
        train, val, device = fitted.features["train"], fitted.get_validation(), fitted.device
        names, estimator = self.config.head[name].inputs, self.build_estimator(name, train, device)
        val_rows = val.distinct.find_independent_rows().tolist() if val else []
        val_features = concatenate_features(val.features, names)[val_rows] if val else None
        start_time = get_synchronized_time(device)
        with show_progress_bar(f"Fitting {name}") as update_bar:
            train_features = self._get_training_features(name, fitted)
            val_labels = val.labels[val_rows] if val else None
            estimator.fit(
                train_features,
                train.labels,
                val_features,
                val_labels,
                update_bar,
                self.get_groups(),
            )
        seconds = get_synchronized_time(device) - start_time
        if not is_finite(*estimator.module_.state_dict().values()):
            raise TrainingError("The fitted weights are not finite.")
        curves = {title: dict(enumerate(values)) for title, values in estimator.curves_.items()}
        record = ClassifierRecord(
            kind=estimator.module_.kind,
            inputs=names,
            fit_seconds=seconds,
            details=estimator.details_,
            curves=downsample_curves(curves),
        )
        if val_features is not None and estimator.val_answers_ is not None:
            # It chose its settings on these images, so only cross-fitted predictions are unbiased.
            own = estimator.predict_proba(val_features).argmax(axis=1)
            answers = zip(val_rows, estimator.val_answers_.tolist(), own, strict=True)
            record.cross_fitted = {row: index for row, index, biased in answers if index != biased}
        log_info(f"Fitted {name} in {seconds:.1f} s")
        fitted.curves[name] = estimator.curves_
        if estimator.held_out_scores_ is not None:
            fitted.held_out_scores[name] = estimator.held_out_scores_.cpu()
        return Classifier(estimator.module_, record)


class HeadFittingCallback(Callback):
    """The post-fit callback. It runs `fitter` on every rank, and keeps the outcome in `fitted`."""

    def __init__(self, fitter: HeadFitter) -> None:
        self._fitter = fitter
        self.fitted: FittedHeads | None = None

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        device = trainer.strategy.root_device
        self.fitted = self._fitter.fit_heads(device, trainer.global_rank, trainer.world_size)
