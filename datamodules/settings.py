"""The `data` section of the config. `configs/data/base.yaml` explains each setting."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from datamodules.augment import Augmentation

MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 8, 2048
ImageSize = Annotated[int, Field(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]
SplitSize = NonNegativeInt | Annotated[float, Field(ge=0, lt=1)]


def _is_user_data(values: dict[str, Any]) -> bool:
    """The other kinds are public data sets, which keep the splits of the papers' protocols."""
    return values.get("kind") in ("folder", "custom")


class DataSettings(BaseModel):
    """The validated `data.*` keys. Each field is documented in `configs/data/base.yaml`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    kind: str
    root: str | None = None
    classes: Annotated[list[str], Field(min_length=2)] | None = None
    per_class: Annotated[int, Field(ge=1)] | None = None
    test_per_class: Annotated[int, Field(ge=1)] | None = None
    use_given_test: bool = True
    val_size: SplitSize = 0.15
    test_size: SplitSize = 0.15
    split_seed: NonNegativeInt | None = None
    split_method: Literal["stable", "shuffled"] = Field(
        default_factory=lambda values: "stable" if _is_user_data(values) else "shuffled"
    )
    near_duplicates: bool = Field(default_factory=_is_user_data)
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    image_directory: str | None = None
    class_depth: PositiveInt | None = None
    intensity_range: tuple[FiniteFloat, FiniteFloat] | Literal["per_image", "legacy"] | None = None
    page: PositiveInt | None = None
    image_size: ImageSize | None = None
    channels: Literal[1, 3] | None = 3
    batch_size: Annotated[int, Field(ge=2)] = 64
    augment: Augmentation = Augmentation()

    @field_validator("intensity_range", mode="wrap")
    @classmethod
    def _check_intensity_range(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):  # It would describe only one member of the union.
            parsed = validate(value)
            if not isinstance(parsed, tuple) or 0 < parsed[1] - parsed[0] < math.inf:
                return parsed
        raise ValueError("expected [BLACK,WHITE] with BLACK below WHITE, per_image or legacy")
