"""`headway evaluate`."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import log_loss

import lightning_app
from lightning_app.commands.evaluate import read_labeled_images
from lightning_app.inference import predictor
from tests.helpers import (
    CLASSES,
    copy_run_without_calibration,
    create_photos,
    get_error_line,
    read_results,
    read_rows,
    run_cli,
    save_image,
    start_process,
)


def test_evaluation_of_test_split_matches_run(trained, photos, tmp_path, monkeypatch):
    for row in read_rows(trained / "samples.csv"):
        if row["split"] == "test":
            (copy := tmp_path / "new/test" / row["path"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(photos / row["path"], copy)
    monkeypatch.setattr(predictor, "BATCH_PIXELS", 4 * 16 * 16)
    assert run_cli("evaluate", trained, tmp_path / "new", "--output", tmp_path / "out") == 0
    actual, stored = read_results(tmp_path / "out"), read_results(trained)
    assert actual["evaluated"]["seen"] == {"train": 0, "val": 0}
    for name, scores in stored["classifiers"].items():
        for key in [key for key in scores if key.startswith("test_")]:
            expected = (
                scores[key] if key == "test_regions" else pytest.approx(scores[key], abs=1e-3)
            )
            assert actual["classifiers"][name][key] == expected


def test_missing_unknown_unreadable_and_seen_images_are_reported(trained, photos, tmp_path, capsys):
    root = create_photos(tmp_path / "new", 9, CLASSES[1:], first_seed=7)
    shutil.copytree(photos / CLASSES[2], root / CLASSES[2] / "again")
    (root / CLASSES[1] / "3b.jpg").touch()
    save_image(root / "wolf/a.png", 0)
    options = ("--output", tmp_path / "out", "--classifier", "linear", "--target-accuracy", 0.7)
    assert "'wolf'" in get_error_line(capsys, "evaluate", trained, root, *options)
    assert run_cli("evaluate", trained, root, *options, "--skip-unknown") == 0
    assert "trained on 23 and validated on 5" in capsys.readouterr().out
    results, rows = read_results(tmp_path / "out"), read_rows(tmp_path / "out/samples.csv")
    assert [item["path"] for item in results["skipped"]] == ["wolf/a.png", f"{CLASSES[1]}/3b.jpg"]
    assert results["untested_classes"] == [CLASSES[0]] and len(rows) == 51

    model, paths = lightning_app.load(trained), [root / row["path"] for row in rows]
    labels = [path.relative_to(root).parts[0] for path in paths]
    answers, scores = model.decide(paths, "linear", 0.7), results["classifiers"]["linear"]
    right = np.array([item.label == label for item, label in zip(answers, labels, strict=True)])
    accepted = np.array([item.decision == "accept" for item in answers])
    deferred = [(a, label) for a, label in zip(answers, labels, strict=True) if a.candidates[1:]]
    assert 0 < accepted.mean() < 1
    expected = {
        "test_accuracy": right.mean(),
        "test_coverage": accepted.mean(),
        "test_accepted_accuracy": right[accepted].mean(),
        "test_candidates": np.mean([len(item.candidates) for item, _ in deferred]),
        "test_candidate_accuracy": np.mean([label in item.candidates for item, label in deferred]),
        "test_log_loss": log_loss(labels, model.predict_proba(paths, "linear"), labels=CLASSES),
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert f"{right.mean():.1%} right on 51 images" in page and "trained on 23" in page


@pytest.mark.parametrize(
    "labels",
    [
        {"car/2020/a.png": "car", "car/train/a.png": "car", "train/a.png": "train"},
        {"car/2020/a.png": "car"},
        {"train/car/a.png": "car", "train/train/a.png": "train", "train/bus/a.png": "bus"},
        {"x/test/car/a.png": "car", "x/val/car/a.png": "car"},
        {"T/top/a.png": "T/top", "T_top/2020/a.png": "T/top"},
    ],
)
def test_class_directories_are_matched_by_name(labels, tmp_path):
    for name in labels:
        save_image(tmp_path / name, 0)
    entries = read_labeled_images(tmp_path, ["car", "train", "T/top"], skip_unknown=True).entries
    expected = {name: label for name, label in labels.items() if label != "bus"}
    assert {entry.name: entry.label for entry in entries} == expected


def test_evaluation_of_table_leaves_run_unchanged(trained, tmp_path, capsys):
    run = copy_run_without_calibration(trained, tmp_path / "old")
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    image = save_image(tmp_path / "a.png", 0)
    (table := tmp_path / "labels.csv").write_text(f"path,label\na.png,{CLASSES[1]}\n")
    for _ in range(2):
        assert run_cli("evaluate", run, table) == 0
    assert "keeps no record of its training images" in capsys.readouterr().out
    assert sorted(item.name for item in run.glob("evaluations/*")) == ["labels", "labels_2"]
    assert run_cli("evaluate", run, table, "--output", run / "evaluations/labels") == 0
    assert run_cli("predict", run, image) == 0
    assert "not verified" in capsys.readouterr().err
    for taken in (run, run / "model"):
        assert "holds a run" in get_error_line(capsys, "evaluate", run, table, "--output", taken)
    assert all(file.read_bytes() == content for file, content in before.items())


def test_invalid_arguments_print_one_line_and_create_nothing(trained, photos, tmp_path, capsys):
    image = save_image(tmp_path / "other/wolf/a.png", 0)
    (broken := tmp_path / "broken" / CLASSES[0]).mkdir(parents=True)
    (broken / "a.png").touch()
    for arguments, message in {
        (tmp_path / "absent",): "does not exist",
        (image.parent,): "not sorted into a directory per class",
        (tmp_path / "other",): "None of the classes",
        (broken.parent,): "the file is empty",
        (photos, "--target-accuracy", 95): "between 0 and 1",
        (photos, "--classifier", "lin"): "Did you mean 'linear'?",
        (photos, "--output", image): "is a file",
    }.items():
        output = ("--output", tmp_path / "out/deep")
        assert message in get_error_line(capsys, "evaluate", trained, *output, *arguments)
    assert not (tmp_path / "out").exists()


def test_evaluate_imports_only_classification_metrics(trained, photos, tmp_path):
    command = ("-m", "lightning_app", "evaluate", trained, photos, "--output", tmp_path)
    process = start_process("-X", "importtime", *command)
    output = process.communicate()[0]
    assert process.returncode == 0 and "torchmetrics.functional.classification" in output
    assert not any(name in output for name in ("torchvision", "pytorch_lightning", "scipy.signal"))
