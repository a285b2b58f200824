"""The time and memory of the default recipe for photos, from 10,000 to 100,000 images.

The images are generated, and the network runs at 28 px so that the benchmark takes minutes. Its
features have their full size, so only the network's own time per image is smaller than usual.

    python -m benchmarks.photo_scale
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import print_row

CLASS_COUNT, SIDE, SAMPLING_SECONDS = 10, 28, 0.1


def write_images(directory: Path, count: int) -> None:
    """Write noise with a faint pattern for each class."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(100, size=(CLASS_COUNT, 2, 2, 3)).repeat(7, 1).repeat(7, 2)
    for index in range(count):
        (class_directory := directory / str(index % CLASS_COUNT)).mkdir(parents=True, exist_ok=True)
        pixels = patterns[index % CLASS_COUNT] + rng.integers(156, size=patterns.shape[1:])
        Image.fromarray(pixels.astype(np.uint8)).resize((SIDE, SIDE)).save(
            class_directory / f"{index}.bmp"
        )


def measure_training(directory: Path, count: int) -> None:
    """`resident_gb` includes the memory-mapped caches, which the system can evict."""
    write_images(directory / "images", count)
    settings = ["data=folder", f"data.root={directory / 'images'}", f"run_dir={directory / 'run'}"]
    command = [
        sys.executable,
        "-m",
        "lightning_app",
        "train",
        *settings,
        f"model.image_size={SIDE}",
    ]
    environment, start_time = os.environ | {"HEADWAY_HOME": str(directory)}, time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    peaks = {"RssAnon": 0, "VmHWM": 0}
    while process.poll() is None:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            for key, value in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", status):
                peaks[key] = max(peaks[key], 1024 * int(value))
        time.sleep(SAMPLING_SECONDS)
    seconds = time.perf_counter() - start_time
    results = json.loads((directory / "run/results.json").read_bytes())
    print_row(
        "photos/scale",
        images=count,
        seconds=seconds,
        milliseconds_per_image=1000 * seconds / count,
        allocated_gb=peaks["RssAnon"] / 1e9,
        resident_gb=peaks["VmHWM"] / 1e9,
        accuracy=results["classifiers"]["kernel_elm"]["test_accuracy"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as name:
            measure_training(Path(name), count)


if __name__ == "__main__":
    main()
