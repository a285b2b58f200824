"""The schema of a saved model's `manifest.json`. `docs/runs.md` describes the format."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

from datamodules.decoding.intensity import SampleKind
from heads.kinds import KINDS
from lightning_app.inference.deferral import DEFAULT_TARGET
from lightning_app.inference.pipeline import NETWORK_INPUTS, InputName
from models import NETWORKS, Network
from models.adapter import build_user_network

FORMAT_VERSION = 3
MAX_CURVE_POINTS = 100
USER_NETWORK_KIND = "custom"
# These constructor arguments read or download a file, so a manifest never holds them.
INITIALIZATION_OPTIONS = {"pretrained", "weights"}

Curves = dict[str, dict[int, float]]  # by title, the value at each step


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Fallback(Record):
    """Which earlier weights were kept in place of the last ones, and why. Epochs count from 1."""

    reason: Literal["diverged", "best_validation_score"]
    epoch: int
    step: int
    last_epoch: int

    def format_message(self) -> str:
        kept = f"The saved weights are those of epoch {self.epoch} (step {self.step:,})"
        if self.reason == "diverged":
            return f"{kept}, because training had diverged by epoch {self.last_epoch}."
        return f"{kept} of {self.last_epoch}, which had the best validation score."


class NetworkRecord(Record):
    """How to rebuild the network, and how it was trained."""

    kind: str
    code: str | None = None  # of a user-defined network; see `user_code.store_code`
    options: dict[str, Any]
    mirror_average: bool
    steps: int = 0
    fit_seconds: float = 0
    curves: Curves = {}
    fallback: Fallback | None = None


class ClassifierRecord(Record):
    """How to rebuild one classifier, and how it was fitted."""

    kind: str
    code: str | None = None  # of a user-defined head
    inputs: Annotated[list[InputName], Field(min_length=1)]
    fit_seconds: float
    details: dict[str, Any] = {}  # what the fit chose, for the results
    curves: Curves = {}
    # If the head chose its settings on validation data: by row, the cross-fitted predictions that
    # differ from its own.
    cross_fitted: dict[int, int] = {}


class Manifest(Record):
    """Everything about a saved model except its tensors."""

    format_version: Literal[1, 2, 3] = 3
    classes: Annotated[list[str], Field(min_length=2)]
    image_size: Annotated[int, Field(ge=8, le=2048)]
    channels: Literal[1, 3]
    # Black and white in images with more than 8 bits. None keeps the decoding of formats 1 and 2.
    intensity_ranges: dict[SampleKind, tuple[FiniteFloat, FiniteFloat]] | None = None
    page: PositiveInt | None = None
    data_fingerprint: str
    network: NetworkRecord | None
    classifiers: dict[Annotated[str, Field(pattern=r"^\w+$")], ClassifierRecord] = {}
    selected: str | None = None
    target_accuracy: Annotated[float, Field(gt=0, lt=1)] = DEFAULT_TARGET
    deferral_rule: Literal[1, 2] = 1  # See `RULE_MARGINS`. Formats 1 and 2 had only the first.
    file_checksums: dict[str, str] = {}  # SHA-256, by path within the model directory

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes names a class twice")
        if any(black >= white for black, white in (self.intensity_ranges or {}).values()):
            raise ValueError("intensity_ranges has a black level that is not below its white level")
        if self.selected is not None and self.selected not in self.classifiers:
            raise ValueError(f"selected={self.selected!r} is not among the classifiers")
        if self.network and self.network.kind != USER_NETWORK_KIND:
            if self.network.kind not in NETWORKS:
                raise ValueError(f"unknown network kind {self.network.kind!r}")
            if unexpected := INITIALIZATION_OPTIONS & self.network.options.keys():
                raise ValueError(f"unexpected network option {min(unexpected)!r}")
        for name, record in self.classifiers.items():
            if not record.code and record.kind not in KINDS:
                raise ValueError(f"{name} has the unknown kind {record.kind!r}")
            if not self.network and set(record.inputs) & set(NETWORK_INPUTS):
                raise ValueError(f"{name} reads a network's output, but there is no network")
        return self

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        """Validate the content of `manifest.json`. Format version 1 has no checksum."""
        content = {key: value for key, value in stored.items() if key != "checksum"}
        has_checksum = "checksum" in stored or stored["format_version"] != 1
        if has_checksum and stored.get("checksum") != _compute_checksum(content):
            raise ValueError("manifest.json was changed after it was saved")
        return cls.model_validate(content)

    def serialize(self) -> dict[str, Any]:
        """Return the content of `manifest.json` in the current format, with its checksum."""
        content = json.loads(json.dumps(self.model_dump() | {"format_version": FORMAT_VERSION}))
        return {**content, "checksum": _compute_checksum(content)}

    def list_code_references(self) -> list[str]:
        """Return the references to the user-defined code that loading the model would run."""
        records = [self.network, *self.classifiers.values()]
        return [record.code for record in records if record and record.code]

    def build_network(self, code: Any = None, **initialization: Any) -> Network | None:
        """Build the network, by default with random weights and so without any download.

        Args:
            code: The class, function or instance of a user-defined network.
            initialization: The arguments `pretrained` and `weights` of a built-in one.

        Raises:
            NetworkError: The options do not fit the network.
        """
        if self.network is None:
            return None
        arguments = (len(self.classes), self.channels, self.image_size)
        options = self.network.options | initialization
        if code is not None:
            return build_user_network(code, *arguments, options)
        return NETWORKS[self.network.kind](*arguments, **options)


def downsample_curves(curves: Mapping[str, Mapping[int, float]]) -> Curves:
    """Keep at most `MAX_CURVE_POINTS` finite points of each curve, with both ends."""
    downsampled = {}
    for title, curve in curves.items():
        if points := [point for point in curve.items() if math.isfinite(point[1])]:
            indices = np.linspace(0, len(points) - 1, MAX_CURVE_POINTS).round().astype(int)
            downsampled[title] = dict(points[index] for index in indices)
    return downsampled


def _compute_checksum(content: dict[str, Any]) -> str:
    """Hash the parsed JSON, so that indentation and line endings do not count."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
