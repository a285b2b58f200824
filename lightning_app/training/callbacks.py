"""The callbacks that show the progress of training and save its outcome."""

from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from datamodules.progress import show_progress_bar
from lightning_app.inference.manifest import Curves, downsample_curves
from lightning_app.inference.serialization import SavedModel
from lightning_app.log import log_info, log_warning
from lightning_app.training.checkpoints import CheckpointCallback
from lightning_app.training.distributed import broadcast_object


class CurveRecorder(Callback):
    """Keeps the loss and accuracy by optimizer step, also across an interruption.

    The module logs an epoch's training metrics after `on_train_epoch_end`, so they are read at
    whatever comes next: a checkpoint, another epoch or the end.
    """

    def __init__(self) -> None:
        self.curves: Curves = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._record_metrics(trainer, "val")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record_metrics(trainer, "train")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record_metrics(trainer, "train")

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._record_metrics(trainer, "train")
        checkpoint["curves"] = self.curves

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.curves = checkpoint.get("curves", {})

    def _record_metrics(self, trainer: Trainer, split: str) -> None:
        for title in (f"{split}/loss", f"{split}/accuracy"):
            if (value := trainer.callback_metrics.get(title)) is not None:
                self.curves.setdefault(title, {})[trainer.global_step] = float(value)


class NetworkSaver(CurveRecorder):
    """After training, restores the best weights on every rank and saves them in `model`.

    It acts in `on_fit_end`, because Lightning skips `on_train_end` when a finished run resumes. By
    then the module is on the CPU, in training mode, with the last weights.
    """

    def __init__(self, model: SavedModel, checkpoints: CheckpointCallback) -> None:
        super().__init__()
        self._model, self._checkpoints = model, checkpoints

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and (record := self._model.manifest.network):
            record.steps, record.fit_seconds = trainer.global_step, self._checkpoints.seconds
            record.curves = downsample_curves(self.curves)
            record.fallback = self._checkpoints.restore_best(trainer, pl_module)
            if record.fallback:
                log = log_warning if record.fallback.reason == "diverged" else log_info
                log(record.fallback.format_message())
            self._model.save_network()
        if trainer.world_size > 1:  # Sent, because other nodes may not see rank 0's disk.
            pl_module.load_state_dict(broadcast_object(pl_module.state_dict()))


class EpochProgress(Checkpoint):
    """Shows a bar during each epoch and logs a line after it.

    Lightning calls `Checkpoint` callbacks after the module has logged the epoch's metrics.
    """

    def __init__(self) -> None:
        self._bar = ExitStack()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._update_bar = self._bar.enter_context(show_progress_bar(_format_epoch(trainer)))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._update_bar(batch_idx + 1, int(trainer.num_training_batches))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
        metrics = trainer.callback_metrics
        parts = [
            f"{split} loss {metrics[f'{split}/loss']:.3f}, "
            f"accuracy {metrics[f'{split}/accuracy']:.2%}"
            for split in ("train", "val")
            if f"{split}/loss" in metrics
        ]
        log_info(f"{_format_epoch(trainer)}: {'; '.join(parts)}")

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._bar.close()


def _format_epoch(trainer: Trainer) -> str:
    limit = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
    return f"Epoch {trainer.current_epoch + 1}{limit}"
