"""Whole commands on data with edited copies."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from scipy.stats import binomtest
from torch.utils.data import TensorDataset

import lightning_app
from datamodules.splitting import stable
from tests.helpers import load_data, read_results, read_rows, run_cli
from tests.pictures import EDITS, create_picture, save_picture

PIXEL_HEAD = ("data=folder", "model=none", "data.image_size=8", "heads=[kernel_elm]")
PIXEL_HEAD += ("head.kernel_elm.inputs=[pixels]",)
COPY_EDITS = ("recompressed", "cropped", "brightened")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Three edits of each of 120 pictures, whose labels are unrelated to their pixels."""
    root = tmp_path_factory.mktemp("copies")
    for seed in range(120):
        for edit in COPY_EDITS:
            save_picture(EDITS[edit](create_picture(seed)), root / f"{seed % 2}/{edit}-{seed}.png")
    return root


def get_source(path):
    return path.partition("-")[2]


def train_on(root, run, *overrides):
    assert run_cli("train", *PIXEL_HEAD, f"data.root={root}", f"run_dir={run}", *overrides) == 0
    return read_results(run)


def read_splits(run):
    return {row["path"]: row["split"] for row in read_rows(run / "samples.csv")}


def test_copies_share_a_split_and_count_once(copies, tmp_path):
    results = train_on(copies, tmp_path, "data.test_size=0.3")
    assert len({(get_source(path), split) for path, split in read_splits(tmp_path).items()}) == 120
    assert [len(group["paths"]) for group in results["near_duplicates"]] == [3] * 120
    assert results["counts"] == {key: 3 * n for key, n in results["distinct_counts"].items()}
    scores, count = results["classifiers"]["kernel_elm"], results["distinct_counts"]["test"]
    low, high = scores["test_interval"]
    assert low < 0.5 < high
    expected = binomtest(round(scores["test_accuracy"] * count), count).proportion_ci(
        method="wilson"
    )
    assert high - low == pytest.approx(expected.high - expected.low, abs=0.005)
    assert scores["deferral"]["held_out"] == results["distinct_counts"]["val"]
    assert not scores["deferral"]["verified"]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.partition('class="groups"')[2].count("<img") == 3 * 36


def test_copies_share_a_fold_and_splits_ignore_the_image_size(copies):
    data = load_data(copies)
    names = [data.samples.entries[index].name for index in data.splits["train"]]
    assert (
        len(set(zip(map(get_source, names), data.assign_folds(5), strict=True))) == len(names) / 3
    )
    other = load_data(copies, image_size=24, channels=1)
    assert all(np.array_equal(other.splits[name], rows) for name, rows in data.splits.items())


def test_recipe_counts_distinct_images(copies, tmp_path):
    config = tmp_path / "settings.yaml"
    adapt = {"few_images_below": 120, "few_images": {"target_accuracy": 0.7}}
    config.write_text(yaml.safe_dump({"adapt": adapt}))
    results = train_on(copies, tmp_path / "run", "--config", config)
    assert results["counts"]["train"] > 120
    assert results["classifiers"]["kernel_elm"]["deferral"]["target_accuracy"] == 0.7


def test_copies_across_given_splits_are_scored_apart(tmp_path, capsys):
    for split, seeds, edit in (
        ("train", range(40), "recompressed"),
        ("val", range(20), "brightened"),
        ("test", range(30, 60), "brightened"),
    ):
        for seed in seeds:
            path = tmp_path / f"photos/{split}/{seed % 2}/{edit}-{seed}.png"
            save_picture(EDITS[edit](create_picture(seed)), path)
    results = train_on(tmp_path / "photos", tmp_path / "run")
    assert results["seen_counts"] == {"train": 0, "val": 20, "test": 10}
    fresh = [
        row["label"] == row["kernel_elm"]
        for row in read_rows(tmp_path / "run/samples.csv")
        if int(get_source(row["path"]).removesuffix(".png")) >= 40
    ]
    scores = results["classifiers"]["kernel_elm"]
    assert scores["unseen_accuracy"] == np.mean(fresh) < scores["test_accuracy"]
    assert scores["val_accuracy"] is None and not scores["deferral"]["verified"]
    assert f"Without them, kernel_elm scores {100 * np.mean(fresh):.2f}" in capsys.readouterr().out
    assert "without seen pictures" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_evaluate_recognizes_edited_training_images_while_they_exist(copies, tmp_path):
    shutil.copytree(copies, root := tmp_path / "photos")
    train_on(root, run := tmp_path / "run")
    seeds, splits = range(100, 140), read_splits(run)
    for seed in seeds:
        save_picture(
            EDITS["mirrored"](create_picture(seed)), tmp_path / f"new/{seed % 2}/{seed}.png"
        )
    source_splits = [splits.get(f"{seed % 2}/cropped-{seed}.png") for seed in seeds]

    def evaluate_seen(name):
        assert run_cli("evaluate", run, tmp_path / "new", "--output", tmp_path / name) == 0
        evaluated = read_results(tmp_path / name)["evaluated"]
        return evaluated["seen"], evaluated["seen_by_content"]

    expected = {split: source_splits.count(split) for split in ("train", "val")}
    assert evaluate_seen("first") == (expected, True)
    shutil.copytree(tmp_path / "new/0", root / "spare")
    for seed in range(120, 140, 2):  # Other pictures take the names of training files.
        shutil.copy(root / f"spare/{seed}.png", root / f"0/cropped-{seed - 120}.png")
    assert evaluate_seen("replaced") == (expected, False)
    shutil.rmtree(root)
    assert evaluate_seen("second") == ({"train": 0, "val": 0}, False)


def test_stored_splits_outlive_a_change_of_the_method(photos, train, monkeypatch):
    run = train("trainer.max_epochs=1")
    hash_texts = stable._hash_texts
    monkeypatch.setattr(stable, "_hash_texts", lambda texts: 1 - hash_texts(texts))
    assert run_cli("train", f"from_run={run}", f"run_dir={run.with_name('heads')}") == 0
    assert read_splits(run.with_name("heads")) == read_splits(run)
    record = json.loads((run / "splits.json").read_bytes())
    assert record["splits"]["test"] != load_data(photos).splits["test"].tolist()


def test_data_set_in_memory_has_the_same_splits_at_every_image_size(tmp_path):
    images = torch.from_numpy(
        np.stack([np.asarray(create_picture(seed, 48)) for seed in range(40)])
    )
    data = TensorDataset(images, torch.arange(40) % 2)
    overrides = [*PIXEL_HEAD[1:], "compare={large:['data.image_size=16']}", f"run_dir={tmp_path}"]
    lightning_app.train(overrides, data)
    assert read_splits(tmp_path) == read_splits(tmp_path / "compare/large")


def test_patients_in_two_given_splits_are_reported(tmp_path):
    for offset, split in enumerate(("train", "test")):
        rows = [f"{index}.png,{index % 2},p{index // 2}" for index in range(12)]
        for index in range(12):
            save_picture(create_picture([offset, index]), tmp_path / f"data/{split}/{index}.png")
        table = "\n".join(["file_name,label,patient_id", *rows])
        (tmp_path / f"data/{split}/metadata.csv").write_text(table)
    notes = train_on(tmp_path / "data", tmp_path / "run")["notes"]
    assert notes[-1].startswith("The given splits share 6 of the groups")
