"""The recipe for a user's own photos, and its parts."""

import numpy as np
import pytest
import timm
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from heads import KernelELMClassifier
from tests.helpers import (
    assert_reload_agrees,
    create_photos,
    get_error_line,
    load_data,
    read_results,
    run_cli,
)


@pytest.fixture(scope="module")
def folder_run(photos, tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "resnet18.pth"
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet18", zero_init_last=False).state_dict(), weights)
    data = ("data=folder", f"data.root={photos}", "data.image_size=32")
    return ("train", *data, f"model.weights={weights}", "trainer.accelerator=cpu")


def test_small_data_set_is_cross_validated(folder_run, photos, tmp_path):
    command = (*folder_run, f"run_dir={tmp_path}", "save_features=true", "resume=true")
    assert run_cli(*command) == 0
    results = read_results(tmp_path)
    assert (results["counts"]["val"], results["steps"]) == (0, 0)
    assert_reload_agrees(tmp_path, photos)
    saved = np.load(tmp_path / "features/train.npz")
    assert saved["embedding"].shape == (results["counts"]["train"], 768)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    folds = PredefinedSplit(load_data(photos, image_size=32, val_size=0).assign_folds(5))
    answers = cross_val_predict(peer, saved["embedding"], saved["labels"], cv=folds)
    expected = (answers == saved["labels"]).mean()
    assert results["classifiers"]["softmax"]["val_accuracy"] == pytest.approx(expected, abs=0.015)
    own = peer.fit(saved["embedding"], saved["labels"]).predict(saved["embedding"])
    assert (saved["logits"].argmax(1) == own).all() and (own == saved["labels"]).mean() > expected

    assert yaml.safe_load((tmp_path / "config.yaml").read_bytes())["model"]["freeze"] == "all"
    (tmp_path / "results.json").unlink()
    assert run_cli(*command) == 0
    for name, scores in read_results(tmp_path)["classifiers"].items():
        assert scores["val_accuracy"] == results["classifiers"][name]["val_accuracy"]


def test_two_images_per_class_train(folder_run, tmp_path):
    root = create_photos(tmp_path / "photos", 2)
    assert run_cli(*folder_run, f"data.root={root}", f"run_dir={tmp_path / 'run'}") == 0
    assert_reload_agrees(tmp_path / "run", root)


def test_head_failure_in_fold_keeps_other_classifiers(folder_run, tmp_path, monkeypatch):
    fit = KernelELMClassifier._fit
    monkeypatch.setattr(
        KernelELMClassifier,
        "_fit",
        lambda s, task: fit(s, task if len(task.labels) > 74 else None),
    )
    assert run_cli(*folder_run, f"run_dir={tmp_path}") == 1
    results = read_results(tmp_path)
    assert list(results["failed"]) == ["kernel_elm"] and results["selected"] == "softmax"


def test_invalid_variant_is_refused_before_training(folder_run, tmp_path, capsys):
    variant, run = "compare={long:['trainer.max_epochs=9']}", tmp_path / "run"
    assert "cross_validation needs" in get_error_line(
        capsys, *folder_run, variant, f"run_dir={run}"
    )
    assert not run.exists()
