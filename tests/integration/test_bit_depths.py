"""The intensity range and the page travel from training to the saved and the exported model."""

import json

import numpy as np
import onnxruntime
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import lightning_app
from tests.datamodules.decoding.pictures import encode_tiff, scale_to
from tests.helpers import PROJECT, get_error_line, run_cli

PIXELS = np.random.default_rng(0).integers(256, size=(24, 16, 16), dtype=np.uint8)
PIXELS[::2] //= 8  # By their own range, these would be read as 10-bit images.
SETTINGS = ("data=folder", "model=none", "heads=[linear]", "data.image_size=16")


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    root = tmp_path_factory.mktemp("stacks")
    for index, values in enumerate(scale_to(PIXELS, 4095)):
        (directory := root / "ab"[index % 2]).mkdir(exist_ok=True)
        tifffile.imwrite(directory / f"{index}.tif", np.stack([0 * values, values]))
    return root


@pytest.fixture(scope="module")
def run_directory(stacks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bit_depths") / "run"
    overrides = (f"data.root={stacks}", "data.page=2", f"run_dir={directory}")
    assert run_cli("train", *SETTINGS, *overrides) == 0
    return directory


def test_training_stops_without_page(stacks, tmp_path, capsys):
    line = get_error_line(capsys, "train", *SETTINGS, f"data.root={stacks}", f"run_dir={tmp_path}")
    assert "has 2 pages" in line and "data.page" in line


def test_every_input_type_is_scaled_by_saved_range(run_directory, stacks):
    predictor = lightning_app.load(run_directory, "cpu")
    path, values = stacks / "a/0.tif", scale_to(PIXELS[0], 4095)
    images = [path, path.read_bytes(), values, values.astype(np.int32), Image.fromarray(values)]
    for image in images:
        [([decoded], _)] = predictor.decode_batches(predictor._prepare_sources(image))
        np.testing.assert_array_equal(decoded.pixels[..., 0], PIXELS[0])
    first_page = lightning_app.load(run_directory, "cpu", page=1).predict_proba(path)
    assert_allclose(first_page, predictor.predict_proba(0 * PIXELS[0]))


def test_other_bit_depth_is_reported_once(run_directory, caplog):
    lightning_app.load(run_directory, "cpu").predict(scale_to(PIXELS[1::2, ..., None], 65535))
    assert caplog.text.count("most of its contrast is lost") == 1


def test_format_1_model_keeps_fixed_white_level():
    predictor = lightning_app.load(PROJECT / "tests/fixtures/v1/all_heads", "cpu")
    values = scale_to(PIXELS[1], 4095)
    expected = predictor.predict_proba((values / 257).round().astype(np.uint8))
    for image in (values, encode_tiff(np.stack([values, 0 * values]))):
        assert_allclose(predictor.predict_proba(image), expected)


def test_exported_model_records_range_and_page(run_directory, tmp_path):
    assert run_cli("export", run_directory, "--output", tmp_path / "model.onnx") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["intensity_ranges"]) == {"integer": [0, 4095]}
    assert metadata["page"] == "2"
