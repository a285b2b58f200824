"""`train/NETWORK` and `extract/NETWORK`, against plain torch loops over the same network.

Weights are random. Times are for one image. The plain loops start with their batch on the device,
and use torch's convolutions. So where Headway has no faster way to compute a layer, a ratio of 1
means that Lightning, loading, augmentation and logging cost nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch.nn import Conv2d

import lightning_app
import lightning_app.runs.runner  # `train` imports it lazily; the fork server preloads it.
from benchmarks.common import load_data
from benchmarks.runner import BenchmarkContext, Job, Metrics, count_flop, measure_best_seconds
from datamodules.base import ImageDataModule
from heads.numerics.precision import exact_inference
from lightning_app.commands.process import keep_freed_memory, print_log_messages
from lightning_app.config.compose import compose_settings
from lightning_app.config.validation import validate_settings
from lightning_app.devices import get_synchronized_time
from lightning_app.head_fitting.extraction import FeatureExtractor
from lightning_app.inference.pipeline import Pipeline
from lightning_app.runs.models import create_model
from lightning_app.training import trainer
from models import Network, backbones  # Preloaded, since importing timm takes seconds.

NETWORKS = {  # The image size, and the batch size on a CPU.
    "mccnn": (28, 64),
    "cnn": (28, 64),
    "fc_cnn": (100, 64),
    "resnet18": (224, 16),
    "googlenet": (224, 16),
    "mobilenet_v2": (224, 16),
    "vgg16": (224, 4),
}
CLASSES = "Coat,Dress,Pullover,Shirt"  # Fewer images to enlarge.
MIN_SECONDS = 1.5


class MeasurementComplete(Exception):
    """Stops the training loop once enough steps are timed."""


class StepTimer(Callback):
    """Raises `MeasurementComplete` once the steps after the warm-up exceed `MIN_SECONDS`."""

    def __init__(self, device: str) -> None:
        self.device, self.warmup_steps = torch.device(device), 2 if device == "cpu" else 5
        self.timestamps: list[float] = []

    def on_train_batch_end(self, *_: Any) -> None:
        self.timestamps.append(get_synchronized_time(self.device))
        measured = self.timestamps[self.warmup_steps - 1 :]
        if len(measured) > 2 and measured[-1] - measured[0] > MIN_SECONDS:
            raise MeasurementComplete

    def compute_metrics(self, batch_size: int) -> Metrics:
        # The median excludes the epoch boundaries, which are frequent in this small data set.
        return _compute_image_rates(
            float(np.median(np.diff(self.timestamps[self.warmup_steps - 1 :]))), batch_size
        )


def _compute_image_rates(seconds: float, image_count: int) -> Metrics:
    return {"seconds": seconds / image_count, "images_per_second": image_count / seconds}


def _build_overrides(name: str, context: BenchmarkContext) -> list[str]:
    size, batch_size = NETWORKS[name]
    batch_size, device = batch_size if context.device == "cpu" else 64, torch.device(context.device)
    return [
        *(f"model={name}", *["model.pretrained=false"] * (size == 224), "heads=[]"),
        *(f"data.image_size={size}", f"data.channels={1 if size == 28 else 3}"),
        *(f"data.batch_size={batch_size}", f"data.per_class={2 * batch_size}", "data.val_size=0"),
        *(f"data.test_per_class={batch_size // 2}", "data.augment.flip=true"),
        "data.augment.shift=0.08",
        *(f"data.classes=[{CLASSES}]", "trainer.max_epochs=1000"),
        *(f"trainer.accelerator={device.type}", "trainer.enable_progress_bar=false"),
    ]


def _build_data_and_network(
    name: str, context: BenchmarkContext
) -> tuple[ImageDataModule, Network]:
    keep_freed_memory()  # As `headway train` does. The plain loops benefit equally.
    overrides = _build_overrides(name, context)
    data, config = load_data(None, *overrides), validate_settings(compose_settings(overrides))
    network = create_model(config, data, context.work_directory).pipeline.network
    assert network is not None
    return data, network.to(context.device)


def _build_data_and_plain_network(
    name: str, context: BenchmarkContext
) -> tuple[ImageDataModule, Network]:
    with (
        patch("models.pretrained.replace_with_winograd_convs"),
        patch.object(backbones, "WholeMapConv", Conv2d),
    ):
        return _build_data_and_network(name, context)


def time_headway_training(name: str, context: BenchmarkContext) -> Metrics:
    timer, build_trainer = StepTimer(context.device), trainer.build_trainer

    def build_timed_trainer(config: Any, **options: Any) -> Trainer:
        if options.get("callbacks"):  # Only the Trainer that fits the network has callbacks.
            options["callbacks"] = [*options["callbacks"], timer]
        return build_trainer(config, **options)

    overrides = [*_build_overrides(name, context), f"run_dir={context.work_directory / name}"]
    keep_freed_memory()  # As `headway train` does.
    # Passing `timer` as `train(callbacks=...)` would disable the CUDA graph.
    with (
        patch.object(trainer, "build_trainer", build_timed_trainer),
        print_log_messages(),
        suppress(MeasurementComplete),
    ):
        lightning_app.train(overrides)
    return timer.compute_metrics(validate_settings(compose_settings(overrides)).data.batch_size)


def time_plain_training(name: str, context: BenchmarkContext) -> Metrics:
    data, network = _build_data_and_plain_network(name, context)
    images, labels = (tensor.to(context.device) for tensor in next(iter(data.train_dataloader())))
    parameters = [
        parameter for parameter in network.train().parameters() if parameter.requires_grad
    ]
    optimizer, timer = torch.optim.AdamW(parameters, fused=True), StepTimer(context.device)

    def run_step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=images.is_cuda):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    flop = count_flop(run_step) / len(images)
    with suppress(MeasurementComplete):
        while True:
            timer.on_train_batch_end()
            run_step()
    return timer.compute_metrics(len(images)) | {"flop": flop}


def time_headway_extraction(name: str, context: BenchmarkContext) -> Metrics:
    data, network = _build_data_and_network(name, context)
    names, device = ("embedding", "logits"), torch.device(context.device)
    extractor = FeatureExtractor(Pipeline(network), data)
    seconds, features = measure_best_seconds(
        partial(extractor.extract_split, "test", names, device), 1
    )
    return _compute_image_rates(seconds, len(features.labels))


def time_plain_extraction(name: str, context: BenchmarkContext) -> Metrics:
    data, network = _build_data_and_plain_network(name, context)
    batches = [images for images, _ in data.get_batches("test", torch.device(context.device))]
    network.eval()
    with exact_inference():
        seconds, outputs = measure_best_seconds(
            lambda: [network(images).cpu() for images in batches], 1
        )
        flop = count_flop(partial(network, batches[0][:1]))
    return _compute_image_rates(seconds, sum(map(len, outputs))) | {"flop": flop}


def measure_row(
    time_headway: Callable[..., Metrics],
    time_peer: Callable[..., Metrics],
    name: str,
    context: BenchmarkContext,
) -> Metrics:
    return context.compare_jobs(
        partial(time_headway, name), "a plain torch loop", partial(time_peer, name)
    )


STAGES = {
    "train": (time_headway_training, time_plain_training),
    "extract": (time_headway_extraction, time_plain_extraction),
}
ROWS: dict[str, Job] = {
    f"{stage}/{name}": partial(measure_row, *functions, name)
    for stage, functions in STAGES.items()
    for name in NETWORKS
}
