"""The near-duplicate search and the stable splits, on the photo benchmark.

DIRECTORY holds the sets of `benchmarks.photo_sets`. The peers run in a separate environment:

    python -m venv /tmp/peers && /tmp/peers/bin/pip install cleanvision imagededup
    python -m benchmarks.near_duplicates recall DIRECTORY --peers /tmp/peers/bin/python
    python -m benchmarks.near_duplicates accuracy DIRECTORY experiment=photos_fast
    python -m benchmarks.near_duplicates review DIRECTORY --output SHEET_DIRECTORY
    python -m benchmarks.near_duplicates stability DIRECTORY
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import measure_seconds, print_row, run_python, run_train_command
from benchmarks.photo_sets import SET_NAMES, create_edited_copy, draw_photos, link_photos
from datamodules.decoding.cache import ImageCache
from datamodules.decoding.decoder import Decoder
from datamodules.decoding.thumbnail import LUMA_SIZE, convert_thumbnail
from datamodules.folder import Folder
from datamodules.samples import Entry, Indices, Samples
from datamodules.settings import MIN_IMAGE_SIZE, DataSettings
from datamodules.splitting.components import connect_pairs
from datamodules.splitting.groups import find_duplicate_groups

PEER_SCRIPT = Path(__file__).with_name("near_duplicates_peers.py")
COPY_COUNT = 3
SHEET_ROWS, SHEET_COLUMNS = 16, 24


def write_copies(paths: list[Path], output_directory: Path) -> list[Path]:
    """Write each of `paths`, followed by `COPY_COUNT` edited copies, under random names."""
    rng, written = random.Random(0), []
    for path in paths:
        (class_directory := output_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            copies = [(create_edited_copy(image, rng), ".jpg") for _ in range(COPY_COUNT)]
        for content, suffix in [(path.read_bytes(), path.suffix), *copies]:
            written.append(class_directory / f"{rng.getrandbits(64):016x}{suffix}")
            written[-1].write_bytes(content)
    return written


def read_thumbnails(paths: list[Path]) -> Samples:
    """Decode `paths` with a cold cache."""
    root = Path(os.path.commonpath(paths))
    entries = [Entry(str(path.relative_to(root)), path.parent.name) for path in paths]
    decoder = Decoder(2 * MIN_IMAGE_SIZE, 3, with_thumbnails=True)
    return replace(ImageCache(root, decoder, random.random()).load(entries), root=None)


def score_groups(groups: Indices) -> dict[str, float]:
    """Score the groups of the files that `write_copies` returns."""
    by_source = groups.reshape(-1, 1 + COPY_COUNT)
    sources = by_source[:, 0]
    return {
        "recall": float((by_source[:, 1:] == sources[:, None]).mean()),
        "joined_sources": float((np.bincount(sources)[sources] > 1).mean()),
    }


def measure_recall(directory: Path, work_directory: Path, interpreter: str | None) -> None:
    """Each peer gets its best setting that joins at most 1% more of the sources than Headway."""
    paths = write_copies(draw_photos(directory)["train"], work_directory / "copies")
    decode_seconds, samples = measure_seconds(lambda: read_thumbnails(paths))
    search_seconds, groups = measure_seconds(lambda: find_duplicate_groups(samples, True))
    scores, seconds = score_groups(groups), decode_seconds + search_seconds
    print_row(directory.name, files=len(paths), **scores, seconds=seconds, search=search_seconds)
    if interpreter is None:
        return
    command = [interpreter, "-W", "ignore", str(PEER_SCRIPT), str(work_directory / "copies")]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1]
    indices = {path.name: index for index, path in enumerate(paths)}
    for peer, result in json.loads(output).items():
        candidates: dict[str, dict[str, float]] = {}
        for setting, pairs in result["pairs"].items():
            edges = np.array([indices[name] for pair in pairs for name in pair], np.int64)
            peer_scores = score_groups(connect_pairs(edges.reshape(-1, 2), len(paths)))
            if not candidates or peer_scores["joined_sources"] <= scores["joined_sources"] + 0.01:
                candidates[setting] = peer_scores
        best = max(candidates, key=lambda setting: candidates[setting]["recall"])
        times = {"seconds": result["seconds"], "ratio": result["seconds"] / seconds}
        print_row(f"{directory.name}, {peer}", setting=best, **candidates[best], **times)


def measure_accuracy(directory: Path, work_directory: Path, overrides: list[str]) -> None:
    """Train on images with copies, and evaluate on fresh ones: as they are, and with copies too.

    Some sets have near-duplicates of their own. Each such group goes to one side as a whole.
    """
    photos = draw_photos(directory)
    paths = photos["train"] + photos["test"]
    random.Random(0).shuffle(paths)
    groups = find_duplicate_groups(read_thumbnails(paths), True)
    first_indices, test_paths = np.unique(groups, return_index=True)[1], set(photos["test"])
    fresh = [
        p
        for p, index in zip(paths, first_indices[groups], strict=True)
        if paths[index] in test_paths
    ]
    write_copies(sorted(set(paths) - set(fresh)), work_directory / "copies")
    link_photos(fresh, work_directory / "fresh")
    write_copies(fresh, work_directory / "fresh_with_copies")
    run = work_directory / "run"
    seconds, results = run_train_command(
        run, "data=folder", f"data.root={work_directory / 'copies'}", *overrides
    )
    reported, measured = results["classifiers"][results["selected"]], {}
    for name in ("fresh", "fresh_with_copies"):
        output = work_directory / f"{name}-evaluation"
        run_python(
            "-m", "lightning_app", "evaluate", run, work_directory / name, "--output", output
        )
        evaluation = json.loads((output / "results.json").read_bytes())
        measured[name] = evaluation["classifiers"][results["selected"]]["test_accuracy"]
    print_row(
        directory.name,
        reported=reported["test_accuracy"],
        interval=np.round(reported["test_interval"], 4).tolist(),
        **measured,
        distinct=results["distinct_counts"],
        seconds=seconds,
    )


def write_review_sheets(directory: Path, output_directory: Path) -> None:
    """Search a set without added copies, and draw every group for a visual check."""
    photos = draw_photos(directory)
    samples = read_thumbnails(sorted(photos["train"] + photos["test"]))
    seconds, groups = measure_seconds(lambda: find_duplicate_groups(samples, True))
    sizes, cells = np.bincount(groups), list[int | None]()
    for group in np.flatnonzero(sizes > 1):
        members = samples.rows[groups == group].tolist()
        remaining = -len(cells) % SHEET_COLUMNS
        cells += [None] * (remaining if len(members) > remaining else 0) + members + [None]
    assert samples.thumbnails is not None
    output_directory.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(cells), SHEET_ROWS * SHEET_COLUMNS):
        step = LUMA_SIZE + 2
        sheet = Image.new("RGB", (SHEET_COLUMNS * step, SHEET_ROWS * step), "white")
        for index, row in enumerate(cells[start : start + SHEET_ROWS * SHEET_COLUMNS]):
            if row is not None:
                corner = index % SHEET_COLUMNS * step, index // SHEET_COLUMNS * step
                sheet.paste(convert_thumbnail(samples.thumbnails[row]), corner)
        sheet.save(output_directory / f"{directory.name}-{start}.png")
    counts = {"grouped": int(sizes[sizes > 1].sum()), "groups": int((sizes > 1).sum())}
    print_row(
        directory.name, images=len(groups), **counts, largest=int(sizes.max()), search=seconds
    )


def measure_stability(directory: Path, work_directory: Path, seed_count: int = 20) -> None:
    """Add 3% more images, and count the old test images that are still test images."""
    photos = draw_photos(directory)
    paths = photos["train"] + photos["test"]
    for final_count in (360, len(paths)):
        initial_count, root = round(final_count / 1.03), work_directory / str(final_count)
        test_names = []
        for added in (paths[:initial_count], paths[initial_count:final_count]):
            link_photos(added, root)
            settings = DataSettings(kind="folder", root=str(root), image_size=2 * MIN_IMAGE_SIZE)
            samples, names_by_seed = Folder(settings).read(), []
            for seed in range(seed_count):
                (data := Folder(settings, seed)).set_samples(samples)
                names_by_seed.append({samples.entries[i].name for i in data.splits["test"]})
            test_names.append(names_by_seed)
        kept = [len(old & new) / len(old) for old, new in zip(*test_names, strict=True)]
        print_row(directory.name, images=initial_count, mean=float(np.mean(kept)), worst=min(kept))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["recall", "accuracy", "review", "stability"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("overrides", nargs="*", help="for `headway train`, in the part accuracy")
    parser.add_argument("--peers", help="an interpreter that has cleanvision and imagededup")
    parser.add_argument("--output", type=Path, default=Path("runs/review"))
    parser.add_argument("--sets", nargs="+", default=SET_NAMES)
    arguments = parser.parse_args()
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as temporary_name:
            directory, work_directory = arguments.directory / name, Path(temporary_name)
            os.environ["HEADWAY_HOME"] = str(work_directory / "home")
            match arguments.part:
                case "recall":
                    measure_recall(directory, work_directory, arguments.peers)
                case "accuracy":
                    measure_accuracy(directory, work_directory, arguments.overrides)
                case "review":
                    write_review_sheets(directory, arguments.output)
                case "stability":
                    measure_stability(directory, work_directory)


if __name__ == "__main__":
    main()
