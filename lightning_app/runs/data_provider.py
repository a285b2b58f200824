"""Reading each data set once, however many runs of a command use it."""

import copy
import inspect
from pathlib import Path
from typing import Any

from datamodules.adapter import DatasetAdapter
from datamodules.base import ImageDataModule
from datamodules.catalog import DATA_MODULES
from datamodules.samples import Samples
from lightning_app.config.schema import Config
from lightning_app.config.targets import list_targets
from lightning_app.config.user_objects import (
    NO_OBJECTS,
    UserObjects,
    instantiate_section,
    resolve_target,
)
from lightning_app.errors import ConfigError
from lightning_app.runs.data_identity import restore_splits

# The settings that determine the samples, besides the image size. The others only split them.
READING_KEYS = {
    *("kind", "root", "classes", "use_given_test", "channels", "target", "arguments"),
    *("path_column", "label_column", "group_column", "image_directory", "class_depth"),
    *("intensity_range", "page", "split_method", "near_duplicates"),
}


class DataProvider:
    """Builds the data module of each run. `objects` may hold the user's own data."""

    def __init__(self, objects: UserObjects = NO_OBJECTS) -> None:
        self._objects = objects
        self._samples: dict[str, Samples] = {}

    def load_data(self, config: Config, run_directory: Path | None = None) -> ImageDataModule:
        """Return a new data module, split as `config` says.

        If the run in `run_directory` or `config.from_run` has the same data, its splits are kept.
        """
        data = self._build_module(config)
        samples = self._read_samples(data)
        stored_runs = (Path(run) for run in (run_directory, config.from_run) if run)
        if not any(restore_splits(data, samples, directory) for directory in stored_runs):
            data.set_samples(samples)
        return data

    def list_given_splits(self, config: Config) -> set[str]:
        """Return the splits that the data itself provides."""
        data = self._build_module(config)
        return set(data.find_given_splits(self._read_samples(data)))

    def _read_samples(self, data: ImageDataModule) -> Samples:
        key = repr((data.settings.model_dump(include=READING_KEYS), data.image_size))
        if key not in self._samples:
            self._samples[key] = data.read()
        return self._samples[key]

    def _build_module(self, config: Config) -> ImageDataModule:
        settings = config.data
        arguments = (settings, config.seed, config.model.image_size)
        if settings.target is None:
            return DATA_MODULES[settings.kind](*arguments)
        source = resolve_target("data", settings.target, self._objects.datamodule)
        if isinstance(source, ImageDataModule):
            data = copy.copy(source)
            ImageDataModule.__init__(data, *arguments)
            return data
        if isinstance(source, type) and issubclass(source, ImageDataModule):
            return source(*arguments, **settings.arguments)
        if inspect.isclass(source) or inspect.isroutine(source):
            return DatasetAdapter(lambda: _call_factory(source, config), *arguments)
        return DatasetAdapter(lambda: source, *arguments)


def _call_factory(factory: Any, config: Config) -> Any:
    """Call `factory` with its arguments under `data`, and any `root` or `batch_size` it takes."""
    signature, settings = inspect.signature(factory), config.data
    shared = {"root": settings.root, "batch_size": settings.batch_size}
    arguments = {
        key: value for key, value in shared.items() if value and key in signature.parameters
    }
    try:
        signature.bind(**arguments, **settings.arguments)
    except TypeError as error:
        raise ConfigError(f"Cannot create data from {settings.target}: {error}.") from None
    for key, value in settings.arguments.items():
        has_target = list_targets(value) and isinstance(value, dict)
        arguments[key] = instantiate_section(f"data.{key}", value) if has_target else value
    return factory(**arguments)
