"""The recipes for photos on the photo benchmark: whole commands, each with a cold cache.

DIRECTORY holds the sets of `benchmarks.photo_sets`. Each seed is another draw of the images. The
runs are kept under --output, where `benchmarks.photo_checks` reads them.

    python -m benchmarks.photo_recipe DIRECTORY --output OUT --recipes photos photos_fast
    python -m benchmarks.photo_recipe DIRECTORY --output OUT --recipes baseline --baseline CHECKOUT

The recipe `baseline` is the default of another checkout, with its environment in `CHECKOUT/.venv`.
The recipe `fastai` needs --fastai, as `benchmarks.folders` describes.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.common import measure_seconds, print_row
from benchmarks.folders import run_peer
from benchmarks.photo_sets import SET_NAMES, draw_photos, link_photos


def run_headway(checkout: Path | None, home: Path, *arguments: object) -> float:
    """Return the seconds that the command line of `checkout`, or of this one, takes."""
    interpreter = checkout / ".venv/bin/python" if checkout else sys.executable
    command = [str(part) for part in (interpreter, "-m", "lightning_app", *arguments)]
    environment = os.environ | {"HEADWAY_HOME": str(home), "PYTHONPATH": ""}
    return measure_seconds(
        lambda: subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, check=True
        )
    )[0]


def measure_recipe(
    recipe: str, checkout: Path | None, data: Path, seed: int, accelerator: str
) -> dict[str, float]:
    """Train on `data`, and predict its test images. The run is written beside `data`."""
    run, home = data.with_name(recipe), data.with_name(f"{recipe}-home")
    for directory in (run, home):
        shutil.rmtree(directory, ignore_errors=True)
    overrides = [f"data.root={data}", f"run_dir={run}", f"seed={seed}"]
    overrides.append(f"trainer.accelerator={accelerator}")
    overrides.append("data=folder" if checkout else f"experiment={recipe}")
    seconds = run_headway(checkout, home, "train", *overrides)
    results = json.loads((run / "results.json").read_bytes())
    error = 1 - results["classifiers"][results["selected"]]["test_accuracy"]
    metrics = {"error": error, "seconds": seconds}
    if seed == 0:
        metrics["predict_seconds"] = run_headway(checkout, home, "predict", run, data / "test")
    print_row(f"{recipe}, {data.parent.name}", selected=results["selected"], **metrics)
    return metrics


def measure_fastai(interpreter: str, data: Path, seed: int) -> dict[str, float]:
    """Fine-tune ResNet18 on `data` with fastai."""
    samples_path, learner_path = data.with_name("samples.csv"), data.with_name("fastai")
    with samples_path.open("w", encoding="utf-8", newline="") as file:
        rows = [(path, path.parent.name, path.parts[-3]) for path in sorted(data.glob("*/*/*"))]
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    seconds, accuracy = run_peer(
        interpreter, "train_fastai", samples_path, data, seed, learner_path
    )
    metrics = {"error": 1 - accuracy, "seconds": seconds}
    print_row(f"fastai, {data.parent.name}", **metrics)
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", default=["photos", "photos_fast"])
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--fastai", help="an interpreter that has fastai and timm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sets", nargs="+", default=SET_NAMES)
    parser.add_argument("--accelerator", default="cpu")
    arguments = parser.parse_args()
    for peer in ("baseline", "fastai"):
        if peer in arguments.recipes and not getattr(arguments, peer):
            parser.error(f"the recipe {peer} requires --{peer}")
    for seed in arguments.seeds:
        rows: dict[str, list[dict[str, float]]] = {recipe: [] for recipe in arguments.recipes}
        for name in arguments.sets:
            if not (data := arguments.output.absolute() / f"{name}-{seed}/data").exists():
                for split, paths in draw_photos(arguments.directory / name, seed).items():
                    link_photos(paths, data / split)
            for recipe, recipe_rows in rows.items():
                checkout = arguments.baseline if recipe == "baseline" else None
                recipe_rows.append(
                    measure_fastai(arguments.fastai, data, seed)
                    if recipe == "fastai"
                    else measure_recipe(recipe, checkout, data, seed, arguments.accelerator)
                )
        for recipe, recipe_rows in rows.items():
            totals = {key: sum(row[key] for row in recipe_rows) for key in recipe_rows[0]}
            totals["error"] = fmean(row["error"] for row in recipe_rows)
            print_row(f"{recipe}, all sets", seed=seed, **totals)


if __name__ == "__main__":
    main()
