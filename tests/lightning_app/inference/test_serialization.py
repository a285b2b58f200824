import json
import os
import shutil

import pytest

import lightning_app
from tests.helpers import PROJECT, get_error_line, save_image


def test_truncated_and_newer_models_are_refused(trained, tmp_path, capsys):
    model, image = (
        shutil.copytree(trained / "model", tmp_path / "m"),
        save_image(tmp_path / "a.png", 0),
    )
    os.truncate(model / "heads/scn.safetensors", 100)
    assert "is damaged" in get_error_line(capsys, "predict", model, image)
    (model / "manifest.json").write_text(json.dumps({"format_version": 99}))
    assert "newer Headway" in get_error_line(capsys, "predict", model, image)


VERSION_1 = PROJECT / "tests/fixtures/v1"


@pytest.mark.parametrize(
    "name", ["network", "heads/linear", "heads/softmax", "evidence", "seen"], ids=str
)
def test_changed_or_missing_model_file_is_named(name, trained, photos, tmp_path, capsys):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    file = model / f"{name}.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    assert f"{name}.safetensors does not match" in get_error_line(capsys, "predict", model, photos)
    file.unlink()
    assert f"{name}.safetensors" in get_error_line(capsys, "predict", model, photos)


INCONSISTENT_EDITS = [
    *({"classes": classes} for classes in (["a", "b"], ["a", "a", "b"], list("abcd"), "abc")),
    *({"selected": "absent"}, {"channels": 2}, {"channels": 1}, {"image_size": 0}),
    *({"image_size": 64}, {"network": None}, {"format_version": "1"}, {"format_version": 0}),
    {"classifiers": {"linear": {"kind": "absent", "inputs": ["logits"], "fit_seconds": 0}}},
    {"network": {"kind": "cnn", "options": {"absent": 1}, "mirror_average": False}},
]


@pytest.mark.parametrize("version", [1, 2])
def test_edited_manifest_gives_one_error(version, trained, photos, tmp_path, capsys):
    source = VERSION_1 / "all_heads" if version == 1 else trained
    model = shutil.copytree(source / "model", tmp_path / "model")
    stored = json.loads((model / "manifest.json").read_bytes())
    checksum_only = [{"classes": stored["classes"][::-1]}, {"format_version": 1}] * (version > 1)
    for content in [[], *(stored | edit for edit in INCONSISTENT_EDITS + checksum_only)]:
        (model / "manifest.json").write_text(json.dumps(content))
        assert "is damaged" in get_error_line(capsys, "predict", model, photos), content
    (model / "manifest.json").write_text(json.dumps(stored, indent=4), newline="\r\n")
    assert lightning_app.load(model).classes == stored["classes"]
