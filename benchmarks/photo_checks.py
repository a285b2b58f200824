"""Foreign images, wrong labels and verified targets, on the runs of `benchmarks.photo_recipe`.

OUT is that command's output, whose feature caches are reused. `logistic` scores a tuned logistic
regression on the recipe's own embedding. cleanlab runs in a separate environment:

    python -m venv /tmp/peers && /tmp/peers/bin/pip install cleanlab
    python -m benchmarks.photo_checks foreign OUT
    python -m benchmarks.photo_checks labels OUT --peers /tmp/peers/bin/python
    python -m benchmarks.photo_checks verified OUT
    python -m benchmarks.photo_checks logistic OUT --seed 1
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

import lightning_app
from benchmarks.common import load_saved_features, print_row
from benchmarks.inputs import generate_embeddings
from benchmarks.photo_peer import build_tuned_regression
from benchmarks.photo_sets import SET_NAMES
from heads import KernelELMClassifier
from lightning_app.inference.deferral import CalibrationRecords, Policy
from lightning_app.inference.predictor import Predictor

FLIPPED_FRACTION, DRAW_COUNT, TARGET = 0.05, 200, 0.95
CLEANLAB_SCRIPT = """
import json, sys, numpy as np
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale
features, labels = (np.load(sys.argv[1])[key] for key in ("features", "labels"))
folds = StratifiedKFold(5, shuffle=True, random_state=0)
tables = [
    cross_val_predict(LogisticRegression(C=C), scale(features), labels, cv=folds,
                      method="predict_proba") for C in (0.001, 0.01, 0.1)
]
best = min(tables, key=lambda table: log_loss(labels, table))
print(json.dumps(np.flatnonzero(find_label_issues(labels, best, n_jobs=1)).tolist()))
"""


def train_again(directory: Path, recipe: str, name: str, *overrides: str) -> Path:
    """Train `recipe` with the warm cache in `directory`, and save the features."""
    os.environ["HEADWAY_HOME"] = str(directory / f"{recipe}-home")
    shutil.rmtree(run := directory / f"{recipe}-{name}", ignore_errors=True)
    settings = [f"experiment={recipe}", f"data.root={directory / 'data'}", f"run_dir={run}"]
    lightning_app.train([*settings, "save_features=true", "trainer.accelerator=cpu", *overrides])
    return run


def find_accepted(predictor: Predictor, saved: dict[str, np.ndarray]) -> tuple[Tensor, Tensor]:
    """Return the masks of the images that are confident, and of those that are also not foreign."""
    features = {name: torch.from_numpy(saved[name]) for name in ("appearance", "logits", "layers")}
    probabilities = predictor.pipeline.classify_features(features, predictor.selected)
    is_confident = torch.from_numpy(predictor.policy().accepts(probabilities.amax(dim=1).numpy()))
    is_foreign = predictor.pipeline.find_foreign_images(features)
    assert is_foreign is not None
    return is_confident, is_confident & ~is_foreign


def check_foreign_images(directories: dict[str, Path], recipe: str) -> None:
    """The backbone is frozen, so one set's features are also what another set's model computes."""
    runs = {name: train_again(path, recipe, "features") for name, path in directories.items()}
    tests = {name: load_saved_features(run, "test") for name, run in runs.items()}
    for name, run in runs.items():
        predictor = lightning_app.load(run, "cpu")
        masks = {key: find_accepted(predictor, saved) for key, saved in tests.items()}
        own = [float(mask.float().mean()) for mask in masks.pop(name)]
        others = [
            float(torch.cat(part).float().mean()) for part in zip(*masks.values(), strict=True)
        ]
        classes = json.dumps(predictor.classes[1:])
        reduced = train_again(directories[name], recipe, "reduced", f"data.classes={classes}")
        _, accepted = find_accepted(lightning_app.load(reduced, "cpu"), tests[name])
        print_row(
            f"foreign, {name}",
            others_accepted=others[1],
            by_confidence_alone=others[0],
            coverage_cost=own[0] - own[1],
            unseen_class_accepted=float(accepted[tests[name]["labels"] == 0].float().mean()),
        )


def score_flags(flagged: set[str], flipped: set[str], prefix: str = "") -> dict[str, float]:
    hit_count = len(flagged & flipped)
    return {
        f"{prefix}recall": hit_count / len(flipped),
        f"{prefix}precision": hit_count / max(1, len(flagged)),
        f"{prefix}f1": 2 * hit_count / (len(flagged) + len(flipped)),
    }


def check_wrong_labels(directory: Path, recipe: str, peers: str | None) -> dict[str, float]:
    """Move `FLIPPED_FRACTION` of all images to a random other class."""
    rng, root = random.Random(0), directory / "flipped"
    paths = sorted((directory / "data").glob("*/*/*"))
    classes, flipped = sorted({path.parent.name for path in paths}), set()
    selected = set(rng.sample(paths, round(FLIPPED_FRACTION * len(paths))))
    shutil.rmtree(root, ignore_errors=True)
    for index, path in enumerate(paths):
        label = path.parent.name
        if path in selected:
            label = rng.choice([name for name in classes if name != label])
        name = f"{path.parts[-3]}/{label}/{rng.getrandbits(32):08x}-{index}{path.suffix}"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(path.resolve())
        flipped |= {name} if path in selected else set()
    run = train_again(directory, recipe, "flipped", f"data.root={root}")
    with (run / "label_issues.csv").open(encoding="utf-8", newline="") as file:
        scores = score_flags({row["path"] for row in csv.DictReader(file)}, flipped)
    if peers:
        splits = [load_saved_features(run, split) for split in ("train", "test")]
        features, labels, names = (
            np.concatenate([split[key] for split in splits])
            for key in ("embedding", "labels", "names")
        )
        np.savez(run / "peer.npz", features=features, labels=labels)
        command = [peers, "-W", "ignore", "-c", CLEANLAB_SCRIPT, str(run / "peer.npz")]
        rows = json.loads(subprocess.check_output(command).splitlines()[-1])
        scores |= score_flags(set(names[rows].tolist()), flipped, "cleanlab_")
    print_row(f"labels, {directory.name}", **scores)
    return scores


def simulate_run(features: Tensor, labels: Tensor, count: int, seed: int) -> bool | None:
    """Train on `count` random rows. Return None, or whether a verified rule meets its target."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    train, fresh = order[:count], order[count:]
    shape = (
        (features.shape[1], features.shape[2], features.shape[3]) if features.ndim == 4 else None
    )
    head = KernelELMClassifier(C="auto", layer_shape=shape)
    head.fit(features[train].flatten(1), labels[train])
    assert head.held_out_scores_ is not None
    probabilities = (head.held_out_scores_ / head.module_.temperature).softmax(dim=1).numpy()
    indices = np.searchsorted(head.classes_, labels[train].numpy())
    policy = Policy.fit(CalibrationRecords.from_probabilities(probabilities, indices), TARGET)
    if not policy.verified:
        return None
    probabilities = head.predict_proba(features[fresh].flatten(1)).astype(np.float32)
    correct = head.classes_[probabilities.argmax(axis=1)] == labels[fresh].numpy()
    return bool(correct[policy.accepts(probabilities.max(axis=1))].mean() >= TARGET)


def check_verified_targets(directories: dict[str, Path], recipe: str) -> None:
    """Draw from the distinct images of each set in turn, or from generated embeddings.

    The sets are too small to leave fresh images after a draw of 1,000.
    """
    real = []
    for directory in directories.values():
        if not (run := directory / f"{recipe}-features").exists():
            train_again(directory, recipe, "features")
        groups = json.loads((run / "results.json").read_bytes())["near_duplicates"]
        copies = {path for group in groups for path in group["paths"][1:]}
        splits = [load_saved_features(run, split) for split in ("train", "test")]
        is_distinct = [name not in copies for split in splits for name in split["names"]]
        layers, labels = (
            torch.from_numpy(np.concatenate([split[key] for split in splits])[is_distinct])
            for key in ("layers", "labels")
        )
        real += [(layers, labels)] if len(labels) > 500 else []
    generated = [
        (torch.from_numpy(features), torch.from_numpy(labels))
        for features, labels in (
            generate_embeddings(6000, 256, count, 0) for count in (2, 5, 10, 20)
        )
    ]
    for source, pools, count in (
        ("real", real, 60),
        ("real", real, 150),
        ("generated", generated, 1000),
    ):
        outcomes = [simulate_run(*pools[i % len(pools)], count, i) for i in range(DRAW_COUNT)]
        verified = [outcome for outcome in outcomes if outcome is not None]
        print_row(f"verified, {source}", images=count, verified=len(verified), met=sum(verified))


def score_logistic_regression(directory: Path, recipe: str) -> float:
    """Return the test error."""
    run = train_again(directory, recipe, "embedding", "heads=[]", "cross_validation=null")
    train, test = (load_saved_features(run, split) for split in ("train", "test"))
    regression = build_tuned_regression().fit(train["embedding"], train["labels"])
    error = 1 - float(regression.score(test["embedding"], test["labels"]))
    print_row(f"logistic, {directory.name}", error=error)
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["foreign", "labels", "verified", "logistic"])
    parser.add_argument("output", type=Path)
    parser.add_argument("--recipe", default="photos")
    parser.add_argument("--seed", type=int, default=0, help="the draw to use")
    parser.add_argument("--peers", help="an interpreter that has cleanlab")
    arguments = parser.parse_args()
    output_directory = arguments.output.absolute()
    directories = {name: output_directory / f"{name}-{arguments.seed}" for name in SET_NAMES}
    if arguments.part == "foreign":
        check_foreign_images(directories, arguments.recipe)
    elif arguments.part == "verified":
        check_verified_targets(directories, arguments.recipe)
    elif arguments.part == "logistic":
        errors = [
            score_logistic_regression(path, arguments.recipe) for path in directories.values()
        ]
        print_row("logistic, all sets", error=fmean(errors))
    else:
        rows = [
            check_wrong_labels(directory, arguments.recipe, arguments.peers)
            for directory in directories.values()
        ]
        print_row("labels, all sets", **{key: fmean(row[key] for row in rows) for key in rows[0]})


if __name__ == "__main__":
    main()
