"""The default recipe for photos, with a tiny transformer in place of DINOv2."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import yaml
from PIL import Image

import lightning_app
from lightning_app.config.compose import compose_settings
from lightning_app.config.validation import validate_settings
from lightning_app.head_fitting.selection import select_by_loss
from models.layered_transformer import LayeredTransformer
from tests.helpers import assert_reload_agrees, read_results, read_rows, run_cli, save_image

FLIPPED_NAMES = {"0/flipped-1.png", "1/flipped-2.png", "2/flipped-0.png"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tinted")
    for label in range(3):
        for number in range(40):
            save_image(root / f"{label}/{number}.png", [label, number], 55 * np.eye(3)[label])
        save_image(root / f"{(label + 2) % 3}/flipped-{label}.png", label, 75 * np.eye(3)[label])
    return root


@pytest.fixture(scope="module")
def command(root, tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "vit.pth"
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), weights)
    model = (
        "model=dinov2",
        "model.name=test_vit",
        f"model.weights={weights}",
        "model.image_size=64",
    )
    return ("train", "data=folder", f"data.root={root}", *model, "trainer.accelerator=cpu")


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    assert run_cli(*command, f"run_dir={run}") == 0
    return run


@pytest.mark.parametrize(
    ("overrides", "kind", "epochs"),
    [
        ([], "dinov2", 0),
        (["model=dinov2", "model.weights=file"], "dinov2", 0),
        (["model=dinov2_base"], "dinov2", 0),
        (["model=resnet18"], "resnet18", 4),
        (["experiment=photos", "model=mobilenet_v2"], "mobilenet_v2", 4),
        (["trainer.max_epochs=5"], "resnet18", 5),
        (["model.weights=file"], "resnet18", 4),
        (["compare={other:['model=mobilenet_v2']}"], "resnet18", 4),
        (["model=dinov2", "trainer.max_epochs=2"], "dinov2", 2),
        (
            ["experiment=photos_best", "model=timm", "model.name=resnet50", "model.image_size=64"],
            "timm",
            0,
        ),
    ],
)
def test_overrides_select_the_recipe(overrides, kind, epochs):
    settings = compose_settings(["data=folder", *overrides])
    validate_settings(settings)
    assert (settings["model"]["kind"], settings["trainer"]["max_epochs"]) == (kind, epochs)


@pytest.mark.parametrize(
    ("override", "size"),
    [
        ("model=dinov2_base", "base"),
        ("experiment=photos_best", "base"),
        ("experiment=photos_finetune_dinov2", "small"),
    ],
)
def test_overrides_select_the_transformer(override, size):
    assert compose_settings(["data=folder", override])["model"]["name"].startswith(f"vit_{size}_")


def test_answers_are_the_same_in_scoring_in_any_batch_and_in_onnx(run, root, tmp_path):
    results = read_results(run)
    assert (
        results["classifiers"]["kernel_elm"]["deferral"]["held_out"]
        == results["distinct_counts"]["train"]
    )
    assert_reload_agrees(run, root)
    predictor, paths = lightning_app.load(run, "cpu"), sorted(root.glob("*/1*.png"))
    together = predictor.predict_proba(paths, "kernel_elm")
    alone = np.concatenate([predictor.predict_proba(path, "kernel_elm") for path in paths])
    np.testing.assert_allclose(alone, together, atol=1e-3)
    assert (
        run_cli("export", run, "--output", tmp_path / "m.onnx", "--classifier", "kernel_elm") == 0
    )
    images = np.stack([np.asarray(Image.open(path)) for path in paths])
    [exported] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    np.testing.assert_allclose(exported, together, atol=5e-3)


def test_flipped_labels_are_listed_and_kept(run):
    issues = read_rows(run / "label_issues.csv")
    assert {row["path"] for row in issues[:3]} == FLIPPED_NAMES and len(issues) <= 5
    assert all(row["suggested_label"] == row["path"][-5] for row in issues[:3])
    assert all(row["label"] == row["path"][0] for row in read_rows(run / "samples.csv"))
    section = (run / "report.html").read_text(encoding="utf-8").partition('id="labels"')[2]
    assert section.partition("</section>")[0].count("<img") == 4 * len(issues)


def test_added_image_is_the_only_one_that_the_network_sees(
    run, command, root, tmp_path, monkeypatch
):
    shutil.copytree(root, tmp_path / "photos")
    save_image(tmp_path / "photos/0/new.png", 99)
    counts, forward_frozen = [], LayeredTransformer.forward_frozen
    monkeypatch.setattr(
        LayeredTransformer,
        "forward_frozen",
        lambda s, x: counts.append(len(x)) or forward_frozen(s, x),
    )
    assert run_cli(*command, f"data.root={tmp_path / 'photos'}", f"run_dir={tmp_path / 'new'}") == 0
    assert counts == [1, 1]  # The first call only finds the shape.
    assert_reload_agrees(tmp_path / "new", tmp_path / "photos")


def test_paper_heads_leave_the_recipe_unchanged(run, command, root, tmp_path):
    heads = ["heads=[kernel_elm,shadowed_svm,sca_scn,bbo_mlp,pso_elm_lrf]", "cross_validation=2"]
    heads += [
        "head.pso_elm_lrf.maps=8",
        "head.pso_elm_lrf.iterations=1",
        "head.bbo_mlp.iterations=2",
    ]
    assert run_cli(*command, *heads, "head.sca_scn.max_nodes=10", f"run_dir={tmp_path}") == 0
    before, after = read_results(run), read_results(tmp_path)
    assert before["counts"] == after["counts"] and not after["failed"]
    for key in ("val_accuracy", "test_log_loss"):
        assert before["classifiers"]["kernel_elm"][key] == after["classifiers"]["kernel_elm"][key]
    assert after["classifiers"]["shadowed_svm"]["val_accuracy"] > 0.7
    assert_reload_agrees(tmp_path, root)


def test_best_recipe_fine_tunes(command, root, tmp_path, device):
    case = compose_settings(["experiment=photos_best"])["adapt"]["gpu"]
    case |= {"trainer.max_epochs": 1, "trainer.accelerator": device}
    overrides = [f"{key}={json.dumps(value)}" for key, value in case.items()]
    assert (
        run_cli(*command, "experiment=photos_best", "adapt=null", *overrides, f"run_dir={tmp_path}")
        == 0
    )
    assert read_results(tmp_path)["steps"] > 0
    assert yaml.safe_load((tmp_path / "config.yaml").read_bytes())["model"]["mirror_average"]
    assert_reload_agrees(tmp_path, root, device)


@pytest.mark.parametrize("model", ["transformer", "mccnn", "none"])
def test_foreign_images_are_deferred(model, run, root, train, tmp_path):
    if model != "transformer":
        run = train(f"data.root={root}", f"model={model}", "data.val_size=0.3")
    stripes = np.tile(np.uint8([0, 0, 0, 255, 255, 255]), (24, 4))
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    Image.new("RGB", (20, 24)).save(tmp_path / "black.png")
    Image.new("RGB", (20, 24), (190, 128, 128)).save(tmp_path / "tint.png")
    own = [save_image(tmp_path / f"own/{i}.png", 500 + i, 55 * np.eye(3)[i % 3]) for i in range(60)]
    sources = [tmp_path / f"{name}.png" for name in ("stripes", "black", "tint")]
    assert run_cli("predict", run, *sources, *own, "--output", tmp_path / "out.csv") == 0
    outcomes = [(row["decision"], row["reason"]) for row in read_rows(tmp_path / "out.csv")]
    assert outcomes[:3] == [("defer", "out_of_distribution")] * 3
    assert outcomes[3:].count(("defer", "out_of_distribution")) <= 5
    assert set(outcomes) <= {("accept", ""), ("defer", "low_confidence"), outcomes[0]}
    assert lightning_app.load(run).decide(sources[0])[0].reason == "out_of_distribution"


def test_selection_needs_a_clear_gain():
    rng, switch_count = np.random.default_rng(0), 0
    for _ in range(200):
        losses = {name: rng.exponential(0.2, 84) for name in ("default", "equal")}
        switch_count += select_by_loss(losses, "default") == "equal"
    assert 2 <= switch_count <= 20  # About 5%.
    losses |= {"better": losses["default"] * 0.9, "best": losses["default"] * 0.3}
    assert select_by_loss(losses, "default") == "best"
