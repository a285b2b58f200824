"""Train your own network with your own callback, and compare SCA-SCN on its features."""

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

import lightning_app
from heads import SCNClassifier


class PrintValidationAccuracy(Callback):
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        print(f"epoch {trainer.current_epoch}: {trainer.callback_metrics['val/accuracy']:.1%}")


# It takes float images [N, C, H, W] between 0 and 1, and returns logits [N, class_count].
network = nn.Sequential(
    nn.Conv2d(1, 16, 3, stride=2, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16 * 14 * 14, 64),
    nn.ReLU(),  # The heads read this output, which is the input of the last linear layer.
    nn.Linear(64, 10),
)

result = lightning_app.train(
    ["data=fashion_sample", "trainer.max_epochs=3"],
    network=network,
    heads={"sca_scn": SCNClassifier(search="sca", max_nodes=100)},
    callbacks=[PrintValidationAccuracy()],
)
for name, scores in result.results.classifiers.items():
    print(f"{name}: {scores.test_accuracy:.1%} on test images")
print("saved in", result.run_directory)
