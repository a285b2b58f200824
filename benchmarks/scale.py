"""Time per image and peak memory of a complete run on 20,000 and on 200,000 files. Needs Linux."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import print_row


def write_images(directory: Path, image_count: int) -> None:
    rng = np.random.default_rng(0)
    templates = rng.integers(160, size=(10, 32, 32, 3), dtype=np.uint8)
    for label, template in enumerate(templates):
        (directory / str(label)).mkdir(parents=True)
        for index in range(image_count // len(templates)):
            noise = rng.integers(96, size=template.shape, dtype=np.uint8)
            Image.fromarray(template + noise).save(directory / str(label) / f"{index}.jpg")


def measure_run(image_count: int, overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_images(Path(temporary_directory, "images"), image_count)
        command = [sys.executable, "-m", "lightning_app", "train", "data=folder", "model=cnn"]
        command += [
            f"data.root={temporary_directory}/images",
            f"run_dir={temporary_directory}/run",
            "trainer.max_epochs=1",
        ]
        environment = os.environ | {"HEADWAY_HOME": temporary_directory}
        start_time, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [*command, *overrides], stdout=subprocess.DEVNULL, env=environment
        )
        while process.poll() is None:
            # Anonymous memory only, since the kernel can evict the memory-mapped cache.
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.02)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    print_row(
        "whole run",
        images=image_count,
        ms_per_image=1000 * seconds / image_count,
        peak_gb=peak * 1024 / 1e9,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    for image_count in (20_000, 200_000):
        measure_run(image_count, parser.parse_args().overrides)


if __name__ == "__main__":
    main()
