"""The sections of a config that name a user's class by `_target_`, and so take any keys."""

from typing import Any

from lightning_app.config.overrides import (
    CUSTOM,
    PYTHON_PREFIX,
    TARGET,
    Settings,
    flatten_settings,
    parse_overrides,
)
from lightning_app.errors import ConfigError


def list_targets(value: Any) -> set[str]:
    """Return every `_target_` in `value`, also in lists and in the overrides under `compare`."""
    if isinstance(value, list):
        return set().union(*map(list_targets, value))
    targets: set[str] = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        if key == "compare" and isinstance(item, dict):
            entries = (entry for entry in item.values() if isinstance(entry, list))
            item = [parse_overrides(list(map(str, entry))) for entry in entries]
        is_target = item and str(key).rpartition(".")[2] == TARGET
        targets |= {str(item)} if is_target else list_targets(item)
    return targets


def list_import_paths(settings: Settings) -> set[str]:
    """Return the targets in `settings` that would be imported."""
    return {target for target in list_targets(settings) if not target.startswith(PYTHON_PREFIX)}


def select_model_sections(settings: Settings) -> Settings:
    """Return the part of `settings`, nested or by dotted key, that can name a network or head."""
    sections = ("model", "head", "compare")
    return {key: value for key, value in settings.items() if key.partition(".")[0] in sections}


def add_custom_groups(groups: Settings, values: Settings, settings: Settings) -> Settings:
    """Return `groups` with the choice `custom` for each section whose `_target_` `values` changes.

    `settings` is what they will be applied to, and is empty for the defaults.
    """
    for group in ("data", "model"):
        target = values.get(f"{group}.{TARGET}")
        if target and groups.get(group, CUSTOM) != CUSTOM:
            raise ConfigError(
                f"{group}={groups[group]} conflicts with {target}. Give only one of them."
            )
        if target and target != settings.get(group, {}).get(TARGET):
            groups = groups | {group: CUSTOM}
    return groups


def add_user_heads(settings: Settings, values: Settings) -> Settings:
    """Return `settings` with a new section for each head whose `_target_` `values` changes."""
    sections = dict(settings["head"])
    default_inputs = ["pixels" if settings["model"]["kind"] == "none" else "embedding"]
    for key, target in values.items():
        match key.split("."):
            case ["head", name, "_target_"] if sections.get(name, {}).get(TARGET) != target:
                inputs = sections.get(name, {}).get("inputs", default_inputs)
                sections[name] = {TARGET: target, "inputs": inputs}
    return settings | {"head": sections}


def list_target_prefixes(settings: Settings, values: Settings) -> tuple[str, ...]:
    """Return the dotted prefixes, such as "model.", under which any key is an argument."""
    keys = [key for key, _ in flatten_settings(settings) if key.endswith(f".{TARGET}")]
    if settings["trainer"]["logger"] or f"trainer.logger.{TARGET}" in values:
        keys.append(f"trainer.logger.{TARGET}")
    return tuple(key.removesuffix(TARGET) for key in keys)
