import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save

import lightning_app
from datamodules.decoding.decoder import resize_to_pixels
from heads.shadowed_svm.fitted import is_uncertain
from lightning_app.commands.export import run_export
from lightning_app.errors import HeadwayError
from lightning_app.inference.serialization import SavedModel
from tests.helpers import CLASSES, PROJECT, QUICK, create_photos, run_cli

SVM, SVM_FILE = "head.shadowed_svm", "heads/shadowed_svm.safetensors"
# With `blended`, these cover every kind of network and every input.
RECIPES = {
    "svm votes on a grey, mirrored MCCNN": (
        "model=cnn data.channels=1 model.mirror_average=true heads=[shadowed_svm] "
        f"{SVM}.blends=null"
    ),
    "ELM-LRF on FC-CNN": "model=fc_cnn data.image_size=36 heads=[elm_lrf] head.elm_lrf.maps=8",
    "ELM-LRF on pictures": "model=none heads=[elm_lrf] head.elm_lrf.maps=8",
    "stacked ELM-LRF": "model=none heads=[elm_lrf] head.elm_lrf.maps=8 head.elm_lrf.inner_maps=[6]",
    "prototypes on pixels": "model=none heads=[sca_scn] head.sca_scn.search=null",
    "kernel ELM": "model=none heads=[kernel_elm]",
    "MLP on descriptors": "model=none heads=[bbo_mlp] head.bbo_mlp.iterations=2",
    "softmax on a timm model": (
        "model=timm model.name=test_resnet model.pretrained=false model.image_size=32 heads=[]"
    ),
}


def train_recipe(photos, run, recipe):
    settings = (*QUICK, "trainer.max_epochs=1", f"data.root={photos}", f"run_dir={run}")
    assert run_cli("train", *settings, "data.split_method=shuffled", *recipe.split()) == 0
    return run


def replace_svm_tensors(run, tensors):
    model = SavedModel.open(run)
    model.write_file(SVM_FILE, save(load_file(run / "model" / SVM_FILE) | tensors))
    model.save_manifest()


def assert_answers_like_predict(file, run, classifier, paths):
    session = onnxruntime.InferenceSession(file)
    images = np.stack([Image.open(path) for path in paths])
    expected = lightning_app.load(run, "cpu").predict_proba(paths, classifier)
    assert expected.std(axis=0).max() > 1e-3
    for rows in (slice(None), slice(1)):
        [actual] = session.run(["probabilities"], {"images": images[rows]})
        np.testing.assert_allclose(actual, expected[rows], atol=5e-5)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Wider than tall, which every version of Pillow rounds alike."""
    paths = sorted(create_photos(tmp_path_factory.mktemp("new"), 8, first_seed=1).rglob("*.png"))
    for path in paths:
        Image.open(path).resize((130, 50)).save(path)
    return paths


@pytest.fixture(scope="module")
def blended(photos, tmp_path_factory):
    """A run whose SVM has half of the say, whatever validation chose, and its exported file."""
    folder = tmp_path_factory.mktemp("blended")
    recipe = f"model=none heads=[shadowed_svm] {SVM}.stage_one=linear {SVM}.inputs=[pixels]"
    run = train_recipe(photos, folder / "run", recipe)
    chosen = {"blend": torch.tensor(0.5), "thresholds": torch.full((3,), 0.8)}
    replace_svm_tensors(run, chosen)
    run_export(run, folder / "new folder" / "model.onnx", None)
    return run, folder / "new folder" / "model.onnx"


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_export_matches_predictor_without_output(recipe, photos, pictures, tmp_path, capfd):
    run = train_recipe(photos, tmp_path / "run", recipe)
    classifier = lightning_app.load(run, "cpu").classifiers[-1]
    capfd.readouterr()
    output = tmp_path / "model.onnx"
    assert run_cli("export", run, "--output", output, "--classifier", classifier) == 0
    assert_answers_like_predict(output, run, classifier, pictures)
    assert capfd.readouterr() == (f"Saved {output}\n", "")


def test_exported_svm_blends_only_uncertain_rows(blended, pictures):
    run, file = blended
    stage = lightning_app.load(run, "cpu").pipeline.get_head("shadowed_svm")
    pixels = torch.tensor(
        np.stack([resize_to_pixels(Image.open(item), 16, 3) for item in pictures])
    )
    uncertain = is_uncertain(
        stage.compute_first_stage_probabilities(pixels.flatten(1).float()), stage.thresholds
    )
    assert 0 < uncertain.sum() < len(pictures)
    assert_answers_like_predict(file, run, None, pictures)


def test_onnx_file_is_self_contained(blended):
    _, file = blended
    assert list(file.parent.iterdir()) == [file]
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == sorted(CLASSES)
    assert [item.shape for item in session.get_inputs()] == [["batch", "height", "width", 3]]
    assert [item.shape for item in session.get_outputs()] == [["batch", 3]]
    for trace in (str(PROJECT), "site-packages", ".py"):
        assert trace.encode() not in file.read_bytes()


def test_mismatch_in_untaken_branch_keeps_existing_file(blended, tmp_path, monkeypatch):
    run, file = blended
    copy = shutil.copytree(run, tmp_path / "run")
    always_certain = torch.tensor([-1.0, 2, 2])
    intercept = load_file(copy / "model" / SVM_FILE)["intercept"] + 1 - 2 * torch.ones(3, 3).tril()
    replace_svm_tensors(copy, {"thresholds": always_certain, "intercept": intercept})
    stale = onnx.load(file)
    [stored] = (item for item in stale.graph.initializer if item.name.endswith("thresholds"))
    stored.raw_data = always_certain.numpy().tobytes()
    monkeypatch.setattr("lightning_app.export.exporter.build_graph", lambda module: stale)
    output = tmp_path / "model.onnx"
    output.write_text("old")
    with pytest.raises(HeadwayError, match=r"^Cannot export shadowed_svm.*other probabilities.*$"):
        run_export(tmp_path / "run", output, None, overwrite=True)
    assert output.read_text() == "old"


def test_untraceable_model_raises_one_error(blended, tmp_path, monkeypatch, capfd):
    def branching(self, features):
        return features if features.sum() > 0 else -features

    monkeypatch.setattr("heads.shadowed_svm.fitted.ShadowedStage.scores", branching)
    with pytest.raises(HeadwayError, match=r"^Cannot export shadowed_svm.*$"):
        run_export(blended[0], tmp_path / "model.onnx", None)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "classifier", "message"),
    [
        ("model.onnx", "shadow_svm", "Did you mean 'shadowed_svm'"),
        ("photo.jpg", None, "a .onnx file"),
        ("", None, "a .onnx file"),
    ],
)
def test_invalid_arguments_create_no_file(blended, tmp_path, name, classifier, message):
    with pytest.raises(HeadwayError, match=message):
        run_export(blended[0], tmp_path / name, classifier)
    assert not list(tmp_path.iterdir())
