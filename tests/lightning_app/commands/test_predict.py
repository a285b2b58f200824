import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import lightning_app
from datamodules.errors import DataError
from tests.helpers import CLASSES, get_error_line, read_rows, run_cli, save_image, start_process


def test_unreadable_file_gets_row_and_names_stay_text(
    trained, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos / CLASSES[0], "=in/deep")
    (tmp_path / "=in/broken.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "=in/._0.png").touch()
    assert "1 of 34 files" in get_error_line(
        capsys, "predict", trained, "=in", "--output", "out/a.csv"
    )
    broken, *rows = read_rows("out/a.csv")
    assert list(broken) == [
        "path",
        "label",
        "confidence",
        "error",
        "decision",
        "candidates",
        "reason",
    ]
    assert broken["error"] and not broken["label"]
    assert all(os.path.exists(row["path"]) and row["path"][0] == "." for row in rows)
    model, paths = lightning_app.load(trained), [row["path"] for row in rows]
    assert [row["label"].removeprefix("'") for row in rows] == model.predict(paths)
    assert "'=SUM(A1)" in {row["label"] for row in rows}
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx(model.predict_proba(paths).max(1), abs=1e-4)
    with pytest.raises(DataError, match=r"broken\.jpg"):
        model.predict(broken["path"])


def test_decisions_top_k_and_copies_match_predictor(trained, photos, tmp_path):
    source, table = shutil.copytree(photos, tmp_path / "in"), tmp_path / "a.csv"
    options = ("--classifier", "linear", "--target-accuracy", 0.9, "--top-k", 9, "--output", table)
    for _ in range(2):  # The second time finds its own copies in place.
        assert run_cli("predict", trained, source, *options, "--copy-to", tmp_path / "sorted") == 0
    rows, model = read_rows(table), lightning_app.load(trained)
    assert len(rows) == len(list(tmp_path.glob("sorted/**/*.png"))) == 99
    assert {row["decision"] for row in rows} == {"accept", "defer"} and "label_4" not in rows[0]
    threshold = model.policy("linear", 0.9).threshold
    probabilities = model.predict_proba([row["path"] for row in rows], "linear")
    for row, values in zip(rows, probabilities, strict=True):
        names = [row[f"label{place}"].removeprefix("'") for place in ("", "_2", "_3")]
        assert names == [model.classes[number] for number in np.argsort(-values)]
        assert float(row["confidence_3"]) == pytest.approx(values.min(), abs=1e-4)
        deferred, candidates = values.max() < threshold, json.loads(row["candidates"])
        assert (row["decision"] == "defer") == deferred == (len(candidates) > 1)
        assert candidates == names[: len(candidates)]
        assert Path(row["copy"]).parent == tmp_path / "sorted" / names[0] / (
            "deferred" * int(deferred)
        )
        assert Path(row["copy"]).read_bytes() == Path(row["path"]).read_bytes()


def test_model_directory_predicts_without_training_libraries(trained, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "shipped")
    image = save_image(tmp_path / "a.jpg", 0)
    process = start_process(
        "-X", "importtime", "-m", "lightning_app", "predict", tmp_path / "shipped", image
    )
    printed = process.communicate()[0]
    assert process.returncode == 0 and f"{image}," in printed
    assert not any(
        name in printed
        for name in ("pytorch_lightning", "sklearn", "hydra", "matplotlib", "scipy", "jinja2")
    )


def test_invalid_arguments_print_one_line(trained, tmp_path, capsys):
    image = save_image(tmp_path / "a.png", 0)
    (tmp_path / "empty").mkdir()
    for arguments, message in {
        (tmp_path, image): "holds no saved model",
        (trained, tmp_path / "absent"): "does not exist",
        (trained, tmp_path / "empty"): "contains no images",
        (trained, image, "--classifier", "sca-scn"): "Did you mean 'sca_scn'?",
        (trained, image, "--output", image): "name of a CSV file",
        (trained, image, "--top-k", 0): "at least 1",
        (trained, image, "--target-accuracy", "nan"): "between 0 and 1",
        (trained, image, "--copy-to", image): "is a file",
        (trained, image, "--device", "abacus"): "not available",
    }.items():
        assert message in get_error_line(capsys, "predict", *arguments)
