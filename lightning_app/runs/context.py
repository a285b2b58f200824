"""What all runs of one command share."""

import copy
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from torch import nn

from lightning_app.config.schema import Config
from lightning_app.config.user_objects import UserObjects, instantiate_section
from lightning_app.errors import ConfigError
from lightning_app.runs.data_provider import DataProvider


class CommandContext:
    """The user's objects and the data.

    Args:
        objects: The objects that were given from Python.
        trust_code: Whether the run named by `from_run` may run user-defined code.
        trust_resumed_runs: The same, for the runs in the command's own `run_dir`.
    """

    def __init__(self, objects: UserObjects, trust_code: bool, trust_resumed_runs: bool) -> None:
        self.objects, self.trust_code, self.trust_resumed_runs = (
            objects,
            trust_code,
            trust_resumed_runs,
        )
        self.data_provider = DataProvider(objects)
        self.notes: list[str] = []  # logged once, after the first summary of the data
        for callback in objects.callbacks:
            _require_instance("callbacks", callback, Callback)
            if isinstance(callback, ProgressBar):
                raise ConfigError("callbacks cannot hold a progress bar: Headway shows its own.")
        if objects.logger is not None:
            _require_instance("logger", objects.logger, Logger)
        self._initial_states: list[tuple[Any, Any]] = []

    def reset_objects(self) -> None:
        """Give the user's network and callbacks the state that they had at the first call.

        So no run continues from the weights or the early-stopping count of the one before.
        """
        for item, state in self._initial_states:
            item.load_state_dict(copy.deepcopy(state))
        if not self._initial_states:
            network = self.objects.network
            items = [network] * isinstance(network, nn.Module) + [*self.objects.callbacks]
            self._initial_states = [(item, copy.deepcopy(item.state_dict())) for item in items]

    def build_callbacks(self, config: Config) -> list[Callback]:
        """Return the user's callbacks, from Python and from `trainer.callbacks`."""
        configured = [
            _instantiate_checked("trainer.callbacks", c, Callback) for c in config.trainer.callbacks
        ]
        return [*self.objects.callbacks, *configured]

    def build_loggers(self, config: Config, run_directory: Path) -> list[Logger]:
        """Return the user's loggers, then the run's TensorBoard logger."""
        loggers = [] if self.objects.logger is None else [self.objects.logger]
        if config.trainer.logger:
            loggers.append(_instantiate_checked("trainer.logger", config.trainer.logger, Logger))
        tensorboard = TensorBoardLogger(
            run_directory, "tensorboard", version="", default_hp_metric=False
        )
        return [*loggers, tensorboard]


def _instantiate_checked(key: str, section: dict[str, Any], expected_type: type) -> Any:
    return _require_instance(key, instantiate_section(key, section), expected_type)


def _require_instance(key: str, value: Any, expected_type: type) -> Any:
    if not isinstance(value, expected_type):
        raise ConfigError(
            f"{key} takes an instance of pytorch_lightning's {expected_type.__name__}; got "
            f"{type(value).__module__}.{type(value).__qualname__}."
        )
    return value
