"""Runs that a released version saved: `scripts/save_format_fixtures.py` wrote the fixtures."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image

import lightning_app
from lightning_app.config.compose import read_config
from tests.helpers import PROJECT, drop_timings, read_results, read_rows, run_cli

FIXTURES = PROJECT / "tests/fixtures/v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
IMAGE_PATHS = [FIXTURES / name for name in EXPECTED["images"]]
FINISHED_RUNS = [name for name in EXPECTED["runs"] if name != "interrupted"]
DATA_ROOT = f"data.root={FIXTURES / 'photos'}"


def copy_run(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / "run")


def assert_predictions_match(run_directory, name, tolerance=1e-4):
    predictor, expected = lightning_app.load(run_directory, "cpu"), EXPECTED["runs"][name]
    assert predictor.classifiers == list(expected)
    for classifier, recorded in expected.items():
        probabilities = predictor.predict_proba(IMAGE_PATHS, classifier)
        np.testing.assert_allclose(probabilities, recorded["probabilities"], atol=tolerance)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_stored_model_predicts_recorded_answers(name):
    assert_predictions_match(FIXTURES / name, name)
    predictor = lightning_app.load(FIXTURES / name, "cpu")
    for classifier, recorded in EXPECTED["runs"][name].items():
        answers, threshold = predictor.decide(IMAGE_PATHS, classifier), predictor.policy(classifier)
        for answer, decision in zip(answers, recorded["decisions"], strict=True):
            # The threshold is the confidence of a validation image, which rounding can move.
            at_threshold = answer.confidence == pytest.approx(threshold.threshold or 2, abs=1e-4)
            assert answer.decision == decision or at_threshold


def test_interrupted_run_resumes_to_uninterrupted_result(tmp_path):
    run_directory = copy_run("interrupted", tmp_path)
    assert run_cli("train", f"run_dir={run_directory}", "resume=true", DATA_ROOT) == 0
    assert read_results(run_directory)["steps"] == 8 * 7
    assert_predictions_match(run_directory, "interrupted", tolerance=0.02)


@pytest.mark.parametrize("name", ["all_heads", "frozen_backbone", "repeats"])
def test_finished_run_resumes_with_stored_results(name, tmp_path):
    run_directory = copy_run(name, tmp_path)
    assert run_cli("train", f"run_dir={run_directory}", "resume=true", DATA_ROOT) == 0
    for file in (FIXTURES / name).rglob("results.json"):
        resumed = run_directory / file.parent.relative_to(FIXTURES / name)
        assert read_results(resumed) == read_results(file.parent)


@pytest.mark.parametrize("name", ["all_heads", "frozen_backbone"])
def test_run_without_results_resumes_to_stored_scores(name, tmp_path):
    run_directory = copy_run(name, tmp_path)
    (run_directory / "results.json").unlink()
    assert run_cli("train", f"run_dir={run_directory}", "resume=true", DATA_ROOT) == 0
    assert read_rows(run_directory / "samples.csv") == read_rows(FIXTURES / name / "samples.csv")
    assert_predictions_match(run_directory, name, tolerance=1e-3)


def test_stored_config_keeps_its_heads_without_prototypes(tmp_path):
    stored = yaml.safe_load((FIXTURES / "all_heads/config.yaml").read_bytes())
    stored["head"]["pso_mlp"] = {"_target_": "sklearn.svm.SVC", "inputs": ["embedding"]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    heads = read_config(tmp_path / "config.yaml")["head"]
    assert heads["sca_scn"]["prototypes"] is heads["bbo_mlp"]["prototypes"] is False
    assert "prototypes" not in heads["pso_mlp"]


@pytest.mark.parametrize("name", ["all_heads", "fc_cnn", "frozen_backbone"])
def test_stored_run_serves_from_run(name, tmp_path):
    overrides = (f"from_run={FIXTURES / name}", "heads=[rvfl]", DATA_ROOT, f"run_dir={tmp_path}")
    assert run_cli("train", *overrides) == 0
    actual, stored = (drop_timings(read_results(run)) for run in (tmp_path, FIXTURES / name))
    assert list(actual) == ["softmax", "rvfl"]
    for key in ("val_accuracy", "test_accuracy", "test_log_loss"):
        assert actual["softmax"][key] == pytest.approx(stored["softmax"][key], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "classifier"),
    [
        *(("all_heads", name) for name in ("sca_scn", "rvfl", "pso_elm_lrf", "shadowed_svm")),
        ("frozen_backbone", "kernel_elm"),
    ],
)
def test_stored_model_exports_recorded_probabilities(name, classifier, tmp_path):
    output = tmp_path / "model.onnx"
    assert run_cli("export", FIXTURES / name, "--output", output, "--classifier", classifier) == 0
    images = np.stack([Image.open(path) for path in IMAGE_PATHS])
    [probabilities] = onnxruntime.InferenceSession(output).run(None, {"images": images})
    expected = EXPECTED["runs"][name][classifier]["probabilities"]
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)


def test_stored_run_resumes_by_its_original_command(tmp_path):
    run_directory = copy_run("frozen_backbone", tmp_path)
    (run_directory / "results.json").unlink()
    assert (
        run_cli("train", "data=folder", DATA_ROOT, f"run_dir={run_directory}", "resume=true") == 0
    )
    expected = read_rows(FIXTURES / "frozen_backbone/samples.csv")
    assert read_rows(run_directory / "samples.csv") == expected
