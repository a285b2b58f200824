"""Composing the settings of a command.

Hydra composes the config groups and presets, and parses the overrides. Their values, and those of a
stored config, are set in its result with `OmegaConf.update`.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_app.config.groups import list_choices
from lightning_app.config.overrides import (
    TARGET,
    Settings,
    flatten_settings,
    parse_overrides,
    parse_yaml_as_strings,
)
from lightning_app.config.targets import (
    add_custom_groups,
    add_user_heads,
    list_import_paths,
    list_target_prefixes,
)
from lightning_app.errors import ConfigError, UntrustedCodeError, build_unknown_name_error
from lightning_app.file_names import CONFIG, MODEL

GROUP_KEYS = ("experiment", "data", "model")
# These describe one invocation, so a stored config does not pass them on.
INVOCATION_DEFAULTS = {"run_dir": None, "resume": False}
# These say where and how a run computes, so they may change on resuming.
MUTABLE_KEYS = (
    *("run_dir", "resume", "data.root", "data.batch_size", "trainer.accelerator"),
    *("trainer.devices", "trainer.num_nodes", "trainer.strategy", "trainer.precision"),
    *("trainer.accumulate_grad_batches", "trainer.enable_progress_bar"),
    *("trainer.callbacks", "trainer.logger"),
)
# What a run that was stored without these settings had in effect.
MIGRATED_VALUES: Settings = {
    "data.split_method": "shuffled",
    "data.intensity_range": "legacy",
    **{f"head.{name}.prototypes": False for name in ("sca_scn", "bbo_mlp", "pso_mlp")},
}
# With no `model=`, these ask for a CNN that is trained.
FINETUNING_KEYS = (
    *("trainer.max_*", "optimizer.*", "loss.*", "early_stopping.*", "adapt*", "model.freeze"),
    *("model.weights", "model.pooled_stages", "model.centred", "model.name"),
    *("model", "model.probe", "trainer.min_epochs", "trainer.gradient_clip_val"),
)
# The networks that `photos` suits, those that `photos_finetune` suits, and the sections that
# determine a trained network.
LAYERED_NETWORKS = ("dinov2", "dinov2_base")
STAGED_NETWORKS = ("resnet18", "mobilenet_v2", "vgg16", "googlenet")
NETWORK_SECTIONS = ("data.", "model.", "optimizer.", "loss.", "trainer.", "early_stopping.")


def compose_settings(
    overrides: Sequence[str],
    config_file: Path | None = None,
    object_values: Settings | None = None,
    trust_code: bool = False,
) -> Settings:
    """Apply `overrides` to the defaults, to `config_file`, or to the config of an earlier run.

    Args:
        overrides: `KEY=VALUE` strings.
        config_file: A config as `headway train --show` prints it.
        object_values: The values that stand for the user's Python objects.
        trust_code: Allow a stored run's config to name code that `overrides` does not.
    """
    given = (object_values or {}) | parse_overrides(overrides)
    groups, values = _split_groups(given)
    resumed = _read_resumed_config(given)
    if resumed and not config_file and (not groups or _is_migrated(resumed, groups)):
        _require_trust(resumed, given["run_dir"], given, trust_code)
        settings = _apply_to_composed_settings(resumed, values)
    elif given.get("from_run"):
        if config_file:
            raise ConfigError("from_run= starts from that run's config, so leave --config out.")
        if values.get(f"model.{TARGET}"):
            raise ConfigError("from_run= keeps that run's network, so pass no other.")
        source = _read_source_config(Path(given["from_run"]))
        _require_trust(source, given["from_run"], given, trust_code)
        settings = _apply_to_composed_settings(source, given)
    elif config_file:
        is_run_config = (config_file.parent / MODEL).is_dir()
        stored = read_config(config_file, is_run_config)
        if is_run_config:
            _require_trust(stored, str(config_file.parent), given, trust_code)
        settings = _apply_to_composed_settings(stored, given)
    else:
        groups = _add_default_preset(add_custom_groups(groups, values, {}), values)
        settings = _apply_given_values(compose_groups(groups), values)
    settings = _remove_from_adaptation(settings, values)
    if resumed:
        settings = _restore_automatic_values(settings, resumed, values)
        _require_unchanged(resumed, settings, ("",), "when resume=true")
    return settings


def apply_overrides(settings: Settings, overrides: Sequence[str]) -> Settings:
    """Return composed `settings` with `overrides` applied, as for an entry of `compare`."""
    return _apply_to_composed_settings(settings, parse_overrides(overrides))


def apply_values(settings: Settings, values: Settings) -> Settings:
    """Return a copy of `settings` with `values`, by dotted or nested key, set in it."""
    values = dict(flatten_settings(values))
    settings = add_user_heads(settings, values)
    config = OmegaConf.create(_escape_interpolations(settings))
    known_keys = dict(flatten_settings(settings)).keys()
    open_prefixes = list_target_prefixes(settings, values)
    for key, value in values.items():
        if key not in known_keys and not key.startswith(open_prefixes):
            raise build_unknown_name_error("setting", key, [*known_keys, *GROUP_KEYS])
        try:
            OmegaConf.update(config, key, _escape_interpolations(value), merge=False)
        except OmegaConfBaseException:
            raise ConfigError(f"{key}={value}: expected text, a number or a list.") from None
    result: Any = OmegaConf.to_container(config, resolve=True)
    return dict(result)


def compose_groups(groups: Settings) -> Settings:
    """Return the defaults for a choice of `experiment`, `data` and `model`."""
    for group, name in groups.items():
        if str(name) not in list_choices(group):
            raise build_unknown_name_error(group, name, list_choices(group))
    config = _load_with_hydra(*(f"{group}={name}" for group, name in groups.items()))
    settings: Any = OmegaConf.to_container(config)
    del settings["hydra"]
    if "experiment" in groups and "model" in groups:
        # The preset may tune options that only its own network has, such as `dropout`.
        declared_keys = _load_with_hydra(f"model={groups['model']}").model
        settings["model"] = {key: settings["model"][key] for key in declared_keys}
    return dict(settings)


def read_config(file: Path, is_run_config: bool = True) -> Settings:
    """Read a stored config. A setting that it lacks gets today's default.

    The exceptions are the `MIGRATED_VALUES` of a run's config, which keep its results.
    """
    try:
        stored = yaml.safe_load(content := file.read_bytes())
        kinds = {group: stored[group]["kind"] for group in ("data", "model") if group in stored}
        values = dict(flatten_settings(stored))
        if values.get("data.classes"):
            values["data.classes"] = parse_yaml_as_strings(content)["data"]["classes"]
    except OSError as error:
        raise ConfigError(f"Cannot read the config {file}: {error.strerror}.") from None
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        raise ConfigError(f"{file} is not a config as `headway train --show` prints it.") from None
    if is_run_config:
        # A head that the user defined has no `estimator`, and takes other arguments.
        values = {
            key: value
            for key, value in MIGRATED_VALUES.items()
            if not key.startswith("head.") or values.get(f"{key.rpartition('.')[0]}.estimator")
        } | values
    return apply_values(compose_groups(kinds), values | INVOCATION_DEFAULTS)


def format_yaml(settings: Settings) -> str:
    """Return `settings` as `config.yaml` stores them."""
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


@cache
def _load_with_hydra(*overrides: str) -> Any:
    """`hydra.compose` without `GlobalHydra`, which belongs to the calling program."""
    loader = ConfigLoaderImpl(create_config_search_path("pkg://configs"))
    return loader.load_configuration("config", list(overrides), RunMode.RUN, from_shell=False)


def _escape_interpolations(value: Any) -> Any:
    """Keep `${` in a path or class name from being read as an OmegaConf interpolation."""
    if isinstance(value, dict):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _split_groups(given: Settings) -> tuple[Settings, Settings]:
    groups = {key: value for key, value in given.items() if key in GROUP_KEYS}
    return groups, {key: value for key, value in given.items() if key not in groups}


def _add_default_preset(groups: Settings, values: Settings) -> Settings:
    """`data=folder` gets the preset `photos`, or `photos_finetune` for a CNN or to train one."""
    if groups.get("experiment", "photos" if groups.get("data") == "folder" else None) != "photos":
        return groups
    model = groups.get("model", "resnet18" if _asks_for_finetuning(values) else "dinov2")
    is_random = values.get("model.pretrained") is False and not values.get("model.weights")
    has_recipe = model in (*LAYERED_NETWORKS, *STAGED_NETWORKS)
    if "experiment" not in groups and (is_random or not has_recipe):
        return {"model": "resnet18"} | groups
    if model not in LAYERED_NETWORKS:
        return groups | {"experiment": "photos_finetune"}
    has_steps = values.get("trainer.max_steps", -1) not in (0, -1)
    is_trained = has_steps or values.get("trainer.max_epochs")
    return groups | {"experiment": "photos_finetune_dinov2" if is_trained else "photos"}


def _asks_for_finetuning(values: Settings) -> bool:
    """Whether `values` or their `compare` entries set a key of `FINETUNING_KEYS`."""
    keys = [*values, *re.findall(r"([\w.]+)=", str(values.get("compare")))]
    return any(fnmatchcase(key, pattern) for key in keys for pattern in FINETUNING_KEYS)


def _apply_to_composed_settings(settings: Settings, given: Settings) -> Settings:
    """In composed settings, choosing a group replaces that section alone."""
    groups, values = _split_groups(given)
    if "experiment" in groups:
        raise ConfigError("experiment= starts from the defaults, not from a saved config.")
    groups = add_custom_groups(groups, values, settings)
    sections = {group: compose_groups({group: name})[group] for group, name in groups.items()}
    changed = _apply_given_values(settings | sections, values)
    if settings["from_run"] and changed["from_run"]:
        _require_unchanged(settings, changed, NETWORK_SECTIONS, "with from_run")
    return changed


def _apply_given_values(settings: Settings, values: Settings) -> Settings:
    """Apply the user's `values`. A head that they define by `_target_` is also fitted."""
    changed = apply_values(settings, values)
    _require_matching_architecture(changed, values)
    names = [
        match[1] for key in values if (match := re.fullmatch(rf"head\.([^.]*)\.{TARGET}", key))
    ]
    is_redefined = any(changed["head"].get(name) != settings["head"].get(name) for name in names)
    listed = values.get("heads", [] if is_redefined else changed["heads"])
    if isinstance(listed, list):
        changed["heads"] = listed + [name for name in names if name not in listed]
    return changed


def _require_trust(stored: Settings, run_directory: str, given: Settings, trust_code: bool) -> None:
    """Refuse a `stored` config that would import code which the `given` overrides do not name."""
    paths = list_import_paths(stored) - list_import_paths(given)
    if paths and not trust_code:
        raise UntrustedCodeError(
            f"The config of the run in {run_directory} imports {', '.join(sorted(paths))}. If you "
            "trust it, add --trust-code, or trust_code=True in Python."
        )


def _require_matching_architecture(settings: Settings, values: Settings) -> None:
    """The results name the network by `model.kind`, so `model.name` may only choose its weights."""
    kind, name = settings["model"]["kind"], settings["model"].get("name")
    if name and kind in STAGED_NETWORKS and values.keys() & {"model.kind", "model.name"}:
        architecture = compose_groups({"model": kind})["model"]["name"].partition(".")[0]
        if str(name).partition(".")[0] != architecture:
            raise ConfigError(
                f"model.name={name} is not a {kind}. Choose it with model=timm model.name={name}."
            )


def _get_adaptation_cases(settings: Settings) -> dict[str, Settings]:
    cases = settings["adapt"] if isinstance(settings["adapt"], dict) else {}
    return {
        name: dict(flatten_settings(case)) for name, case in cases.items() if isinstance(case, dict)
    }


def _remove_from_adaptation(settings: Settings, values: Settings) -> Settings:
    """Keep `adapt` from changing the `values` that the user set."""
    cases = {
        name: {key: value for key, value in case.items() if key not in values}
        for name, case in _get_adaptation_cases(settings).items()
    }
    return settings | {"adapt": settings["adapt"] | cases} if cases else settings


def _restore_automatic_values(settings: Settings, resumed: Settings, values: Settings) -> Settings:
    """A resumed run keeps the values that were chosen for it, also on another device."""
    keys = {key for case in _get_adaptation_cases(settings).values() for key in case}
    keys |= MIGRATED_VALUES.keys() - values.keys() if _is_migrated(resumed, {}) else set()
    if settings["model"]["image_size"] is None:
        keys.add("model.image_size")
    restored = {key: value for key, value in flatten_settings(resumed) if key in keys}
    return apply_values(settings, restored | {"adapt": None})


def _is_migrated(resumed: Settings, groups: Settings) -> bool:
    """Whether `groups` name the data and network of a run whose presets may since have changed."""
    if resumed["data"]["intensity_range"] != MIGRATED_VALUES["data.intensity_range"]:
        return False
    kinds = compose_groups(groups)
    return all(kinds[key]["kind"] == resumed[key]["kind"] for key in groups if key != "experiment")


def _read_resumed_config(given: Settings) -> Settings | None:
    if given.get("resume") is not True:
        return None
    if not given.get("run_dir"):
        raise ConfigError("resume=true needs run_dir=DIRECTORY, the run to continue.")
    file = Path(given["run_dir"], CONFIG)
    return read_config(file) if file.exists() else None


def _read_source_config(run_directory: Path) -> Settings:
    if not (run_directory / CONFIG).exists() or not (run_directory / MODEL).exists():
        raise ConfigError(f"from_run: {run_directory} is not a run directory with a saved model.")
    source = read_config(run_directory / CONFIG)
    # Another seed must not redraw the splits: the network would be tested on its training images.
    if source["data"]["split_seed"] is None:
        source["data"]["split_seed"] = source["seed"]
    return source | {"from_run": str(run_directory), "compare": {}, "select": None}


def _require_unchanged(
    before: Settings, after: Settings, prefixes: tuple[str, ...], condition: str
) -> None:
    old_values, new_values = dict(flatten_settings(before)), dict(flatten_settings(after))
    for key in new_values | old_values:
        value = new_values.get(key)
        if key.startswith(prefixes) and key not in MUTABLE_KEYS and old_values.get(key) != value:
            raise ConfigError(
                f"Cannot change {key} from {old_values.get(key)} to {value} {condition}. "
                "Start a new run to change it."
            )
