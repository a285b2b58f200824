"""Headway's application: `train` fits a classifier, and `load` opens a saved one.

Both import torch only when they are called, so that `headway --help` starts quickly.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger

    from lightning_app.inference.predictor import Predictor
    from lightning_app.runs.result import TrainingResult

__all__ = ["load", "train"]
__version__ = "0.2.0"


def load(
    run: str | PathLike[str],
    device: str = "auto",
    trust_code: bool = False,
    page: int | None = None,
) -> "Predictor":
    """Open the model that a run saved.

    Args:
        run: The run directory, or its `model` directory.
        device: A torch device name, or "auto" for a CUDA GPU if there is one.
        trust_code: Allow a model with a user-defined network or head to import and run that code.
        page: The page to read from files with several, counted from 1; by default the run's.

    Raises:
        ModelError: The model is missing or damaged, or needs `trust_code`.
    """
    from lightning_app.inference.predictor import Predictor

    return Predictor(run, device, trust_code, page)


def train(
    overrides: Sequence[str] = (),
    datamodule: Any = None,
    network: Any = None,
    heads: Mapping[str, Any] | None = None,
    callbacks: Sequence["Callback"] = (),
    logger: "Logger | None" = None,
    *,
    config_file: str | PathLike[str] | None = None,
    trust_code: bool = False,
) -> "TrainingResult":
    """Train a network, fit heads on its features, score them and save the run.

    Progress goes to the logger `lightning_app`. Random generators, torch's flags, warning filters,
    signal handlers and the environment are as before when it returns.

    Args:
        overrides: The `KEY=VALUE` arguments of `headway train`.
        datamodule: In place of `data=`: a `LightningDataModule`, a torch `Dataset` of
            `(image, label)` pairs, or a mapping from "train", "val" and "test" to such data sets.
        network: In place of `model=`: an `nn.Module` from float images `[N, C, H, W]` between 0
            and 1 to logits `[N, class_count]`, which is trained in place, or a class or function
            that builds one.
        heads: By name, Headway's estimators or any scikit-learn classifiers. They replace the
            default heads, and are added to those that an override `heads=[...]` lists.
        callbacks: Lightning callbacks for the network's training.
        logger: A Lightning logger, which gets the metrics in addition to TensorBoard.
        config_file: A config to start from, as with `--config`.
        trust_code: Allow the run named by `from_run` or resumed to import the code that it names.

    Raises:
        HeadwayError: One of its subclasses in `lightning_app.errors`.
        DataError: The images or labels cannot be used.
    """
    from lightning_app.runs.global_state import preserve_global_state

    with preserve_global_state():
        from lightning_app.config.user_objects import UserObjects
        from lightning_app.runs.runner import run_command

        objects = UserObjects(datamodule, network, heads or {}, callbacks or (), logger or None)
        return run_command(overrides, objects, config_file, trust_code)
