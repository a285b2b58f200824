"""The time and memory of the near-duplicate search, from 20,000 to 200,000 images.

Each image is a random mosaic of four photos from DIRECTORY, and a tenth are edited copies. Each
size is searched in a new process, from thumbnails in a memory-mapped file as in a run:

    python -m benchmarks.near_duplicates_scale DIRECTORY
"""

import argparse
import io
import multiprocessing
import random
import re
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import measure_seconds, print_row
from benchmarks.photo_sets import create_edited_copy
from datamodules.decoding.decoder import Decoder, Pixels
from datamodules.decoding.thumbnail import THUMBNAIL_BYTES, create_thumbnail
from datamodules.samples import Entry, hash_pixels
from datamodules.sources.files import find_images
from datamodules.splitting.groups import group_near_duplicates

PHOTO_COUNT, SIDE, COPY_INTERVAL = 5000, 128, 10


def write_thumbnails(directory: Path, count: int, file: Path) -> None:
    """Write `count` thumbnails. Every `COPY_INTERVAL`th is a copy of the one before it."""
    rng, paths = random.Random(0), [directory.joinpath(*parts) for parts in find_images(directory)]
    decoded = Decoder(SIDE, 3).decode_all(rng.sample(paths, min(len(paths), PHOTO_COUNT)))
    photos = [image.pixels for image in decoded if not isinstance(image, str)]

    def draw_tile(height: int, width: int) -> Pixels:
        top, left = rng.randint(0, SIDE - height), rng.randint(0, SIDE - width)
        return rng.choice(photos)[top : top + height, left : left + width]

    def draw_row(height: int) -> Pixels:
        width = rng.randint(SIDE // 4, SIDE * 3 // 4)
        return np.hstack([draw_tile(height, width), draw_tile(height, SIDE - width)])

    with file.open("wb") as stream:
        for index in range(count):
            if (index + 1) % COPY_INTERVAL:
                height = rng.randint(SIDE // 4, SIDE * 3 // 4)
                image = Image.fromarray(np.vstack([draw_row(height), draw_row(SIDE - height)]))
            else:
                image = Image.open(io.BytesIO(create_edited_copy(image, rng)))
            stream.write(create_thumbnail(image).data)


def measure_search(file: Path, count: int) -> None:
    thumbnails = np.memmap(file, np.uint8, "r", shape=(count, THUMBNAIL_BYTES))
    digests = [hash_pixels(row) for row in thumbnails]
    entries = [Entry(digest, str(index // 100 % 10)) for index, digest in enumerate(digests)]
    seconds, (groups, _) = measure_seconds(
        lambda: group_near_duplicates(entries, digests, thumbnails, np.arange(count))
    )
    blocks = groups.reshape(-1, COPY_INTERVAL)
    # `getrusage` would include the parent's peak.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print_row(
        "near_duplicates/scale",
        images=count,
        seconds=seconds,
        peak_gb=int(peak) * 1024 / 1e9,
        recall=float((blocks[:, -1] == blocks[:, -2]).mean()),
        wrongly_joined=float((np.bincount(groups)[blocks[:, :-2]] > 1).mean()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_thumbnails(
            arguments.directory, max(arguments.counts), file := Path(name, "thumbnails")
        )
        for count in arguments.counts:
            context = multiprocessing.get_context("spawn")
            (process := context.Process(target=measure_search, args=(file, count))).start()
            process.join()


if __name__ == "__main__":
    main()
