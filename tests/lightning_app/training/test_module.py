import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import cross_entropy

from lightning_app.config.compose import compose_settings
from lightning_app.config.validation import validate_settings
from lightning_app.training.inputs import ImageInputs
from lightning_app.training.module import ClassifierModule, compute_learning_rate
from models import MCCNN
from tests.helpers import (
    load_data,
    read_results,
)


def test_early_stopping_keeps_best_weights(train, monkeypatch):
    def ruin_later_epochs(self, batch, batch_idx):
        self.learning_rate = self.config.optimizer.lr
        if self.current_epoch >= 2:
            self.network.classifier.bias.data[0] = 1e3 * self.current_epoch

    monkeypatch.setattr(ClassifierModule, "on_train_batch_start", ruin_later_epochs)
    run = train("trainer.max_epochs=30", "early_stopping.patience=2")
    assert read_results(run)["steps"] in (27, 36)
    assert load_file(run / "model/network.safetensors")["classifier.bias"][0] < 10


def test_last_step_is_validated_and_epochs_are_reshuffled(train, monkeypatch):
    seen, step = [], ClassifierModule.training_step
    monkeypatch.setattr(
        ClassifierModule,
        "training_step",
        lambda s, b, i: seen.append(b[1].tolist()) or step(s, b, i),
    )
    run = train(
        "trainer.max_steps=13", "trainer.max_epochs=null", "trainer.check_val_every_n_epoch=5"
    )
    assert torch.load(run / "checkpoints/best.ckpt", weights_only=True)["global_step"] == 13
    assert seen[:4] != seen[9:]


def test_learning_rate_and_l2_match_formulas(photos):
    config = validate_settings(
        compose_settings(["loss.l2=0.5", "optimizer.lr=2", "optimizer.warmup=0.2"])
    )
    for schedule, rates in {"one_cycle": [1, 2, 1.5], "cosine": [1, 2, 1 + 0.5**0.5]}.items():
        settings = config.optimizer.model_copy(update={"schedule": schedule})
        assert [compute_learning_rate(settings, at) for at in (0.1, 0.2, 0.4)] == pytest.approx(
            rates
        )
    data = load_data(photos)
    module = ClassifierModule(MCCNN(3, 3, 16, dropout=0), config, ImageInputs(data))
    images, labels = next(iter(data.train_dataloader()))
    squares = sum((item**2).sum() for item in module.parameters())
    expected = cross_entropy(module(images), labels, label_smoothing=0.1) + 0.5 * squares / 64
    torch.testing.assert_close(module.training_step((images, labels), 0), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_cuda_graph_training_matches_eager(train, monkeypatch, optimizer):
    settings = ("trainer.accelerator=gpu", "trainer.precision=32", "trainer.deterministic=true")
    settings += (f"optimizer.name={optimizer}", "data.val_size=0", "trainer.max_epochs=4")
    replayed = train(*settings)
    monkeypatch.setattr("lightning_app.training.trainer.can_use_cuda_graph", lambda *_: False)
    plain = train(*settings, name="plain")
    torch.use_deterministic_algorithms(False)
    losses = [
        [item.value for item in EventAccumulator(str(run / "tensorboard")).Reload().Scalars(tag)]
        for run in (replayed, plain)
        for tag in ["train/loss"]
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.03) and losses[0][-1] < losses[0][0]
