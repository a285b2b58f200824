"""The recipe `photos_finetune` and `headway predict` against fastai and against frozen features.

Each side is a complete command on the same training and test images, and Headway's cache is cold.
The peers also train on Headway's validation images. fastai runs in a separate environment:

    python -m venv /tmp/fastai && /tmp/fastai/bin/pip install fastai timm
    python -m benchmarks.folders /tmp/fastai/bin/python DIRECTORY 'DIRECTORY data.per_class=200' ...
"""

import argparse
import os
import shlex
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import measure_seconds, print_row, run_python, run_train_command
from datamodules.sources.files import find_images

PEER_SCRIPT = Path(__file__).with_name("folders_peers.py")
PREDICTED_IMAGE_COUNT = 1000


def run_peer(interpreter: str, *arguments: object, repeats: int = 1) -> tuple[float, float]:
    """Return the duration in seconds and the result of `PEER_SCRIPT` with `arguments`."""
    command = [interpreter, "-W", "ignore", str(PEER_SCRIPT), *map(str, arguments)]
    seconds, output = measure_seconds(partial(subprocess.check_output, command), repeats)
    return seconds, float(output.splitlines()[-1])


def compare_training(
    interpreter: str, dataset: str, seed: int, temporary_directory: Path
) -> dict[str, float]:
    """Train each side on `dataset`, an image directory followed by overrides.

    Headway's run and fastai's learner replace the content of `temporary_directory`.
    """
    for path in temporary_directory.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    os.environ["HEADWAY_HOME"] = str(temporary_directory / "home")
    root, *overrides = shlex.split(dataset)
    settings = ("data=folder", "model=resnet18", f"data.root={root}", f"seed={seed}", *overrides)
    seconds, results = run_train_command(temporary_directory / "run", *settings)
    accuracy = results["classifiers"][results["selected"]]["test_accuracy"]
    metrics, image_directory = {"seconds": seconds, "accuracy": accuracy}, Path(root).absolute()
    samples_path, learner_path = (
        temporary_directory / "run" / "samples.csv",
        temporary_directory / "learner.pkl",
    )
    for name, arguments in (
        ("fastai", ("train_fastai", seed, learner_path)),
        ("frozen", ("train_on_frozen_features",)),
    ):
        peer_seconds, peer_accuracy = run_peer(
            interpreter, arguments[0], samples_path, image_directory, *arguments[1:]
        )
        metrics |= {f"{name}_seconds": peer_seconds, f"{name}_accuracy": peer_accuracy}
    print_row(f"{image_directory.name}, seed {seed}", **results["counts"], **metrics)
    return metrics


def compare_prediction(interpreter: str, root: Path, temporary_directory: Path) -> None:
    (photo_directory := temporary_directory / "photos").mkdir()
    for index, parts in enumerate(find_images(root)[:PREDICTED_IMAGE_COUNT]):
        shutil.copy(root.joinpath(*parts), photo_directory / f"{index}-{parts[-1]}")
    command = (
        "predict",
        temporary_directory / "run",
        photo_directory,
        "--output",
        temporary_directory / "labels.csv",
    )
    seconds, _ = measure_seconds(partial(run_python, "-m", "lightning_app", *command), 3)
    peer_seconds, count = run_peer(
        interpreter,
        "predict_fastai",
        temporary_directory / "learner.pkl",
        photo_directory,
        repeats=3,
    )
    print_row(
        "predict",
        photos=count,
        seconds=seconds,
        fastai_seconds=peer_seconds,
        ratio=peer_seconds / seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreter", help="an interpreter that has fastai and timm")
    parser.add_argument("datasets", nargs="+", help="an image directory, then any overrides")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, means = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        for dataset in arguments.datasets:
            runs = [
                compare_training(arguments.interpreter, dataset, seed, temporary_directory)
                for seed in range(arguments.seeds)
            ]
            means.append(mean := {key: fmean(run[key] for run in runs) for key in runs[0]})
            root = Path(shlex.split(dataset)[0])
            print_row(root.name, **mean, ratio=mean["fastai_seconds"] / mean["seconds"])
        compare_prediction(arguments.interpreter, root, temporary_directory)
    errors = {
        f"{name}error": 1 - fmean(mean[f"{name}accuracy"] for mean in means)
        for name in ("", "fastai_", "frozen_")
    }
    print_row("all folders", **errors, fewer_errors=1 - errors["error"] / errors["fastai_error"])


if __name__ == "__main__":
    main()
