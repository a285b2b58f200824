"""Whole runs, through the command line."""

import json
import shutil
from statistics import stdev

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lightning_app
from heads import RVFLClassifier
from lightning_app.config.compose import compose_settings
from lightning_app.config.groups import list_choices
from models import MCCNN
from tests.helpers import (
    CLASSES,
    assert_reload_agrees,
    create_photos,
    drop_timings,
    get_error_line,
    read_results,
    read_rows,
    run_cli,
    save_image,
)


def test_results_match_saved_model(trained, photos):
    results, rows = read_results(trained), read_rows(trained / "samples.csv")
    assert results["counts"] == {"train": 69, "val": 15, "test": 15} and len(rows) == 99
    assert (results["network"], results["steps"], results["classes"]) == (
        "mccnn",
        18,
        list(CLASSES),
    )
    scores = results["classifiers"]
    assert len(scores) == 8 and scores["linear"]["test_accuracy"] > 0.6
    assert scores[results["selected"]]["val_accuracy"] == max(
        s["val_accuracy"] for s in scores.values()
    )
    for name, figures in scores.items():
        right = [row[name] == row["label"] for row in rows if row["split"] == "test"]
        assert figures["test_accuracy"] == pytest.approx(np.mean(right))
    assert sum(record["count"] for record in scores["shadowed_svm"]["test_regions"].values()) == 15
    assert_reload_agrees(trained, photos)


def test_tensorboard_events_and_features_are_written(trained):
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    expected = {"train/loss", "train/accuracy", "train/learning_rate", "val/loss", "val/accuracy"}
    expected |= {"train/batch_accuracy", "sca_scn/training_rmse"}
    expected |= {"bbo_mlp/search_cost", "pso_elm_lrf/search_cost"}
    assert expected <= set(events.Tags()["scalars"])
    assert "test_confusion/sca_scn" in events.Tags()["images"]
    assert b"head.sca_scn.max_nodes" in b"".join(events.PluginTagToContent("hparams").values())
    with np.load(trained / "features/test.npz") as saved:
        assert saved["embedding"].shape == (15, 256)
        assert [name.split("/")[0] for name in saved["names"]] == list(
            saved["classes"][saved["labels"]]
        )


def test_saved_config_reproduces_run(trained, tmp_path):
    assert run_cli("train", "--config", trained / "config.yaml", f"run_dir={tmp_path}") == 0
    assert drop_timings(read_results(tmp_path)) == drop_timings(read_results(trained))
    for file in trained.glob("model/**/*.safetensors"):
        assert file.read_bytes() == (tmp_path / file.relative_to(trained)).read_bytes()


def test_model_is_independent_of_test_images(train, tmp_path):
    root, models = tmp_path / "data", []
    create_photos(root / "train", 12)
    for seed in (1, 2):
        create_photos(root / "test", 3, first_seed=seed)
        run = train(f"data.root={root}", "heads=[sca_scn,shadowed_svm]", name=str(seed))
        files = sorted(run.glob("model/**/*.safetensors"))
        models.append([read_results(run)["selected"], *(file.read_bytes() for file in files)])
    assert models[0] == models[1]


def test_from_run_keeps_network_and_split(trained, tmp_path, capsys):
    new = ("train", f"from_run={trained}", "heads=[rvfl]", f"run_dir={tmp_path / 'new'}")
    assert "Cannot change data.test_size" in get_error_line(capsys, *new, "data.test_size=0.5")
    assert "Cannot change model.branches" in get_error_line(
        capsys, *new, "compare={a:['model.branches=6']}"
    )
    create_photos(tmp_path / "other", 33, first_seed=1)  # The same names, but other pictures.
    assert "have changed" in get_error_line(capsys, *new, f"data.root={tmp_path / 'other'}")
    assert run_cli(*new, "seed=5") == 0
    actual, source = (drop_timings(read_results(run)) for run in (tmp_path / "new", trained))
    assert list(actual) == ["softmax", "rvfl"] and actual["softmax"] == source["softmax"]
    assert not (tmp_path / "new/checkpoints").exists()


def test_repeats_and_variants_are_summarized(train):
    run = train("model=none", "repeats=3", "seed=4", "compare={grey:['data.channels=1']}")
    summary = json.loads((run / "summary.json").read_text())
    runs = [read_results(run / f"seed-{seed}") for seed in (4, 5, 6)]
    values = [record["classifiers"]["linear"]["test_accuracy"] for record in runs]
    figure = summary["classifiers"]["linear"]["test_accuracy"]
    assert [figure["mean"], figure["std"]] == pytest.approx([np.mean(values), stdev(values)])
    assert summary["classifiers"]["grey/linear"]["test_accuracy"]["mean"] < figure["mean"]
    assert runs[0]["network"] is None
    assert read_rows(run / "seed-4/samples.csv") != read_rows(run / "seed-5/samples.csv")


def test_head_failure_keeps_other_classifiers(train, photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            RVFLClassifier, "_fit", lambda self, task: torch.empty(2**60, dtype=torch.uint8)
        )
        run = train("heads=[scn,rvfl,linear]", status=1)
    assert "lower the sizes under head.rvfl" in read_results(run)["failed"]["rvfl"]
    assert lightning_app.load(run).classifiers == ["softmax", "scn", "linear"]
    assert run_cli("train", f"run_dir={run}", "resume=true") == 0
    assert not read_results(run)["failed"]
    assert_reload_agrees(run, photos)


def test_training_errors_name_setting(train, monkeypatch, capsys):
    train("trainer.val_check_interval=100", name="seldom", status=1)
    assert "trainer.val_check_interval=100 exceeds the 9 batches" in capsys.readouterr().err
    train("optimizer.name=sgd", "optimizer.lr=1e30", status=1)
    assert "Lower optimizer.lr" in capsys.readouterr().err
    train("model=googlenet", "model.pretrained=false", "data.image_size=8", name="tiny", status=1)
    assert "cannot run on images of 8 px" in capsys.readouterr().err
    monkeypatch.setattr(MCCNN, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    train(name="large", status=1)
    assert "lower data.batch_size" in capsys.readouterr().err


def test_names_stay_text_and_bad_files_are_reported(train, photos, tmp_path, capsys):
    root = shutil.copytree(photos, tmp_path / "data")
    (root / CLASSES[1] / "\x1b[2J.jpg").touch()
    save_image(root / "$x^$" / "only.png", 1)
    run = train(f"data.root={root}", "model=none")
    printed = capsys.readouterr().out
    assert "[bold]<b>/\\x1b[2J.jpg: the file is empty" in printed and "\x1b" not in printed
    assert len(read_results(run)["skipped"]) == 1
    assert not any(
        cell.startswith("=") for row in read_rows(run / "samples.csv") for cell in row.values()
    )


@pytest.mark.parametrize("model", ["cnn", "fc_cnn", "resnet18", "googlenet", "mobilenet_v2"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_network_trains_and_reloads(train, photos, model, channels):
    random_start = [] if "cnn" in model else ["model.pretrained=false"]
    settings = ("data.image_size=32", f"data.channels={channels}", "trainer.max_steps=2")
    assert_reload_agrees(train(f"model={model}", *random_start, *settings), photos)


@pytest.mark.parametrize("preset", list_choices("experiment"))
def test_every_preset_runs(train, photos, preset):
    settings = compose_settings([f"experiment={preset}"])
    small = [f"heads=[{','.join(settings['heads'])}]", "repeats=1"]
    small += ["trainer.max_epochs=0" if settings["cross_validation"] else "trainer.max_steps=2"]
    small += ["data.test_size=0.2", "head.sca_scn.max_nodes=3", "head.pso_elm_lrf.iterations=1"]
    small += [
        f"head.{name}_mlp.{key}=5"
        for name in ("bbo", "pso")
        for key in ("population", "iterations")
    ]
    small += ["model.pretrained=false"] * ("pretrained" in settings["model"])
    small += ["data.image_size=8", "head.pso_elm_lrf.maps=48"] * ("elm" in preset)
    results = read_results(run := train(f"experiment={preset}", *small))
    assert set(settings["heads"]) <= set(results["classifiers"])
    assert set(results.get("compared", ())) == set(settings["compare"])
    assert results["selected"] == (settings["select"] or results["selected"])
    if preset == "shadowed_svm_paper":
        assert results["classifiers"]["shadowed_svm_test_thresholds"]["uses_test_data"]
        assert lightning_app.load(run).classifiers == ["softmax", "shadowed_svm"]
    assert_reload_agrees(run, photos)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "16-mixed", "32-true"])
def test_gpu_model_predicts_equally_on_both_devices(train, photos, precision):
    heads = "heads=[sca_scn,scn,rvfl,linear,pso_elm_lrf,bbo_mlp,shadowed_svm]"
    run = train("trainer.accelerator=gpu", f"trainer.precision={precision}", heads)
    assert_reload_agrees(run, photos, "cuda")
    assert_reload_agrees(run, photos, "cpu")
