"""The default run, and MCCNN's time to 92% validation accuracy against a stock Lightning script.

Both sides are complete commands, with the same network and the same validation images.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping
from torch import Tensor
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from benchmarks.common import (
    build_parser,
    measure_seconds,
    print_row,
    run_python,
    run_train_command,
)
from datamodules.fashion_mnist import FashionMNIST
from datamodules.parallel import count_usable_cores
from datamodules.settings import DataSettings
from models import MCCNN

TARGET_ACCURACY, DROPOUT = 0.92, 0.0
OVERRIDES = ("data=fashion_mnist", "data.batch_size=64", f"model.dropout={DROPOUT}", "heads=[]")
STEP_COUNTS = (1300, 2600, 5200)  # 1300 steps are 1.5 epochs.


class StockModule(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = MCCNN(10, 1, 28, dropout=DROPOUT)

    def forward(self, images: Tensor) -> Any:
        return self.network.classifier(self.network.neck(self.network.body(images)))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("accuracy", (self(batch[0]).argmax(dim=1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def run_stock(directory: Path, seed: int) -> None:
    seed_everything(seed, verbose=False)
    images = datasets.FashionMNIST(directory, transform=transforms.ToTensor())
    splits = json.loads((directory / "splits.json").read_bytes())
    options: dict[str, Any] = {
        "num_workers": min(8, count_usable_cores()),
        "persistent_workers": True,
    }
    early_stopping = EarlyStopping(
        "accuracy", mode="max", patience=30, stopping_threshold=TARGET_ACCURACY - 1e-6
    )
    trainer = Trainer(
        max_epochs=30,
        devices=1,
        callbacks=[early_stopping],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        StockModule(),
        DataLoader(Subset(images, splits["train"]), 64, shuffle=True, **options),
        DataLoader(Subset(images, splits["val"]), 256, **options),
    )
    print(json.dumps([trainer.current_epoch, trainer.callback_metrics["accuracy"].item()]))


def run_headway(directory: Path, *overrides: str) -> dict[str, float]:
    """Train for each of `STEP_COUNTS` until `TARGET_ACCURACY` is reached, and sum the times.

    Each attempt restarts, because a one-cycle schedule cannot be extended.
    """
    total_seconds = 0.0
    for steps in STEP_COUNTS:
        seconds, results = run_train_command(
            directory / str(steps), *OVERRIDES, *overrides, f"trainer.max_steps={steps}"
        )
        total_seconds += seconds
        if (accuracy := results["classifiers"]["softmax"]["val_accuracy"]) >= TARGET_ACCURACY:
            return {"seconds": total_seconds, "steps": steps, "val_accuracy": accuracy}
    raise RuntimeError(
        f"val_accuracy={accuracy:.4f} after {STEP_COUNTS[-1]} steps; expected {TARGET_ACCURACY}."
    )


def prepare_torchvision_directory(root: str | None, directory: Path, seed: int) -> None:
    data = FashionMNIST(DataSettings(kind="", root=root, channels=1, val_size=5000), seed)
    data.setup()
    splits = {name: indices.tolist() for name, indices in data.splits.items()}
    (raw_directory := directory / "FashionMNIST/raw").mkdir(parents=True)
    (directory / "splits.json").write_text(json.dumps(splits))
    for file in data.source.resolve_directory(data.root).glob("*-ubyte.gz"):
        datasets.utils.extract_archive(file, raw_directory)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--stock", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stock:
        run_stock(arguments.stock, arguments.seeds[0])
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        seconds, results = run_train_command(Path(temporary_directory, "default"))
        accuracy = results["classifiers"]["sca_scn"]["test_accuracy"]
        print_row("default run", seconds=seconds, sca_scn_test_accuracy=accuracy)
        for seed in arguments.seeds:
            directory = Path(temporary_directory, str(seed))
            prepare_torchvision_directory(arguments.root, directory, seed)
            root = f"data.root={arguments.root or 'null'}"
            headway_metrics = run_headway(directory, root, f"seed={seed}")
            command = ("-m", "benchmarks.training", "--stock", directory, "--seeds", seed)
            stock_seconds, output = measure_seconds(partial(run_python, *command))
            epochs, stock_accuracy = json.loads(output.splitlines()[-1])
            print_row(
                "time to 92%",
                seed=seed,
                **headway_metrics,
                stock_seconds=stock_seconds,
                stock_epochs=epochs,
                stock_val_accuracy=stock_accuracy,
                ratio=stock_seconds / headway_metrics["seconds"],
            )


if __name__ == "__main__":
    main()
