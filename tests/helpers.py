import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import lightning_app
from datamodules.catalog import DATA_MODULES
from datamodules.settings import DataSettings
from lightning_app.cli import main

PROJECT = Path(__file__).parents[1]
CLASSES = ("=SUM(A1)", "[bold]<b>", "猫, 小")
QUICK = (
    "data=folder",
    "model=mccnn",
    "data.image_size=16",
    "data.batch_size=8",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
)


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def start_process(*arguments, **options):
    """Python in a process of its own, with the project importable."""
    paths = os.pathsep.join([str(PROJECT), *sys.path])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def get_error_line(capsys, *arguments):
    """The one line that a failing command prints."""
    capsys.readouterr()
    assert run_cli(*arguments) == 1
    lines = capsys.readouterr().err.strip().splitlines()
    assert len(lines) == 1
    return lines[0]


def save_image(path, seed, tint=(0, 0, 0), size=(20, 24)):
    noise = np.random.default_rng(seed).normal(128, 40, (4, 4, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + tint).clip(0, 255).astype(np.uint8)).resize(size).save(path)
    return path


def create_photos(root, per_class, classes=CLASSES, first_seed=0):
    for label, name in enumerate(classes):
        for number in range(per_class):
            seed = [first_seed, label, number]
            save_image(root / name / f"{number}.png", seed, 30 * np.eye(3)[label % 3])
    return root


def load_data(root, kind="folder", seed=0, **settings):
    settings = {"image_size": 16, "root": root and str(root), **settings}
    data = DATA_MODULES[kind](DataSettings(kind=kind, **settings), seed)
    data.setup()
    return data


def get_names_by_split(data):
    entries = data.samples.entries
    return {split: {entries[i].name for i in indices} for split, indices in data.splits.items()}


def read_results(run):
    return json.loads((run / "results.json").read_text(encoding="utf-8"))


def read_rows(file):
    with open(file, encoding="utf-8", newline="") as text:
        return list(csv.DictReader(text))


def drop_timings(results):
    return {
        name: {key: value for key, value in scores.items() if not key.endswith("seconds")}
        for name, scores in results["classifiers"].items()
    }


def assert_reload_agrees(run, photos, device="cpu", trust_code=False):
    model = lightning_app.load(run, device, trust_code)
    rows = [row for row in read_rows(run / "samples.csv") if row["split"] == "test"]
    for name in model.classifiers:
        answers = model.predict([photos / row["path"] for row in rows], name)
        assert answers == [row[name].removeprefix("'") for row in rows]


def copy_run_without_calibration(source, run):
    """A copy of a run without the files, keys and settings that came with deferral."""
    shutil.copytree(source, run)
    for file in [*run.glob("model/*.safetensors"), *run.glob("report.html")]:
        if file.stem != "network":
            file.unlink()
    manifest = json.loads((run / "model/manifest.json").read_bytes())
    for record in (manifest, manifest["network"], *manifest["classifiers"].values()):
        for key in ("target_accuracy", "curves", "cross_fitted", "fallback", "code"):
            record.pop(key, None)
    del manifest["checksum"], manifest["file_checksums"]
    manifest["format_version"] = 1
    (run / "model/manifest.json").write_text(json.dumps(manifest))
    lines = (run / "config.yaml").read_bytes().splitlines(keepends=True)
    (run / "config.yaml").write_bytes(b"".join(x for x in lines if b"target_accuracy" not in x))
    results = read_results(run)
    for scores in results["classifiers"].values():
        del scores["deferral"], scores["test_coverage"]
    (run / "results.json").write_text(json.dumps(results))
    return run
