"""Training on one GPU, where launching a step's kernels takes longer than running them."""

from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor

from datamodules.batches import Batch
from heads.numerics.cuda_graph import CudaGraphRunner
from lightning_app.config.schema import Config
from lightning_app.training.module import ClassifierModule, StepOutput


def can_use_cuda_graph(trainer: Trainer, config: Config) -> bool:
    """Return whether a training step is known to read nothing back to the host."""
    return (
        isinstance(trainer.strategy, SingleDeviceStrategy)
        and trainer.strategy.root_device.type == "cuda"
        and trainer.accumulate_grad_batches == 1
        and not (trainer.gradient_clip_val or config.trainer.detect_anomaly)
        and trainer.precision != "16-mixed"  # Its loss scaler reads from the GPU at every step.
        and config.model.kind != "timm"  # So may an unknown network.
    )


class CudaGraphModule(ClassifierModule):
    """Runs the whole step, from augmentation to the update, as one CUDA graph."""

    def on_train_start(self) -> None:
        self._runner = CudaGraphRunner(self._run_whole_step, self.device, None)
        shares = [group["lr_share"] for group in self.trainer.optimizers[0].param_groups]
        self._shares = torch.tensor(shares, device=self.device)
        self._rates = torch.zeros_like(self._shares)  # The graph reads them at each replay.

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        torch.mul(self._shares, self.learning_rate, out=self._rates)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        optimizer_closure()

    def optimizer_zero_grad(self, *args: Any) -> None:
        """Do nothing: it is part of the graph."""

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Do nothing: it is part of the graph."""

    def run_step(self, inputs: Tensor, labels: Tensor) -> StepOutput:
        # One copy saves both from the next replay. Class indices are exact in float32.
        packed = self._runner(inputs, labels).clone()
        return StepOutput(packed[0], packed[1:])

    def _run_whole_step(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return `[1 + N]`: the loss, then the predictions."""
        loss, predictions = super().run_step(inputs, labels)
        optimizer = self.trainer.optimizers[0]
        plain_groups = optimizer.param_groups  # Checkpoints get these, and so resume on any device.
        optimizer.param_groups = [
            group | {"lr": rate, "capturable": torch.cuda.is_current_stream_capturing()}
            for group, rate in zip(plain_groups, self._rates, strict=True)
        ]
        with torch.autocast("cuda", enabled=False):
            loss.backward()
            optimizer.step()
        optimizer.zero_grad()
        optimizer.param_groups = plain_groups
        return torch.cat([loss.detach().float()[None], predictions.float()])
