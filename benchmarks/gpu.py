"""Training against a stock Lightning script, and each search head against its fit on the CPU.

The stock script has the same network, precision, batch size and kinds of augmentation, and gets its
best number of workers. Both sides log and keep checkpoints; neither validates.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.common import (
    build_parser,
    get_split_arrays,
    load_data,
    measure_seconds,
    print_row,
    run_train_command,
)
from datamodules.base import ImageDataModule
from datamodules.parallel import count_usable_cores
from datamodules.sources.archives import Source
from heads.descriptors import compute_descriptor
from lightning_app.config.compose import compose_settings
from lightning_app.config.head_factory import build_head
from lightning_app.config.validation import validate_settings
from lightning_app.runs.models import create_model
from models import Network

TRAINING_OVERRIDES = {
    "mccnn": ("experiment=mccnn_sca_scn", "data.batch_size=64"),
    "fc_cnn": ("model=fc_cnn", "data=fruits48"),
    "resnet18": ("model=resnet18", "data=caltech101", "model.pretrained=false"),
}
HEAD_OVERRIDES = {
    "sca_scn": ("experiment=mccnn_sca_scn_paper",),
    "bbo_mlp": ("experiment=bbo_mlp_paper",),
    "pso_elm_lrf": ("experiment=pso_elm_lrf_cifar_paper", "head.pso_elm_lrf.pool_stride=4"),
}
TRAIN_ONLY_OVERRIDES = ("data.val_size=0", "heads=[]")
HEADWAY_EPOCHS, STOCK_STEPS = 12, 150


class StockDataset(Dataset[tuple[Tensor, int]]):
    """Loads as torchvision does: Fashion-MNIST from memory, and other data sets from files."""

    def __init__(self, data: ImageDataModule) -> None:
        self.images, self.labels = get_split_arrays(data, "train")
        source: Source = getattr(data, "source")  # noqa: B009 (only downloaded data sets have it)
        directory = source.resolve_directory(data.root)
        self.files = [
            directory / data.samples.entries[index].name for index in data.splits["train"]
        ]
        self.in_memory = not self.files[0].exists()
        augment, size = data.settings.augment, data.image_size
        steps = [transforms.Resize((size, size)), transforms.RandomHorizontalFlip()]
        steps += [transforms.RandomVerticalFlip()] * augment.flip_vertical
        steps += [transforms.RandomCrop(size, round(augment.shift * size))] * bool(augment.shift)
        if augment.hue:
            steps.append(transforms.ColorJitter(saturation=augment.saturation, hue=augment.hue))
        steps += [transforms.PILToTensor()] + [transforms.RandomErasing()] * bool(augment.erase)
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        if self.in_memory:
            return self.transform(Image.fromarray(self.images[index].squeeze())), self.labels[index]
        return self.transform(Image.open(self.files[index]).convert("RGB")), self.labels[index]


class StockModule(LightningModule):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.timestamps: list[float] = []

    def training_step(self, batch: list[Tensor]) -> Tensor:
        self.timestamps.append(time.perf_counter())
        logits = self.network(batch[0].permute(0, 2, 3, 1))
        self.log("loss", loss := torch.nn.functional.cross_entropy(logits, batch[1]))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def measure_stock_throughput(
    network: Network, dataset: StockDataset, batch_size: int, worker_count: int, directory: str
) -> float:
    """Return images per second, excluding the first third of the steps as warm-up."""
    module = StockModule(network)
    loader = DataLoader(
        dataset, batch_size, shuffle=True, num_workers=worker_count, pin_memory=True
    )
    Trainer(
        max_steps=min(STOCK_STEPS, len(loader)),
        devices=1,
        precision="bf16-mixed",
        benchmark=True,
        default_root_dir=directory,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, loader)
    return batch_size / float(np.diff(module.timestamps[len(module.timestamps) // 3 :]).mean())


def measure_training(name: str, root: str | None) -> None:
    overrides = (*TRAINING_OVERRIDES[name], *TRAIN_ONLY_OVERRIDES, f"data.root={root or 'null'}")
    config, data = validate_settings(compose_settings(overrides)), load_data(root, *overrides)
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = (f"trainer.max_epochs={HEADWAY_EPOCHS}", "trainer.precision=bf16-mixed")
        _, results = run_train_command(Path(temporary_directory, "run"), *overrides, *settings)
        epochs = (
            EventAccumulator(f"{temporary_directory}/run/tensorboard")
            .Reload()
            .Scalars("train/loss")[3:]
        )
        seconds = (epochs[-1].wall_time - epochs[0].wall_time) / (len(epochs) - 1)
        network = create_model(config, data, Path(temporary_directory)).pipeline.network
        assert network is not None
        dataset, batch_size, core_count = (
            StockDataset(data),
            config.data.batch_size,
            count_usable_cores(),
        )
        stock_rates = {
            worker_count: measure_stock_throughput(
                network, dataset, batch_size, worker_count, temporary_directory
            )
            for worker_count in (core_count // 4, core_count // 2, core_count - 1)
        }
    rate, worker_count = (
        results["counts"]["train"] / seconds,
        max(stock_rates, key=stock_rates.__getitem__),
    )
    print_row(
        f"train {name}",
        batch_size=batch_size,
        images_a_second=rate,
        stock_images_a_second=stock_rates[worker_count],
        stock_workers=worker_count,
        ratio=rate / stock_rates[worker_count],
    )


def measure_head(name: str, root: str | None) -> None:
    """Fit head `name` on its paper's largest task. The SCN gets 256 random pixel projections."""
    overrides = HEAD_OVERRIDES[name]
    images, labels = get_split_arrays(load_data(root, *overrides), "train")
    features = torch.from_numpy(images)
    if name == "sca_scn":
        features = (features.flatten(1) / 255 @ torch.randn(784, 256)).relu()
    elif name == "bbo_mlp":
        features = torch.cat(
            [
                compute_descriptor(descriptor, features)
                for descriptor in ("colour_moments", "drhog")
            ],
            1,
        )
    head, metrics = build_head(validate_settings(compose_settings(overrides)), name), {}
    for device in ("cuda", "cpu"):
        head.set_params(device=device)
        if device == "cuda":  # Warm-up, to exclude the initialization of CUDA's libraries.
            head.fit(features[:: len(labels) // 50], labels[:: len(labels) // 50])
        metrics[f"{device}_seconds"], _ = measure_seconds(partial(head.fit, features, labels))
        metrics[f"{device}_train_accuracy"] = head.score(features[::10], labels[::10])
    print_row(f"fit {name}", **metrics, ratio=metrics["cpu_seconds"] / metrics["cuda_seconds"])


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"by default all of {[*TRAINING_OVERRIDES, *HEAD_OVERRIDES]}"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a CUDA GPU")
    for name in arguments.names or [*TRAINING_OVERRIDES, *HEAD_OVERRIDES]:
        (measure_training if name in TRAINING_OVERRIDES else measure_head)(name, arguments.root)


if __name__ == "__main__":
    main()
