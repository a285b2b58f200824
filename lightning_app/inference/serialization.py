"""Reading and writing the `model/` directory: a JSON manifest and safetensors files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors.numpy
import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import nn

from datamodules.storage import compute_file_checksum, write_bytes, write_json
from heads.fitted import FittedHead
from heads.kinds import KINDS
from lightning_app.devices import is_finite
from lightning_app.errors import (
    ConfigError,
    ModelError,
    TrainingError,
    UntrustedCodeError,
    get_first_line,
)
from lightning_app.file_names import MODEL
from lightning_app.inference.deferral import CalibrationRecords, Policy
from lightning_app.inference.manifest import FORMAT_VERSION, ClassifierRecord, Manifest
from lightning_app.inference.novelty import NoveltyDetector
from lightning_app.inference.pipeline import Pipeline
from lightning_app.inference.user_code import PICKLE_SUFFIX, load_code, store_code

MANIFEST, NETWORK = "manifest.json", "network.safetensors"
CALIBRATION, SEEN = "evidence.safetensors", "seen.safetensors"
NOVELTY = "novelty.safetensors"
HEAD = "heads/{}.safetensors"


@dataclass
class SavedModel:
    """A model and its directory, which is written file by file.

    The manifest is always replaced after the files, so it names only complete ones.

    Attributes:
        directory: The `model` directory.
        manifest: The content of its `manifest.json`.
        pipeline: The network and the fitted heads.
        calibration: The held-out outcomes of each classifier that has any.
        network_code: The class, function or instance of a user-defined network.
    """

    directory: Path
    manifest: Manifest
    pipeline: Pipeline
    calibration: dict[str, CalibrationRecords] = field(default_factory=dict)
    network_code: Any = None

    @classmethod
    def open(cls, run: Path, trust_code: bool = False) -> Self:
        """Load and verify the model in `run`, a run directory or a `model` directory.

        User-defined code is imported only if `trust_code` is set.
        """
        directory = run if (run / MANIFEST).exists() else run / MODEL
        if not (directory / MANIFEST).exists():
            if seeds := sorted(run.glob("seed-*")):
                raise ModelError(f"{run} holds several runs. Name one, such as {seeds[0]}.")
            raise ModelError(f"{run} holds no saved model.")
        try:
            manifest = _read_manifest(directory)
            if (references := manifest.list_code_references()) and not trust_code:
                raise UntrustedCodeError(
                    f"The model in {directory} runs user-defined code ({', '.join(references)}). "
                    "If you trust it, add --trust-code, or trust_code=True in Python."
                )
            reference = manifest.network.code if manifest.network else None
            code = load_code(reference, directory) if reference else None
            pipeline = _read_pipeline(directory, manifest, code)
            if manifest.format_version == 1:
                _check_trial_outputs(manifest, pipeline)
            return cls(directory, manifest, pipeline, _read_calibration(directory), code)
        except ValidationError as error:
            problem = error.errors()[0]
            location = ".".join(map(str, problem["loc"])) or MANIFEST
            reason = f"{location}: {problem['msg'].removeprefix('Value error, ')}"
        except FileNotFoundError as error:
            reason = f"a file is missing: {error}"
        except (
            *(ValueError, LookupError, TypeError, AttributeError, RuntimeError),
            SafetensorError,
        ) as error:
            reason = get_first_line(error).rstrip(".")
        raise ModelError(
            f"The model in {directory} is damaged: {reason}. Restore a copy, or train it again."
        )

    def fit_policy(self, classifier: str, target_accuracy: float | None = None) -> Policy:
        """Return the deferral rule of `classifier`, by default for the run's target accuracy."""
        target = self.manifest.target_accuracy if target_accuracy is None else target_accuracy
        if not 0 < target < 1:
            raise ConfigError(
                f"The target accuracy must lie between 0 and 1, such as 0.95; got {target:g}."
            )
        return Policy.fit(self.calibration.get(classifier), target, self.manifest.deferral_rule)

    def save_calibration(self) -> None:
        arrays = {
            f"{name}.{column}": values
            for name, records in self.calibration.items()
            for column, values in records._asdict().items()
        }
        self.write_file(CALIBRATION, safetensors.numpy.save(arrays))

    def save_novelty_detector(self) -> None:
        if (detector := self.pipeline.novelty_detector) is not None:
            self.write_file(NOVELTY, _serialize_tensors(detector, "The novelty detector"))

    def save_network(self) -> None:
        if self.pipeline.network is not None and self.manifest.network is not None:
            self.write_file(NETWORK, _serialize_tensors(self.pipeline.network, "The network"))
            if self.network_code is not None:
                reference = store_code(self.network_code, "network", self.write_file)
                self.manifest.network.code = reference
        self.save_manifest()

    def add_classifier(self, name: str, head: FittedHead, record: ClassifierRecord) -> None:
        """Add or replace the classifier `name`, and save it."""
        self.write_file(HEAD.format(name), _serialize_tensors(head, f"The head {name}"))
        if KINDS.get(head.kind) is not type(head):
            record.code = store_code(type(head), f"heads/{name}", self.write_file)
        self.pipeline.add_head(name, head, record.inputs)
        self.manifest.classifiers[name] = record
        self.manifest.selected = self.manifest.selected or name
        self.save_manifest()

    def remove_classifier(self, name: str) -> None:
        del self.manifest.classifiers[name]
        del self.pipeline.heads[name], self.pipeline.input_names[name]
        if self.manifest.selected == name:
            self.manifest.selected = next(iter(self.manifest.classifiers), None)
        self.save_manifest()
        (self.directory / HEAD.format(name)).unlink()

    def write_file(self, name: str, content: bytes) -> None:
        """Write the file `name`. The next `save_manifest` records its checksum."""
        if name in self.manifest.file_checksums:
            # A kill before that save must not leave the new file with the old checksum.
            del self.manifest.file_checksums[name]
            write_json(self.directory / MANIFEST, self.manifest.serialize())
        write_bytes(self.directory / name, content)

    def save_manifest(self) -> None:
        known = self.manifest.file_checksums
        self.manifest.file_checksums = {
            name: known.get(name) or compute_file_checksum(self.directory / name)
            for name in _list_files(self.manifest)
            if (self.directory / name).exists()
        }
        write_json(self.directory / MANIFEST, self.manifest.serialize())


def _list_files(manifest: Manifest) -> list[str]:
    pickles = [name for name in manifest.list_code_references() if name.endswith(PICKLE_SUFFIX)]
    return [NETWORK, *map(HEAD.format, manifest.classifiers), CALIBRATION, SEEN, NOVELTY, *pickles]


def _serialize_tensors(module: nn.Module, description: str) -> bytes:
    tensors, addresses = {}, set()
    for name, tensor in module.state_dict().items():
        tensor = tensor.cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if address in addresses else tensor  # Weights may be tied.
        addresses.add(address)
    if not is_finite(*tensors.values()):
        raise TrainingError(f"{description} has weights that are not finite, so it is not saved.")
    return safetensors.torch.save(tensors)


def _read_manifest(directory: Path) -> Manifest:
    stored = json.loads((directory / MANIFEST).read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise ModelError(f"{directory} was saved by a newer Headway. Upgrade to open it.")
    manifest = Manifest.parse(stored)
    for name in _list_files(manifest):
        expected = manifest.file_checksums.get(name)
        if expected and expected != compute_file_checksum(directory / name):
            raise ValueError(f"{name} does not match its checksum")
    return manifest


def _read_calibration(directory: Path) -> dict[str, CalibrationRecords]:
    path = directory / CALIBRATION
    arrays = safetensors.numpy.load_file(path) if path.exists() else {}
    columns = CalibrationRecords._fields
    return {
        name: CalibrationRecords(*(arrays[f"{name}.{column}"] for column in columns))
        for name in {key.partition(".")[0] for key in arrays}
    }


def _read_pipeline(directory: Path, manifest: Manifest, network_code: Any) -> Pipeline:
    with torch.random.fork_rng(devices=[]):  # The initial weights are drawn, then overwritten.
        network = manifest.build_network(network_code)
    if network is not None:
        network.load_state_dict(safetensors.torch.load_file(directory / NETWORK))
    pipeline = Pipeline(network, bool(manifest.network and manifest.network.mirror_average))
    for name, record in manifest.classifiers.items():
        head_class = load_code(record.code, directory) if record.code else KINDS[record.kind]
        tensors = safetensors.torch.load_file(directory / HEAD.format(name))
        pipeline.add_head(name, head_class(**tensors), record.inputs)
    if (directory / NOVELTY).exists():
        tensors = safetensors.torch.load_file(directory / NOVELTY)
        pipeline.novelty_detector = NoveltyDetector(**tensors)
    return pipeline.eval()


def _check_trial_outputs(manifest: Manifest, pipeline: Pipeline) -> None:
    """Without checksums, test that the manifest fits the weights by classifying one image."""
    shape = (1, manifest.image_size, manifest.image_size, manifest.channels)
    with torch.no_grad():
        image = torch.full(shape, 128, dtype=torch.uint8)
        features = pipeline.extract_features(image, pipeline.get_all_input_names())
        for name in manifest.classifiers:
            probabilities = pipeline.classify_features(features, name)
            if probabilities.shape[1] != len(manifest.classes):
                raise ValueError(f"{name} has {probabilities.shape[1]} outputs, not one per class")
            if name == manifest.selected and not is_finite(probabilities):
                raise ValueError(f"the outputs of {name} are not finite")
