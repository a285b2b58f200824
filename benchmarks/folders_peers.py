"""The peers of `benchmarks.folders`, each a complete command that prints its result last.

They read a Headway run's `samples.csv`, and train on its training and validation images.
"""

import csv
import sys
from pathlib import Path
from typing import Any

WEIGHTS, IMAGE_SIZE, BATCH_SIZE = "resnet18.tv_in1k", 224, 32


def _read_samples(samples_path: str, root: str) -> list[tuple[Path, str, bool]]:
    with open(samples_path, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [(Path(root, row["path"]), row["label"], row["split"] == "test") for row in rows]


def train_fastai(samples_path: str, root: str, seed: str, learner_path: str) -> float:
    import pandas as pd
    from fastai.vision import all as fastai

    fastai.set_seed(int(seed))
    frame = pd.DataFrame(
        _read_samples(samples_path, root), columns=["path", "label", "test"]
    ).astype({"path": str})
    loaders = fastai.ImageDataLoaders.from_df(
        frame,
        path="/",
        valid_col="test",
        item_tfms=fastai.Resize(IMAGE_SIZE),
        batch_tfms=fastai.aug_transforms(),
        bs=BATCH_SIZE,
    )
    learner = fastai.vision_learner(loaders, WEIGHTS, metrics=fastai.accuracy)
    with learner.no_bar():
        learner.fine_tune(3)
    accuracy = float(learner.recorder.values[-1][-1])
    learner.export(learner_path)
    return accuracy


def predict_fastai(learner_path: str, root: str) -> float:
    from fastai.vision import all as fastai

    learner = fastai.load_learner(learner_path, cpu=False)
    with learner.no_bar():
        predictions, _ = learner.get_preds(dl=learner.dls.test_dl(fastai.get_image_files(root)))
    return len(predictions)


def train_on_frozen_features(samples_path: str, root: str) -> float:
    """Return the test accuracy of logistic regression on timm's preprocessing and embedding."""
    import numpy as np
    import timm
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression

    paths, labels, is_test = map(np.array, zip(*_read_samples(samples_path, root), strict=True))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model: Any = timm.create_model(WEIGHTS, pretrained=True, num_classes=0).eval().to(device)
    data: Any = timm.data
    transform = data.create_transform(**data.resolve_model_data_config(model))
    embeddings = []
    with torch.inference_mode():
        for start in range(0, len(paths), BATCH_SIZE):
            batch = [
                transform(Image.open(path).convert("RGB"))
                for path in paths[start : start + BATCH_SIZE]
            ]
            embeddings.append(model(torch.stack(batch).to(device)).cpu())
    features = torch.cat(embeddings).numpy()
    classifier = LogisticRegression(max_iter=1000).fit(features[~is_test], labels[~is_test])
    return float(classifier.score(features[is_test], labels[is_test]))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
