"""The last stages of a run: scoring on the test images, and writing the run directory."""

from pathlib import Path

import numpy as np
import torch
from pytorch_lightning.loggers import Logger
from torch import Tensor

from datamodules.base import ImageDataModule
from datamodules.decoding.decoder import Pixels
from datamodules.storage import write_atomically
from heads.fitted import FittedHead
from heads.numerics.precision import exact_inference
from lightning_app.config.overrides import Settings, flatten_settings
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.label_issues import LabelIssue
from lightning_app.evaluation.leakage import save_seen_hashes
from lightning_app.evaluation.results import DataSummary, Results
from lightning_app.evaluation.scoring import Fields, build_results, prefix_metric_fields
from lightning_app.head_fitting.audit import SimilarImageFinder
from lightning_app.head_fitting.extraction import SplitFeatures
from lightning_app.head_fitting.fitting import FittedHeads, HeadFitter
from lightning_app.head_fitting.selection import Selection
from lightning_app.inference.deferral import RULE_VERSION, Policy
from lightning_app.inference.pipeline import APPEARANCE, BLOCK_ROWS, SOFTMAX, concatenate_features
from lightning_app.reporting.csv_writer import write_label_issues, write_samples
from lightning_app.reporting.html import write_report
from lightning_app.reporting.suspects import Audit
from lightning_app.reporting.tensorboard import log_run

Accumulators = dict[str, PredictionAccumulator]


def score_on_test(
    fitter: HeadFitter, fitted: FittedHeads, selection: Selection, data_summary: DataSummary
) -> tuple[Results, Accumulators, Tensor]:
    """Return the results, each classifier's test predictions, and the selected probabilities."""
    config, test = fitter.config, fitted.features["test"]
    blocks = test.features[APPEARANCE].split(BLOCK_ROWS)
    with exact_inference():
        masks = [fitter.model.pipeline.find_foreign_images({APPEARANCE: part}) for part in blocks]
    accumulators: Accumulators = {}
    extra_scores: dict[str, Fields] = {}
    selected_tables = []
    for name, (head, record) in fitted.classifiers.items():
        columns = concatenate_features(test.features, record.inputs)
        policy = Policy.fit(selection.calibration.get(name), config.target_accuracy)
        rows: dict[str, tuple[FittedHead, Fields]] = {name: (head, record.details)}
        if name != SOFTMAX:
            estimator = fitter.build_estimator(name, test, fitted.device)
            for suffix, variant in estimator.build_test_variants(head, columns).items():
                rows[f"{name}_{suffix}"] = variant, {"uses_test_data": True}
        for row_name, (row_head, details) in rows.items():
            accumulator = PredictionAccumulator(row_head, policy, len(test.labels))
            for block, labels, is_foreign in zip(
                columns.split(BLOCK_ROWS), test.labels.split(BLOCK_ROWS), masks, strict=True
            ):
                table = accumulator.add_batch(block, labels.numpy(), is_foreign)
                if row_name == selection.selected:
                    selected_tables.append(torch.from_numpy(table))
            # As with fit time, the network's share goes to softmax and a head counts only its own.
            accumulator.seconds += test.seconds if name == SOFTMAX else 0
            accumulators[row_name] = accumulator
            extra_scores[row_name] = {
                **prefix_metric_fields("val", selection.metrics.get(row_name)),
                "fit_seconds": record.fit_seconds,
                **details,
                **({} if head.is_serializable else {"comparison_only": True}),
            }
    network = fitter.model.manifest.network
    results = build_results(
        accumulators,
        extra_scores,
        data_summary,
        test.distinct,
        network=network.kind if network else None,
        steps=network.steps if network else 0,
        fallback=network.fallback if network else None,
        seed=config.seed,
        selected=selection.selected,
        failed=fitted.failures,
    )
    return results, accumulators, torch.cat(selected_tables)


def save_model(fitter: HeadFitter, fitted: FittedHeads, selection: Selection) -> None:
    """Complete the saved model with the calibrated heads, the selection and the deferral data."""
    model = fitter.model
    for name in list(model.manifest.classifiers):
        if name not in fitted.classifiers:  # It failed validation, so nothing may select or use it.
            model.remove_classifier(name)
        elif fitter.folds is not None:
            # Cross-validation has changed its temperature since it was saved.
            model.add_classifier(name, *fitted.classifiers[name])
    saved_names = model.manifest.classifiers.keys()
    model.calibration = {k: v for k, v in selection.calibration.items() if k in saved_names}
    model.save_calibration()
    model.save_novelty_detector()
    save_seen_hashes(model, fitter.extractor.data)
    model.manifest.selected = selection.selected
    model.manifest.deferral_rule = RULE_VERSION
    model.manifest.target_accuracy = fitter.config.target_accuracy
    model.save_manifest()


def write_outputs(
    directory: Path,
    settings: Settings,
    fitter: HeadFitter,
    fitted: FittedHeads,
    results: Results,
    accumulators: Accumulators,
    issues: list[LabelIssue] | None,
    loggers: list[Logger],
) -> None:
    """Write the run's files into `directory`. `results.json` is last, and marks a finished run."""
    data = fitter.extractor.data
    fitted_heads = {name: settings["head"][name] for name in settings["heads"]}
    used_settings = dict(flatten_settings(settings | {"head": fitted_heads}))

    def get_test_image(row: int) -> tuple[str, Pixels]:
        index, samples = data.splits["test"][row], data.samples
        return samples.entries[index].name, samples.images[samples.rows[index]]

    if fitter.config.save_features:
        _save_features(directory / "features", fitted.features, data)
    log_run(loggers, results, accumulators, fitted.curves, used_settings)
    write_samples(directory, data, accumulators)
    audit, detector = None, fitter.model.pipeline.novelty_detector
    if issues is not None and detector is not None:
        write_label_issues(directory, data, issues)
        results.label_issue_count = len(issues)
        audit = Audit(data, issues, SimilarImageFinder(data, fitted, detector))
    write_report(
        directory,
        results,
        fitter.model,
        accumulators[results.selected],
        get_test_image,
        used_settings,
        data.samples,
        audit,
    )
    results.write(directory)


def _save_features(
    directory: Path, features: dict[str, SplitFeatures], data: ImageDataModule
) -> None:
    for split, part in features.items():
        names = [data.samples.entries[index].name for index in data.splits[split]]
        arrays = {name: values.numpy() for name, values in part.features.items()}
        arrays |= {"labels": part.labels.numpy(), "names": np.array(names)}
        with write_atomically(directory / f"{split}.npz") as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, classes=np.array(data.classes), **arrays)
