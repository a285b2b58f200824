"""The type and range of every setting. The YAML files hold the defaults and say what they mean."""

import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from datamodules.errors import find_closest_name
from datamodules.settings import DataSettings, ImageSize
from lightning_app.config.overrides import TARGET, Settings, flatten_settings
from lightning_app.errors import ConfigError
from lightning_app.inference.manifest import INITIALIZATION_OPTIONS
from lightning_app.inference.pipeline import InputName

Rate = Annotated[float, Field(ge=0, lt=1)]
BatchLimit = PositiveInt | Annotated[float, Field(gt=0, le=1)] | None


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TargetSection(BaseModel):
    """A section that may name a user's class. Keys outside `reserved_keys` are its arguments."""

    reserved_keys: ClassVar[Collection[str]]

    target: str | None = Field(None, alias="_target_")
    arguments: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _collect_arguments(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and values.get(TARGET)):
            return values
        reserved = {key: values[key] for key in (TARGET, *cls.reserved_keys) if key in values}
        return reserved | {"arguments": {key: values[key] for key in values if key not in reserved}}


class DataSection(DataSettings, TargetSection):
    reserved_keys = tuple(DataSettings.model_fields)


class ModelSettings(Section, TargetSection):
    """The keys that are set and do not concern training or inference go to the constructor."""

    reserved_keys = ("kind", "image_size", "mirror_average")

    model_config = ConfigDict(extra="allow")

    kind: str
    image_size: ImageSize
    mirror_average: bool = False
    branches: Annotated[int, Field(ge=1, le=64)] = 1
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (1, 1, 1, 1)
    batch_norm: bool = True
    pooling: bool = False
    dropout: Rate = 0
    name: str | None = None
    freeze: NonNegativeInt | Literal["none", "all"] = "none"
    pretrained: bool = False
    weights: str | None = None
    pooled_stages: Literal[1, 2] = 1
    centred: bool = False
    coarse_scale: Annotated[float, Field(gt=0, lt=1)] | None = None
    probe: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that shape the network, and are saved with it."""
        if self.target:
            return dict(self.arguments)
        other_keys = {*self.reserved_keys, "probe", *INITIALIZATION_OPTIONS}
        return self.model_dump(exclude_unset=True, exclude=other_keys)

    @property
    def initialization(self) -> dict[str, Any]:
        """The arguments that matter only until the network has been saved."""
        return self.model_dump(exclude_unset=True, include=INITIALIZATION_OPTIONS)


class HeadSettings(Section):
    """Further keys are the estimator's arguments, which it checks itself."""

    model_config = ConfigDict(extra="allow")

    estimator: str = ""
    target: str | None = Field(None, alias="_target_")
    inputs: Annotated[list[InputName], Field(min_length=1)]


class OptimizerSettings(Section):
    name: Literal["adamw", "adam", "sgd"]
    lr: PositiveFloat
    backbone_lr_share: NonNegativeFloat
    betas: tuple[Rate, Rate]
    momentum: Rate
    weight_decay: NonNegativeFloat
    schedule: Literal["one_cycle", "cosine", "constant"]
    warmup: Rate


class LossSettings(Section):
    label_smoothing: Rate
    l2: NonNegativeFloat


class EarlyStoppingSettings(Section):
    patience: PositiveInt | None
    keep_best: bool


class TrainerSettings(Section):
    max_epochs: Annotated[int, Field(ge=-1)] | None
    max_steps: Annotated[int, Field(ge=-1)]
    min_epochs: NonNegativeInt | None
    max_time: Annotated[str, Field(pattern=r"^\d+:\d+:\d+:\d+$")] | None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: int | list[NonNegativeInt] | Literal["auto"]
    num_nodes: PositiveInt
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"]
    precision: Literal["auto", 32, "32-true", 16, "16-mixed", "bf16", "bf16-mixed"]
    sync_batchnorm: bool
    accumulate_grad_batches: PositiveInt
    gradient_clip_val: PositiveFloat | None
    check_val_every_n_epoch: PositiveInt
    val_check_interval: BatchLimit
    limit_train_batches: BatchLimit
    limit_val_batches: BatchLimit
    num_sanity_val_steps: NonNegativeInt
    log_every_n_steps: PositiveInt
    deterministic: bool | Literal["warn"] | None
    benchmark: bool | None
    detect_anomaly: bool
    fast_dev_run: bool
    profiler: Literal["simple", "advanced", "pytorch"] | None
    enable_progress_bar: bool
    enable_model_summary: bool
    callbacks: list[dict[str, Any]]
    logger: dict[str, Any] | None


class AdaptSettings(Section):
    gpu: dict[str, Any] = {}
    few_images: dict[str, Any] = {}
    few_images_below: NonNegativeInt = 0


class Config(Section):
    """The validated settings of one run."""

    seed: Annotated[int, Field(ge=0, lt=2**31)]
    run_dir: str | None
    resume: bool
    repeats: Annotated[int, Field(ge=1, le=1000)]
    from_run: str | None
    save_features: bool
    heads: list[str]
    select: str | None
    prefer: str | None
    target_accuracy: Annotated[float, Field(gt=0, lt=1)]
    cross_validation: Annotated[int, Field(ge=2, le=100)] | None
    adapt: AdaptSettings | None
    compare: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], list[str]] | None
    optimizer: OptimizerSettings
    loss: LossSettings
    early_stopping: EarlyStoppingSettings
    trainer: TrainerSettings
    head: dict[str, HeadSettings]
    model: ModelSettings
    data: DataSection

    @property
    def has_network(self) -> bool:
        return self.model.kind != "none"

    @property
    def trains_network(self) -> bool:
        return self.has_network and 0 not in (self.trainer.max_epochs, self.trainer.max_steps)


def parse_section[Schema: BaseModel](
    schema: type[Schema], values: Settings, prefix: str = ""
) -> Schema:
    """Validate `values` against `schema`. The `ConfigError` names a key, after `prefix`."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise ConfigError(prefix + _format_error(error, dict(flatten_settings(values)))) from None


def _format_error(error: ValidationError, values: Settings) -> str:
    """Describe the first invalid setting. A union type has one problem for each alternative."""
    locations = [".".join(map(str, problem["loc"])) + "." for problem in error.errors()]
    key = next((key for key in values if locations[0].startswith(f"{key}.")), locations[0][:-1])
    problems = [
        problem
        for problem, location in zip(error.errors(), locations, strict=True)
        if location.startswith(f"{key}.")
    ]
    reasons = dict.fromkeys(re.sub("^Input should be |, .*pars.*", "", p["msg"]) for p in problems)
    verb = "expected " if problems[0]["msg"].startswith("Input should be") else ""
    message = f"{key}={values.get(key)}: {verb}{', or '.join(reasons)}."
    for problem in problems:
        is_misspelled = problem["type"] == "literal_error" and isinstance(problem["input"], str)
        if is_misspelled and (names := re.findall("'([^']*)'", problem["ctx"]["expected"])):
            return f"{message} Did you mean {find_closest_name(problem['input'], names)!r}?"
    return message
