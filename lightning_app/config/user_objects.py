"""The user's own objects, given from Python or named by `_target_` in the config."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from hydra.utils import instantiate
from torch import nn

from lightning_app.config.overrides import PYTHON_PREFIX, TARGET, Settings
from lightning_app.errors import ConfigError, get_first_line


@dataclass(frozen=True)
class UserObjects:
    """The arguments of `lightning_app.train` of the same names."""

    datamodule: Any = None
    network: Any = None
    heads: Mapping[str, Any] = field(default_factory=dict)
    callbacks: Sequence[Any] = ()
    logger: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.heads, Mapping):
            raise ConfigError(f"heads takes a dict of estimators by name; got {self.heads!r}.")
        if not isinstance(self.callbacks, Sequence):
            raise ConfigError(f"callbacks takes a list; got {type(self.callbacks).__name__}.")

    def to_values(self) -> Settings:
        """Return the config values, by dotted key, that stand for the objects."""
        values: Settings = {}
        if self.datamodule is not None:
            values[f"data.{TARGET}"] = PYTHON_PREFIX + _get_name(self.datamodule)
        if self.network is not None:
            values[f"model.{TARGET}"] = PYTHON_PREFIX + _get_name(self.network)
        if isinstance(self.network, nn.Module):  # The hash tells two `Sequential`s apart.
            structure = _format_repr(self.network).encode()
            values[f"model.{TARGET}"] += f" {hashlib.sha256(structure).hexdigest()[:8]}"
        for name, estimator in self.heads.items():
            if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
                raise ConfigError(f"A head's name takes letters, digits and _; got {name!r}.")
            values[f"head.{name}.{TARGET}"] = PYTHON_PREFIX + _format_repr(estimator)
        return values


NO_OBJECTS = UserObjects()


def resolve_target(key: str, target: str, python_object: Any) -> Any:
    """Return what `target`, the `_target_` of the section `key`, names.

    That is `python_object` if the section describes an object from Python, or else an import.
    """
    if target.startswith(PYTHON_PREFIX):
        if python_object is None:
            raise ConfigError(
                f"{key} is the Python object {target.removeprefix(PYTHON_PREFIX)}. Pass it to "
                "lightning_app.train again."
            )
        return python_object
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import {key}.{TARGET}={target}: {error}.") from error


def instantiate_section(key: str, section: Settings) -> Any:
    """Call the `_target_` of `section`, the value of `key`, with its other entries as arguments."""
    if TARGET not in section:
        raise ConfigError(f"{key} needs a {TARGET}, as in {{{TARGET}:module.Class}}.")
    resolve_target(key, str(section[TARGET]), None)
    try:
        return instantiate(section, _convert_="all")
    except Exception as error:  # Hydra wraps whatever the constructor raises.
        reason = get_first_line(error.__cause__ or error)
        raise ConfigError(f"Cannot create {key} from {section[TARGET]}: {reason}") from error


def _get_name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _format_repr(value: Any) -> str:
    """Return the `repr` of `value` on one line, without memory addresses."""
    return re.sub(r" at 0x\w+", "", " ".join(repr(value).split()))
