"""Building the estimator that a section `head.NAME` describes."""

from sklearn.base import clone

import heads
from heads.adapter import ScikitLearnHead
from heads.base import Head
from lightning_app.config.overrides import PYTHON_PREFIX, TARGET
from lightning_app.config.schema import Config, parse_section
from lightning_app.config.user_objects import (
    NO_OBJECTS,
    UserObjects,
    instantiate_section,
    resolve_target,
)
from lightning_app.errors import ConfigError, build_unknown_name_error, get_first_line


def build_head(config: Config, name: str, objects: UserObjects = NO_OBJECTS) -> Head:
    """Return a new estimator for `head.NAME`. Without a seed of its own, it gets `config.seed`."""
    settings, key = config.head[name], f"head.{name}"
    arguments = settings.model_extra or {}
    if settings.target is not None:
        head = _build_user_head(key, settings.target, arguments, objects.heads.get(name))
        parse_section(head.get_settings_schema(), head.get_params(deep=False), f"{key}.")
    elif settings.estimator in heads.ESTIMATORS:
        head_class: type[Head] = getattr(heads, settings.estimator)
        head = head_class(
            **dict(parse_section(head_class.get_settings_schema(), arguments, f"{key}."))
        )
    else:
        raise build_unknown_name_error(f"{key}.estimator", settings.estimator, heads.ESTIMATORS)
    if head.random_state is None:
        head.random_state = config.seed
    return head


def _build_user_head(
    key: str, target: str, arguments: dict[str, object], python_object: object
) -> Head:
    if target.startswith(PYTHON_PREFIX):
        try:
            estimator = clone(resolve_target(key, target, python_object)).set_params(**arguments)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{key}: {get_first_line(error)}") from error
    else:
        estimator = instantiate_section(key, {TARGET: target, **arguments})
    if isinstance(estimator, Head):
        return estimator
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise ConfigError(
            f"{key} must be a scikit-learn classifier; got {type(estimator).__name__}."
        )
    return ScikitLearnHead(estimator=estimator)
