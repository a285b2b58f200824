"""Save small runs, and their predictions, as the test fixtures of a released format.

Run it with the released commit importable, and with the output directory as its argument:

    PYTHONPATH=RELEASED_CHECKOUT python scripts/save_format_fixtures.py tests/fixtures/v1
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import lightning_app

CLASS_NAMES = ("blue", "green", "red")
IMAGES_PER_CLASS = 24
HEAD_NAMES = (
    "sca_scn,scn,scn_pixels,rvfl,linear,kernel_elm,pso_elm_lrf,elm_lrf,bbo_mlp,pso_mlp,shadowed_svm"
)
SMALL_CNN = ("model=cnn", "data.image_size=8")
RUN_OVERRIDES = {
    "all_heads": (
        *SMALL_CNN,
        "trainer.max_epochs=3",
        f"heads=[{HEAD_NAMES}]",
        *(f"head.{name}.max_nodes=10" for name in ("sca_scn", "scn", "scn_pixels")),
        *(f"head.{name}.maps=16" for name in ("pso_elm_lrf", "elm_lrf")),
        "head.rvfl.nodes=20",
    ),
    "fc_cnn": ("model=fc_cnn", "model.widths=[4,4,4,4]", "data.image_size=16", "heads=[linear]"),
    "frozen_backbone": (
        *("experiment=photos", "model=timm", "model.name=test_efficientnet"),
        *("model.pretrained=false", "data.image_size=32"),
    ),
    "repeats": (
        *("model=none", "data.image_size=8", "heads=[linear]", "repeats=2"),
        "compare={grey:['data.channels=1']}",
    ),
    "interrupted": (*SMALL_CNN, "trainer.max_epochs=8", "heads=[linear]"),
}


def save_photos(directory: Path) -> None:
    """Write tinted noise: the classes are learnable, but not perfectly."""
    generator = np.random.default_rng(0)
    for class_index, class_name in enumerate(CLASS_NAMES):
        (directory / class_name).mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            values = generator.normal(128, 40, (4, 4, 3)) + 30 * np.eye(3)[2 - class_index]
            image = Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((12, 10))
            image.save(directory / class_name / f"{index}.png")


def start_training(workspace: Path, name: str, overrides: tuple[str, ...]) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "lightning_app", "train", "data=folder", "data.root=photos"]
    command += ["data.batch_size=8", "trainer.accelerator=cpu", f"run_dir={name}", *overrides]
    return subprocess.Popen(command, cwd=workspace, stdout=subprocess.PIPE, text=True)


def run_training(workspace: Path, name: str, overrides: tuple[str, ...]) -> None:
    process = start_training(workspace, name, overrides)
    print(process.communicate()[0])
    if process.returncode:
        raise SystemExit(f"Training {name} exited with status {process.returncode}.")


def interrupt_training(workspace: Path, name: str, overrides: tuple[str, ...]) -> None:
    process = start_training(workspace, name, overrides)
    assert process.stdout is not None
    next(line for line in process.stdout if line.startswith("Epoch 3"))
    process.send_signal(signal.SIGTERM)
    process.communicate()


def record_predictions(run_directory: Path, paths: list[Path]) -> dict[str, object]:
    predictor = lightning_app.load(run_directory, "cpu")
    return {
        name: {
            "probabilities": predictor.predict_proba(paths, name).astype(float).round(6).tolist(),
            "decisions": [answer.decision for answer in predictor.decide(paths, name)],
        }
        for name in predictor.classifiers
    }


def main() -> None:
    # A fixed name, because each run stores the path of its data.
    workspace = Path(tempfile.gettempdir(), "headway")
    save_photos(workspace / "photos")
    paths = sorted(workspace.glob("photos/*/1?.png"))
    for name, overrides in RUN_OVERRIDES.items():
        run_training(workspace, name, overrides)
    predictions = {
        manifest.parents[1].relative_to(workspace).as_posix(): record_predictions(
            manifest.parents[1], paths
        )
        for manifest in sorted(workspace.rglob("manifest.json"))
    }
    for directory in list(workspace.glob("*/checkpoints")):  # A finished run does not need them.
        shutil.rmtree(directory)
    # Its recorded predictions are those of the same run without the interruption.
    shutil.rmtree(workspace / "interrupted")
    interrupt_training(workspace, "interrupted", RUN_OVERRIDES["interrupted"])
    for index, file in enumerate(list(workspace.rglob("events.out.tfevents.*"))):
        file.rename(file.with_name(".".join([*file.name.split(".")[:4], "host", str(index)])))
    images = [path.relative_to(workspace).as_posix() for path in paths]
    expected = json.dumps({"images": images, "runs": predictions})
    (workspace / "expected.json").write_text(expected + "\n", encoding="utf-8")
    shutil.move(workspace, sys.argv[1])


if __name__ == "__main__":
    main()
