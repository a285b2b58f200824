"""Parsing the `KEY=VALUE` overrides of the command line."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from pydantic import TypeAdapter, ValidationError

from lightning_app.errors import ConfigError

Settings = dict[str, Any]

TARGET = "_target_"  # the key that names a user's class
CUSTOM = "custom"  # the config group that has one
# In place of an import path, the config describes an object from Python after this prefix.
PYTHON_PREFIX = "<python> "
# Taken as typed: Hydra's grammar rejects spaces, commas and brackets.
PATH_KEYS = ("run_dir", "from_run", "data.root", "model.weights")
# Every scalar in these stays a string: Hydra would read the class name 1.10 as the number 1.1.
STRING_LIST_KEYS = ("data.classes",)
# Composition reads these before validation converts `no` or `0` to false.
EARLY_BOOLEAN_KEYS = ("resume", "model.pretrained")
# Mappings with user-defined keys. An override replaces the whole mapping.
OPEN_MAPPINGS = ("adapt", "compare", "search_options", "logger")


def parse_overrides(overrides: Sequence[str]) -> Settings:
    """Return the value of each override by its dotted key. The last of equal keys wins."""
    values: Settings = {}
    has_user_network = any(f"model.{TARGET}=" in override for override in overrides)
    for override in overrides:
        key, separator, text = override.lstrip("+").partition("=")
        if not (separator and text):
            raise ConfigError(f"Expected KEY=VALUE, got {override!r}. See headway train --help.")
        try:
            is_argument = has_user_network and key.startswith("model.")  # not Headway's own key
            values |= flatten_settings({key: _parse_value("" if is_argument else key, text)})
        except (HydraException, yaml.YAMLError):
            raise ConfigError(
                f"Cannot parse the value in {override!r}. Write a list as [a,b], and put quotes "
                "around text that is not plain letters and digits."
            ) from None
    return values


def flatten_settings(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf's dotted key and value. An open mapping counts as one leaf."""
    for key, value in settings.items():
        if value and isinstance(value, dict) and key.rpartition(".")[2] not in OPEN_MAPPINGS:
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_yaml_as_strings(text: str | bytes) -> Any:
    """Parse YAML without converting any scalar to a number, boolean or null."""
    return yaml.load(text, yaml.BaseLoader)


def _parse_value(key: str, text: str) -> Any:
    if text == "null":
        return None
    if key in PATH_KEYS:
        return os.path.abspath(os.path.expanduser(text))
    if key in STRING_LIST_KEYS:
        return parse_yaml_as_strings(text)
    parsed = OverridesParser.create().parse_override(f"key={text}")
    if parsed.is_sweep_override():
        raise HydraException("An unbracketed comma is a sweep.")
    value = parsed.value()
    if key in EARLY_BOOLEAN_KEYS:
        with suppress(ValidationError):  # Validation reports it.
            return TypeAdapter(bool).validate_python(value)
    return value
