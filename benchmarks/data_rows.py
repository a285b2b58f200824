"""`cache/INPUT`: decoding an image directory into the cache, against one pass of a DataLoader."""

import os
from functools import partial
from pathlib import Path

from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.common import build_data_module, measure_seconds
from benchmarks.inputs import write_fashion_images, write_photos
from benchmarks.runner import BenchmarkContext, Job, Metrics
from datamodules.parallel import count_usable_cores
from lightning_app.commands.process import keep_freed_memory

WORKER_COUNTS = sorted(
    {0, 1, max(1, count_usable_cores() // 2), count_usable_cores(), 2 * count_usable_cores()}
)
INPUTS = {  # The function that writes each input, and the decoded image size.
    "100_pngs_of_28px": (partial(write_fashion_images, start=0, stop=100), 32),
    "7000_pngs_of_28px": (partial(write_fashion_images, start=0, stop=7000), 32),
    "400_jpegs_of_500px": (partial(write_photos, count=400, width=500), 224),
    "48_jpegs_of_4000px": (partial(write_photos, count=48, width=4000), 224),
}


def time_cache_build(directory: Path, size: int, context: BenchmarkContext) -> Metrics:
    keep_freed_memory()  # As `headway train` does.

    def time_cold_build(attempt: int) -> float:
        os.environ["HEADWAY_HOME"] = str(context.work_directory / f"home_{attempt}")
        return measure_seconds(
            build_data_module(str(directory), "data=folder", f"data.image_size={size}").setup
        )[0]

    # The same attempt count as the peer, since the first read of a new file is slower.
    return {"seconds": min(map(time_cold_build, range(len(WORKER_COUNTS))))}


def time_data_loader(directory: Path, size: int, context: BenchmarkContext) -> Metrics:
    transform = transforms.Compose([transforms.Resize((size, size)), transforms.PILToTensor()])

    def load_all_batches(worker_count: int) -> object:
        images = ImageFolder(directory, transform)
        return list(DataLoader(images, min(64, 1 + len(images) // 16), num_workers=worker_count))

    return {
        "seconds": min(
            measure_seconds(partial(load_all_batches, worker_count))[0]
            for worker_count in WORKER_COUNTS
        )
    }


def measure_row(name: str, context: BenchmarkContext) -> Metrics:
    write_images, size = INPUTS[name]
    arguments = write_images(context.work_directory / name), size
    peer_name = "a DataLoader with its best number of workers"
    return context.compare_jobs(
        partial(time_cache_build, *arguments), peer_name, partial(time_data_loader, *arguments)
    )


ROWS: dict[str, Job] = {f"cache/{name}": partial(measure_row, name) for name in INPUTS}
