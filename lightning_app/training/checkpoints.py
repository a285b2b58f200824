"""Keeping the best and the latest state of training."""

import math
import pickle
import time
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from datamodules.storage import write_atomically
from lightning_app.devices import is_finite
from lightning_app.errors import RunDirectoryError, TrainingError, UntrustedCodeError
from lightning_app.inference.manifest import Fallback
from lightning_app.training.module import SCORE

BEST, LATEST = "checkpoints/best.ckpt", "checkpoints/last.ckpt"
STATE_KEY = "BestAndLatest"  # the name of the callback's state in stored checkpoints
# Saving may take a twentieth of the time. On a GPU it would otherwise outlast short epochs.
TRAINING_TO_SAVING_RATIO = 20
DIVERGED = (
    "Training diverged: the loss or the weights are not finite. Lower optimizer.lr in a new run."
)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in the temporary directory, from which a move is not atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's writer hides the error of a failed write.
                raise error.__context__ or error from None


class CheckpointCallback(Checkpoint):
    """Saves `best.ckpt` and `last.ckpt`. It stores no paths, so a moved run keeps its best score.

    Args:
        run_directory: The directory whose `checkpoints/` is written.
        data_fingerprint: Stored in the checkpoint, to be checked on resuming.
        keep_best: Keep the weights with the best validation score, or else the last finite ones.
        resume: Continue from `last.ckpt`, if it exists.
    """

    state_key = STATE_KEY

    def __init__(
        self, run_directory: Path, data_fingerprint: str, keep_best: bool, resume: bool
    ) -> None:
        self.best_path, self.latest_path = run_directory / BEST, run_directory / LATEST
        self.is_resuming = resume and self.latest_path.exists()
        self._data_fingerprint, self._keep_best = data_fingerprint, keep_best
        self._best_score: float | None = None
        self._has_diverged = False
        self._unsaved_best: dict[str, Any] | None = None
        self._next_save_time = 0.0
        self._earlier_seconds, self._start_time = 0.0, time.perf_counter()

    @property
    def seconds(self) -> float:
        """Time spent training, including that before an interruption."""
        return self._earlier_seconds + time.perf_counter() - self._start_time

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        weights = pl_module.state_dict()
        self._has_diverged = not (
            math.isfinite(trainer.callback_metrics["val/loss"]) and is_finite(*weights.values())
        )
        score = float(trainer.callback_metrics[SCORE])
        is_best = self._best_score is None or score > self._best_score or not self._keep_best
        if is_best and not self._has_diverged:
            self._best_score = score
            self._unsaved_best = {
                "epoch": trainer.current_epoch,
                "global_step": trainer.global_step,
                "pytorch-lightning_version": version("pytorch-lightning"),
                "state_dict": {key: tensor.clone() for key, tensor in weights.items()},
            }

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not math.isfinite(trainer.callback_metrics.get("train/loss", 0.0)):
            if self._best_score is None:
                raise TrainingError(DIVERGED)
            self._has_diverged = trainer.should_stop = True
        now = time.perf_counter()
        if trainer.strategy.broadcast(trainer.should_stop or now >= self._next_save_time):
            self._save_best(trainer)
            trainer.save_checkpoint(self.latest_path, weights_only=False)
            duration = time.perf_counter() - now
            self._next_save_time = now + (1 + TRAINING_TO_SAVING_RATIO) * duration

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_best(trainer)

    def restore_best(self, trainer: Trainer, module: LightningModule) -> Fallback | None:
        """Load the best weights into `module`, and say so if they are not the last ones."""
        if self._best_score is None:  # There was no validation, or none with a finite loss.
            if self._has_diverged or not is_finite(*module.state_dict().values()):
                raise TrainingError(DIVERGED)
            return None
        best = torch.load(self.best_path, "cpu", weights_only=True)
        module.load_state_dict(best["state_dict"])
        if best["global_step"] >= trainer.global_step:
            return None
        return Fallback(
            reason="diverged" if self._has_diverged else "best_validation_score",
            epoch=best["epoch"] + 1,
            step=best["global_step"],
            last_epoch=trainer.fit_loop.epoch_progress.total.ready,
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_score": self._best_score,
            "seconds": self.seconds,
            "data": self._data_fingerprint,
            "diverged": self._has_diverged,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best_score, self._earlier_seconds = state_dict["best_score"], state_dict["seconds"]
        self._has_diverged = state_dict.get("diverged", False)

    def _save_best(self, trainer: Trainer) -> None:
        if self._unsaved_best:
            trainer.strategy.save_checkpoint(self._unsaved_best, self.best_path)
            self._unsaved_best = None


def verify_checkpoints(run_directory: Path, trust_code: bool) -> str | None:
    """Check the files that resuming would read. Return their data fingerprint, if any."""
    if not (run_directory / LATEST).exists():
        return None
    state = _read_checkpoint(run_directory / LATEST, trust_code)["callbacks"][STATE_KEY]
    if state["best_score"] is not None:
        _read_checkpoint(run_directory / BEST, trust_code)
    return str(state["data"])


def _read_checkpoint(path: Path, trust_code: bool) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not check the CRCs.
            if archive.testzip() is None:
                return torch.load(path, "cpu", weights_only=not trust_code, mmap=True)
    except pickle.UnpicklingError:
        raise UntrustedCodeError(
            f"The checkpoint {path} holds more than tensors and plain values, such as the state of "
            "a user's callback. If you trust it, add --trust-code, or trust_code=True in Python."
        ) from None
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, RuntimeError):
        pass
    raise RunDirectoryError(
        f"The checkpoint {path} is missing or damaged. Restore it from a copy, or delete "
        f"{path.parent} to train this run again from its first epoch."
    )
