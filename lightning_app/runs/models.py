"""The model that a run starts with: a new one, its own saved one, or another run's network."""

from pathlib import Path

import torch

from datamodules.base import ImageDataModule
from lightning_app.config.schema import Config
from lightning_app.config.user_objects import NO_OBJECTS, UserObjects, resolve_target
from lightning_app.file_names import MODEL
from lightning_app.inference.manifest import Manifest, NetworkRecord
from lightning_app.inference.pipeline import Pipeline
from lightning_app.inference.serialization import SavedModel
from lightning_app.inference.user_code import pickle_code
from lightning_app.runs.data_identity import require_same_data
from models.adapter import check_outputs


def create_model(
    config: Config, data: ImageDataModule, run_directory: Path, objects: UserObjects = NO_OBJECTS
) -> SavedModel:
    """Return an unsaved model for `data`, with the network of `config` at its initial weights."""
    settings, code, record = config.model, None, None
    if config.has_network:
        options = settings.options
        if settings.name:  # Pretrained networks enlarge small images to their own input size.
            options["input_size"] = config.data.image_size or settings.image_size
        record = NetworkRecord(
            kind=settings.kind, options=options, mirror_average=settings.mirror_average
        )
    if settings.target:
        code = resolve_target("model", settings.target, objects.network)
    manifest = Manifest(
        classes=data.classes,
        image_size=data.image_size,
        channels=1 if data.channels == 1 else 3,
        intensity_ranges=None if data.intensity_ranges is None else dict(data.intensity_ranges),
        page=data.settings.page,
        data_fingerprint=data.compute_fingerprint(),
        network=record,
    )
    torch.manual_seed(config.seed)
    network = manifest.build_network(code, **settings.initialization)
    if network is not None and code is not None:
        check_outputs(network, len(data.classes), data.channels, data.image_size)
        pickle_code(code)  # Fail now, not after training, if it cannot be saved.
    pipeline = Pipeline(network, settings.mirror_average)
    return SavedModel(run_directory / MODEL, manifest, pipeline, network_code=code)


def reopen_model(data: ImageDataModule, run_directory: Path, trust_code: bool) -> SavedModel:
    """Return the model of a resumed run, whose data is known to be `data`.

    This and `copy_network` scale `data` by the intensity ranges that the network was trained with.
    """
    model = SavedModel.open(run_directory, trust_code)
    data.set_intensity_ranges(model.manifest.intensity_ranges)
    model.manifest.data_fingerprint = data.compute_fingerprint()
    return model


def copy_network(
    source: Path, data: ImageDataModule, run_directory: Path, trust_code: bool
) -> SavedModel:
    """Return an unsaved model with the network of the run in `source`, and no classifier."""
    model = SavedModel.open(source, trust_code)
    data.set_intensity_ranges(model.manifest.intensity_ranges)
    require_same_data(data, model.manifest.data_fingerprint, source)
    manifest = model.manifest.model_copy(
        update={
            "classifiers": {},
            "selected": None,
            "file_checksums": {},
            "data_fingerprint": data.compute_fingerprint(),
        }
    )
    pipeline = Pipeline(model.pipeline.network, model.pipeline.mirror_average)
    return SavedModel(run_directory / MODEL, manifest, pipeline, network_code=model.network_code)
