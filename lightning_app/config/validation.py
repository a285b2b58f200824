"""Refusing a config that cannot work, before any work starts."""

import inspect
import re

from torch import nn

from datamodules.catalog import DATA_MODULES
from datamodules.errors import find_closest_name
from lightning_app.config.head_factory import build_head
from lightning_app.config.overrides import CUSTOM, Settings
from lightning_app.config.schema import Config, parse_section
from lightning_app.config.targets import list_targets
from lightning_app.config.user_objects import NO_OBJECTS, UserObjects
from lightning_app.errors import ConfigError, build_unknown_name_error
from lightning_app.inference.pipeline import NETWORK_INPUTS, SOFTMAX
from models import NETWORKS

NAME_REQUIRED = "model=timm needs model.name=, such as model.name=convnext_tiny."


def resolve_image_size(settings: Settings) -> Settings:
    """Return `settings` with a null `model.image_size` set to the network's published size."""
    model = settings["model"]
    if model["image_size"] is not None or "name" not in model:
        return settings
    if not isinstance(model["name"], str):
        raise ConfigError(NAME_REQUIRED)
    from models.backbones import get_published_input_size  # timm takes seconds to import.

    return settings | {"model": model | {"image_size": get_published_input_size(model["name"])}}


def validate_settings(settings: Settings, objects: UserObjects = NO_OBJECTS) -> Config:
    """Check each value of `settings`, and that they fit together. Raises `ConfigError`."""
    config = parse_section(Config, settings)
    for key, section in (("data", config.data), ("model", config.model)):
        if section.kind == CUSTOM and section.target is None:
            raise ConfigError(f"{key}={CUSTOM} needs {key}._target_=module.Class.")
    if config.data.kind not in (*DATA_MODULES, CUSTOM):
        raise build_unknown_name_error("data.kind", config.data.kind, DATA_MODULES)
    if config.has_network and config.model.kind != CUSTOM:
        _check_network(config)
    if list_targets(config.model.arguments):
        raise ConfigError("A network's arguments cannot have a _target_. Build them in its class.")
    _check_heads(config, objects)
    _check_selection(config)
    if config.trainer.max_epochs in (None, -1) and config.trainer.max_steps == -1:
        raise ConfigError("Set trainer.max_epochs or trainer.max_steps; both are unlimited.")
    if config.model.mirror_average and not config.data.augment.flip:
        raise ConfigError("model.mirror_average=true requires data.augment.flip=true; got false.")
    if config.cross_validation:
        _check_cross_validation(config)
    return config


def _check_network(config: Config) -> None:
    model = config.model
    if model.kind not in NETWORKS:
        raise build_unknown_name_error("model.kind", model.kind, NETWORKS)
    parameters = inspect.signature(NETWORKS[model.kind]).parameters
    if foreign_keys := model.options.keys() - parameters.keys():
        raise ConfigError(
            f"{model.kind} has no model.{min(foreign_keys)}. Choose it with model={model.kind}."
        )
    if "name" in parameters and not model.name:
        raise ConfigError(NAME_REQUIRED)
    if model.name and config.trainer.sync_batchnorm:
        # Lightning's conversion would drop the activation that timm's layers hold.
        raise ConfigError("trainer.sync_batchnorm works only with mccnn, cnn and fc_cnn.")


def _check_heads(config: Config, objects: UserObjects) -> None:
    for name in config.heads:
        if name not in config.head:
            raise build_unknown_name_error("head", name, config.head)
        if config.heads.count(name) > 1:
            raise ConfigError(f"heads names {name} twice.")
        if name == SOFTMAX or not re.fullmatch(r"\w+", name) or hasattr(nn.ModuleDict(), name):
            raise ConfigError(
                f"A head cannot be named {name!r}. Choose another name of letters, digits and _."
            )
        network_inputs = set(config.head[name].inputs) & set(NETWORK_INPUTS)
        if network_inputs and not config.has_network:
            raise ConfigError(
                f"{name} takes a network's {min(network_inputs)}, but model=none has no network. "
                f"Choose a model, or set head.{name}.inputs to pixels or descriptors."
            )
    has_saved_classifier = config.has_network or not config.heads
    for name, settings in config.head.items():
        if name in config.heads or settings.target is None:  # Unused user code is not imported.
            head = build_head(config, name, objects)
            try:
                head.check_settings(settings.inputs)
            except ValueError as error:
                raise ConfigError(f"head.{name}.{error}") from None
            has_saved_classifier |= name in config.heads and head.is_serializable
            if name == config.select and not head.is_serializable:
                raise ConfigError(f"select={name} is fitted for comparison only, and is not saved.")
    if not has_saved_classifier:
        raise ConfigError(
            "scikit-learn classifiers are fitted for comparison only, so model=none needs one of "
            "Headway's heads beside them, such as heads=[linear]."
        )


def _check_selection(config: Config) -> None:
    classifiers = [SOFTMAX] * config.has_network + config.heads
    if not classifiers:
        raise ConfigError("model=none needs at least one head, such as heads=[sca_scn].")
    if config.select and config.select not in classifiers:
        raise ConfigError(
            f"select={config.select} is not among this run's classifiers. Did you mean "
            f"{find_closest_name(config.select, classifiers)!r}? With select=null, the run chooses."
        )


def _check_cross_validation(config: Config) -> None:
    """A fold is held out only if nothing that the heads read was trained on it."""
    limits = (config.trainer.max_epochs, config.trainer.max_steps)
    is_untrained = config.model.freeze == "all" and config.model.probe and limits == (0, -1)
    if config.has_network and not is_untrained:
        raise ConfigError(
            "cross_validation needs model=none, or a pretrained network with model.freeze=all "
            "model.probe=true trainer.max_epochs=0."
        )
