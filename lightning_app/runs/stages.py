"""The stages of one run. `execute_run` shows them in order."""

from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from datamodules.base import ImageDataModule
from datamodules.samples import Indices
from lightning_app.config.schema import Config
from lightning_app.errors import translate_oom_error
from lightning_app.evaluation.data_summary import summarize_data
from lightning_app.file_names import MODEL
from lightning_app.head_fitting.audit import audit_labels, create_novelty_detector
from lightning_app.head_fitting.cross_validation import get_folds
from lightning_app.head_fitting.extraction import FeatureExtractor
from lightning_app.head_fitting.fitting import FittedHeads, HeadFitter, HeadFittingCallback
from lightning_app.head_fitting.linear_probe import LinearProbeInitializer
from lightning_app.head_fitting.selection import select_classifier
from lightning_app.inference.serialization import MANIFEST
from lightning_app.log import log_info
from lightning_app.reporting.summary import log_data_summary
from lightning_app.runs.context import CommandContext
from lightning_app.runs.data_identity import record_splits
from lightning_app.runs.models import copy_network, create_model, reopen_model
from lightning_app.runs.outputs import save_model, score_on_test, write_outputs
from lightning_app.runs.plan import PlannedRun
from lightning_app.training.activation_cache import cache_activations
from lightning_app.training.checkpoints import CheckpointCallback
from lightning_app.training.distributed import is_rank_zero
from lightning_app.training.inputs import ActivationInputs, ImageInputs
from lightning_app.training.trainer import MEMORY_SETTINGS, build_trainer, train_network


def execute_run(run: PlannedRun, directory: Path, context: CommandContext) -> None:
    """Start or continue the run in `directory`. Ranks other than 0 stop after stage 2."""
    config, loggers = run.config, context.build_loggers(run.config, directory)

    # 1. Load the data.
    data = context.data_provider.load_data(config, directory)
    data_summary, folds = summarize_data(data), get_folds(data, config.cross_validation)
    if is_rank_zero():
        record_splits(data, directory)
        log_data_summary(data_summary, is_cross_validated=folds is not None)
        while context.notes:
            log_info(context.notes.pop(0))

    # 2. Fit the network. Its post-fit callback extracts the features and fits the heads.
    if needs_training(config, directory):
        fitter, fitted = _train_and_fit_heads(config, data, folds, directory, context, loggers)
    else:
        fitter, fitted = _fit_heads_without_training(config, data, folds, directory, context)
    if fitted is None:
        return

    # 3. Select a classifier on held-out data, and set the limit for foreign images.
    selection = select_classifier(fitter, fitted)
    fitter.model.pipeline.novelty_detector = create_novelty_detector(fitter, fitted)

    # 4. Score every classifier on the test data, and check the labels.
    results, accumulators, test_probabilities = score_on_test(
        fitter, fitted, selection, data_summary
    )
    issues = audit_labels(fitter, fitted, selection.probabilities | {"test": test_probabilities})

    # 5. Save the model, the results and the report.
    save_model(fitter, fitted, selection)
    write_outputs(directory, run.settings, fitter, fitted, results, accumulators, issues, loggers)


def needs_training(config: Config, directory: Path) -> bool:
    """Return whether the run in `directory` has a network that is not trained and saved yet."""
    is_saved = config.resume and (directory / MODEL / MANIFEST).exists()
    return config.has_network and not config.from_run and not is_saved


def _train_and_fit_heads(
    config: Config,
    data: ImageDataModule,
    folds: Indices | None,
    directory: Path,
    context: CommandContext,
    loggers: list[Logger],
) -> tuple[HeadFitter, FittedHeads | None]:
    user_callbacks = context.build_callbacks(config)
    model = create_model(config, data, directory, context.objects)
    context.reset_objects()
    network, device = model.pipeline.network, build_trainer(config).strategy.root_device
    assert network is not None
    checkpoints = CheckpointCallback(
        directory, model.manifest.data_fingerprint, config.early_stopping.keep_best, config.resume
    )
    with translate_oom_error(MEMORY_SETTINGS):
        activations = cache_activations(
            network, data, device, config.model.mirror_average, config.trains_network
        )
    extractor = FeatureExtractor(model.pipeline, data, activations)
    fitter = HeadFitter(config, context.objects, model, extractor, folds)
    post_fit = HeadFittingCallback(fitter)
    callbacks: list[Callback] = [*user_callbacks, post_fit]
    if config.model.probe and not checkpoints.is_resuming:
        callbacks.insert(0, LinearProbeInitializer(extractor))
    inputs = ImageInputs(data) if activations is None else ActivationInputs(activations)
    has_user_code = bool(user_callbacks or config.model.target)
    train_network(
        config, model, inputs, checkpoints, callbacks, loggers, has_user_code, context.trust_code
    )
    return fitter, post_fit.fitted


def _fit_heads_without_training(
    config: Config,
    data: ImageDataModule,
    folds: Indices | None,
    directory: Path,
    context: CommandContext,
) -> tuple[HeadFitter, FittedHeads | None]:
    if (directory / MODEL / MANIFEST).exists():
        model = reopen_model(data, directory, context.trust_resumed_runs)
    elif config.from_run:
        model = copy_network(Path(config.from_run), data, directory, context.trust_code)
        model.save_network()
    else:
        model = create_model(config, data, directory)
        model.save_manifest()
    network, device = model.pipeline.network, build_trainer(config).strategy.root_device
    activations = None
    if network is not None and network.has_layers:  # Its features may be in the cache.
        activations = cache_activations(network, data, device, config.model.mirror_average, False)
    extractor = FeatureExtractor(model.pipeline, data, activations)
    fitter = HeadFitter(config, context.objects, model, extractor, folds)
    return fitter, fitter.fit_heads(device)
