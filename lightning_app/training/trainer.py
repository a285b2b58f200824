"""Setting up Lightning's Trainer, and training a network with it."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import SIGTERMException

from datamodules.batches import ArrayDataModule
from lightning_app.config.schema import Config
from lightning_app.errors import ConfigError, translate_oom_error
from lightning_app.inference.serialization import SavedModel
from lightning_app.training import distributed
from lightning_app.training.callbacks import EpochProgress, NetworkSaver
from lightning_app.training.checkpoints import AtomicCheckpointIO, CheckpointCallback
from lightning_app.training.cuda_graph_module import CudaGraphModule, can_use_cuda_graph
from lightning_app.training.inputs import TrainingInputs
from lightning_app.training.module import SCORE, ClassifierModule

MEMORY_SETTINGS = "data.batch_size or, in a new run, data.image_size"


def train_network(
    config: Config,
    model: SavedModel,
    inputs: TrainingInputs,
    checkpoints: CheckpointCallback,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    has_user_code: bool = False,
    trust_code: bool = False,
) -> None:
    """Train the network of `model`, from the latest checkpoint if there is one, and save it.

    Args:
        config: The run's settings.
        model: Holds the network, and receives the best weights.
        inputs: The batches to train on.
        checkpoints: Keeps the best and the latest state.
        callbacks: Further callbacks. Their `on_fit_end` sees the best weights.
        loggers: Receive the metrics.
        has_user_code: Whether the network or a callback is the user's. Such code may not suit a
            CUDA graph, and its errors keep their traceback.
        trust_code: Allow the checkpoint to hold any pickled object.
    """
    network, data = model.pipeline.network, inputs.datamodule
    assert network is not None
    builtin_callbacks: list[Callback] = [checkpoints, NetworkSaver(model, checkpoints)]
    arguments: dict[str, Any] = {"logger": list(loggers), "enable_checkpointing": True}
    if not len(data.splits["val"]):
        arguments["limit_val_batches"] = 0
    elif patience := config.early_stopping.patience:
        builtin_callbacks.append(EarlyStopping(SCORE, mode="max", patience=patience))
    if config.trainer.enable_progress_bar and distributed.is_rank_zero():
        builtin_callbacks.append(EpochProgress())
    trainer = build_trainer(config, callbacks=[*builtin_callbacks, *callbacks], **arguments)
    _check_validation_interval(trainer, data)
    use_graph = not has_user_code and can_use_cuda_graph(trainer, config)
    module = (CudaGraphModule if use_graph else ClassifierModule)(network, config, inputs)
    latest: Path | None = checkpoints.latest_path if checkpoints.is_resuming else None
    distributed.wait_for_all_ranks()
    try:
        with translate_oom_error(MEMORY_SETTINGS, wrap_runtime_errors=not has_user_code):
            trainer.fit(module, datamodule=data, ckpt_path=latest, weights_only=not trust_code)
    except MisconfigurationException as error:
        raise _translate_trainer_error(error) from None
    except SIGTERMException:  # Lightning would exit with 0, which looks like success.
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into this.
            raise KeyboardInterrupt from None
        raise


def build_trainer(config: Config, **overrides: Any) -> Trainer:
    """Return a Trainer for `config.trainer`, with `overrides` as further arguments."""
    arguments = {
        **config.trainer.model_dump(),
        **distributed.get_torchrun_arguments(),
        "callbacks": None,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "use_distributed_sampler": False,  # It would pad the splits. `Batches` shards them exactly.
        "plugins": [AtomicCheckpointIO()],
        **overrides,
    }
    if arguments["precision"] == "auto":
        arguments["precision"] = _select_precision(config.trainer.accelerator)
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, ValueError) as error:
        raise _translate_trainer_error(error) from None
    if trainer.strategy.launcher and trainer.strategy.launcher.is_interactive_compatible:
        raise ConfigError("Several devices need a script or the command line, not a notebook.")
    is_on_cpus = trainer.world_size > 1 and trainer.strategy.root_device.type == "cpu"
    if config.trainer.sync_batchnorm and is_on_cpus:
        raise ConfigError("trainer.sync_batchnorm=true requires GPUs.")
    return trainer


def _check_validation_interval(trainer: Trainer, data: ArrayDataModule) -> None:
    """Lightning checks this only during training, and raises a plain `ValueError`."""
    interval, limit = trainer.val_check_interval, trainer.limit_train_batches
    count = len(data.get_training_batches(torch.device("cpu"), 0, trainer.world_size))
    count = min(count, limit) if isinstance(limit, int) else int(count * limit)
    if isinstance(interval, int) and interval > count:
        raise ConfigError(
            f"trainer.val_check_interval={interval} exceeds the {count} batches of an epoch."
        )


def _translate_trainer_error(error: Exception) -> ConfigError:
    return ConfigError(f"trainer: {' '.join(str(error).split())}")


def _select_precision(accelerator: str) -> str:
    if accelerator in ("cpu", "mps") or not torch.cuda.is_available():
        return "32-true"
    generation = torch.cuda.get_device_capability()[0]
    return "bf16-mixed" if generation >= 8 else "16-mixed" if generation == 7 else "32-true"
