"""The one LightningModule that trains every network."""

import math
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy

from datamodules.batches import Batch
from lightning_app.config.schema import Config, OptimizerSettings
from lightning_app.training.inputs import TrainingInputs
from models import Network

SCORE = "val/score"


class StepOutput(NamedTuple):
    loss: Tensor  # the batch's mean
    predictions: Tensor  # [N]


class ClassifierModule(LightningModule):
    """Trains `network` on `inputs` as `config` says.

    It logs `train/loss`, `train/accuracy`, `val/loss` and `val/accuracy`; accuracy is the micro
    average. The outputs of the steps stay on the device until the epoch ends, so no step waits for
    a GPU.
    """

    def __init__(self, network: Network, config: Config, inputs: TrainingInputs) -> None:
        super().__init__()
        self.network, self.config, self.inputs = network.train(), config, inputs
        # By split, each batch's losses, predictions and labels, all `[N]`.
        self._epoch_outputs: dict[str, list[tuple[Tensor, ...]]] = {"train": [], "val": []}
        # The step, its batch's loss and accuracy, and the learning rate.
        self._unlogged_steps: list[tuple[int, Tensor, Tensor, float]] = []

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits (`[N, class_count]`) of uint8 `images` (`[N, H, W, C]`)."""
        logits: Tensor = self.network(images)
        return logits

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.config.optimizer
        pretrained = set(self.network.get_pretrained_parameters())
        parameters: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in self.network.parameters():
            if parameter.requires_grad:
                share = settings.backbone_lr_share if parameter in pretrained else 1.0
                decay = settings.weight_decay * (parameter.ndim > 1)
                parameters.setdefault((share, decay), []).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": members, "lr_share": share, "weight_decay": decay}
            for (share, decay), members in parameters.items()
        ]
        # A fused step unscales float16 gradients itself, so Lightning cannot clip them.
        fused = not self.trainer.gradient_clip_val
        if settings.name == "sgd":
            return torch.optim.SGD(groups, settings.lr, settings.momentum, fused=fused)
        adam = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
        return adam(groups, settings.lr, settings.betas, fused=fused)

    def on_train_epoch_start(self) -> None:
        # Seeded by epoch, so that a resumed run draws what an uninterrupted one would.
        torch.manual_seed(hash((self.config.seed, self.current_epoch, self.global_rank)) % 2**32)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        progress = self._compute_progress(batch_idx, 0.5)
        self.learning_rate = compute_learning_rate(self.config.optimizer, progress)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.learning_rate * group["lr_share"]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        loss, predictions = self.run_step(inputs, labels)
        detached = loss.detach()
        self._epoch_outputs["train"].append((detached.expand(len(labels)), predictions, labels))
        if self.loggers and self.global_step % self.config.trainer.log_every_n_steps == 0:
            accuracy = (predictions == labels).float().mean()
            self._unlogged_steps.append((self.global_step, detached, accuracy, self.learning_rate))
            if loss.is_cpu:
                self._log_steps()
        return loss

    def run_step(self, inputs: Tensor, labels: Tensor) -> StepOutput:
        """Compute the training loss of one batch, with augmentation."""
        logits = self.inputs.compute_logits(self.network, inputs, augment=True)
        loss = cross_entropy(logits, labels, label_smoothing=self.config.loss.label_smoothing)
        if self.config.loss.l2:
            squares = torch.stack([_sum_squares(parameter) for parameter in self.parameters()])
            loss = loss + self.config.loss.l2 * squares.sum() / len(labels)
        return StepOutput(loss, logits.argmax(dim=1))

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self._compute_progress(batch_idx + 1, 0) >= 1:
            # Lightning would end without validating the last weights, which are often the best.
            self.trainer.should_stop, self.trainer.check_val_every_n_epoch = True, 1

    def on_train_epoch_end(self) -> None:
        self._log_steps()
        if self._epoch_outputs["train"]:
            self._log_epoch("train")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        inputs, labels = batch
        logits = self.inputs.compute_logits(self.network, inputs, augment=False)
        losses = cross_entropy(logits, labels, reduction="none")
        self._epoch_outputs["val"].append((losses, logits.argmax(dim=1), labels))

    def on_validation_epoch_end(self) -> None:
        loss, accuracy = self._log_epoch("val")
        # The loss breaks ties in accuracy, which small validation sets often have.
        score = accuracy - loss / (1 + loss) / len(self.inputs.datamodule.splits["val"])
        self.log(SCORE, score if math.isfinite(score) else -1.0, logger=False)

    def _compute_progress(self, batch_count: int, step_fraction: float) -> float:
        """Return the fraction of training that is done, by whichever limit is nearer."""
        trainer, fractions = self.trainer, []
        if trainer.max_epochs and trainer.max_epochs > 0:
            epoch_fraction = (batch_count + step_fraction) / trainer.num_training_batches
            fractions.append((self.current_epoch + epoch_fraction) / trainer.max_epochs)
        if trainer.max_steps > 0:
            fractions.append((self.global_step + step_fraction) / trainer.max_steps)
        return max(fractions)

    def _log_steps(self) -> None:
        for step, loss, accuracy, rate in self._unlogged_steps:
            metrics = {
                "train/batch_loss": loss.item(),
                "train/batch_accuracy": accuracy.item(),
                "train/learning_rate": rate,
            }
            for logger in self.loggers:
                logger.log_metrics(metrics, step)
        self._unlogged_steps.clear()

    def _log_epoch(self, split: str) -> tuple[float, float]:
        """Log and return the loss and accuracy over all ranks' outputs since the last call."""
        losses, predictions, labels = map(torch.cat, zip(*self._epoch_outputs[split], strict=True))
        self._epoch_outputs[split].clear()
        mean_loss = MeanMetric(nan_strategy="disable").to(self.device)
        accuracy = MulticlassAccuracy(average="micro", validate_args=False).to(self.device)
        mean_loss.update(losses)
        if len(labels):  # A rank's share of a small validation set can be empty.
            accuracy.update(predictions.long(), labels)
        values = float(mean_loss.compute()), float(accuracy.compute())
        self.log_dict({f"{split}/loss": values[0], f"{split}/accuracy": values[1]})
        return values


def _sum_squares(values: Tensor) -> Tensor:
    """Return `values.square().sum()`, with a backward pass that is several times faster."""
    return mse_loss(values, values.new_zeros(()).expand_as(values), reduction="sum")


def compute_learning_rate(settings: OptimizerSettings, progress: float) -> float:
    """Return the rate at `progress`, from 0 to 1. Without state, it survives a new batch size."""
    if settings.schedule == "constant":
        return settings.lr
    if progress < settings.warmup:
        return settings.lr * progress / settings.warmup
    decay = (progress - settings.warmup) / (1 - settings.warmup)
    factor = 1 - decay if settings.schedule == "one_cycle" else (1 + math.cos(math.pi * decay)) / 2
    return settings.lr * factor
