"""A plain timm loop over DINOv2 at 224 px with a tuned logistic regression, beside `predict`.

OUT is the output of `benchmarks.photo_recipe` with seed 0. Both sides are timed on the test images
in this process, from the files to the labels, with their models already loaded.

    python -m benchmarks.photo_peer OUT
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import timm
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lightning_app
from benchmarks.common import measure_seconds, print_row
from benchmarks.embedding_sets import embed_images
from benchmarks.photo_sets import SET_NAMES

MODEL_NAME, IMAGE_SIZE = "vit_small_patch14_dinov2.lvd142m", 224


def build_tuned_regression() -> GridSearchCV:
    """Return a logistic regression that selects its penalty by cross-validation."""
    regression = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    return GridSearchCV(regression, {"logisticregression__alpha": np.logspace(3, -1, 5)}, cv=3)


def compare_set(model: Any, directory: Path) -> dict[str, float]:
    train, test = (sorted((directory / "data" / split).glob("*/*")) for split in ("train", "test"))
    search, embed = build_tuned_regression(), partial(embed_images, model, size=IMAGE_SIZE)
    search.fit(embed(train), [path.parent.name for path in train])
    labels = np.array([path.parent.name for path in test])
    peer_seconds, peer_labels = measure_seconds(lambda: search.predict(embed(test)))
    predictor = lightning_app.load(directory / "photos", "cpu")
    seconds, own_labels = measure_seconds(partial(predictor.predict, test))
    row = {
        "error": float((labels != own_labels).mean()),
        "peer_error": float((labels != peer_labels).mean()),
        "seconds": seconds,
        "peer_seconds": peer_seconds,
    }
    print_row(directory.name, **row)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    model = timm.create_model(MODEL_NAME, pretrained=True, img_size=IMAGE_SIZE).eval()
    rows = [compare_set(model, output / f"{name}-0") for name in SET_NAMES]
    means = {key: fmean(row[key] for row in rows) for key in rows[0]}
    print_row("all sets", **means, ratio=means["peer_seconds"] / means["seconds"])


if __name__ == "__main__":
    main()
