"""Timing, running the command line, and reporting."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.base import ImageDataModule
from datamodules.catalog import DATA_MODULES
from datamodules.parallel import count_usable_cores
from lightning_app.config.compose import compose_settings
from lightning_app.config.validation import validate_settings


def measure_seconds[Value](function: Callable[[], Value], repeats: int = 1) -> tuple[float, Value]:
    """Return the median duration of `repeats` calls of `function`, and the last result."""
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start_time)
    return median(seconds), result


def run_python(*arguments: object, **environment: str) -> str:
    """Run a new interpreter with `arguments`, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    options: dict[str, Any] = {"env": os.environ | environment, "check": True}
    return str(subprocess.run(command, stdout=subprocess.PIPE, text=True, **options).stdout)


def run_train_command(run_directory: Path, *overrides: str) -> tuple[float, dict[str, Any]]:
    """Return the duration of `headway train` in seconds, and its parsed `results.json`."""
    seconds, _ = measure_seconds(
        lambda: run_python("-m", "lightning_app", "train", f"run_dir={run_directory}", *overrides)
    )
    return seconds, json.loads((run_directory / "results.json").read_bytes())


def print_row(benchmark: str, **metrics: Any) -> dict[str, Any]:
    """Print `metrics` and the machine's description as one line of JSON, and return the row."""
    machine = f"{count_usable_cores()} {platform.machine()} cores"
    if torch.cuda.is_available():
        machine += f", {torch.cuda.get_device_name()}"
    rounded = {
        key: float(f"{value:.5g}") if isinstance(value, float) else value
        for key, value in metrics.items()
    }
    row = {"benchmark": benchmark, **rounded, "machine": machine, "torch": torch.__version__}
    print(json.dumps(row), flush=True)
    return row


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser that has the `--root` option."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--root", help="as data.root; by default, data sets are downloaded")
    return parser


def build_data_module(root: str | None, *overrides: str) -> ImageDataModule:
    """Return the data module that `headway train` uses for `overrides`, before `setup`."""
    config = validate_settings(compose_settings([*overrides, f"data.root={root or 'null'}"]))
    return DATA_MODULES[config.data.kind](config.data, config.seed, config.model.image_size)


def load_data(root: str | None, *overrides: str) -> ImageDataModule:
    """Return the data module for `overrides`, after `setup`."""
    data = build_data_module(root, *overrides)
    data.setup()
    return data


def get_split_arrays(data: ImageDataModule, split: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the images and labels of `split`."""
    indices = data.splits[split]
    return np.array(data.samples.images[data.samples.rows[indices]]), data.labels[indices]


def load_saved_features(run_directory: Path, split: str) -> dict[str, NDArray[Any]]:
    """Return the arrays that `save_features=true` wrote for `split`."""
    with np.load(run_directory / "features" / f"{split}.npz") as saved:
        return dict(saved)
