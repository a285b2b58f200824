"""`predict`, `evaluate` and `export` replace only the unmodified files that they wrote."""

import errno
import os
import shutil

import pytest

from lightning_app.commands import evaluate, overwrite_guard
from lightning_app.commands.overwrite_guard import OverwriteGuard
from lightning_app.errors import HeadwayError
from lightning_app.inference.predictor import Predictor
from tests.helpers import PROJECT, get_error_line, read_rows, run_cli, save_image

RUN = PROJECT / "tests/fixtures/v1/all_heads"
EVALUATION_FILES = ["report.html", "results.json", "samples.csv"]


@pytest.fixture
def labelled_directory(tmp_path):
    for seed, class_name in enumerate(Predictor(RUN, "cpu").classes):
        save_image(tmp_path / "labelled" / class_name / "a.png", seed)
    return tmp_path / "labelled"


def write_guarded(path, content, overwrite=False):
    with OverwriteGuard(path, overwrite).write_atomically() as temporary_path:
        temporary_path.write_bytes(content)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def call_before(monkeypatch, owner, name, callback):
    original = getattr(owner, name)

    def call_both(*arguments):
        callback()
        return original(*arguments)

    monkeypatch.setattr(owner, name, call_both)


@pytest.mark.parametrize("name", ["a.csv", "y" * 251 + ".csv", "猫" * 85])
def test_only_absent_empty_or_recorded_files_are_replaced(tmp_path, name):
    path = tmp_path / name
    write_guarded(path, b"first")
    write_guarded(path, b"second")
    path.write_bytes(b"edited")
    with pytest.raises(HeadwayError, match="--overwrite"):
        OverwriteGuard(path)
    write_guarded(path, b"third", overwrite=True)
    write_guarded(path, b"fourth")
    path.write_bytes(b"")
    write_guarded(path, b"fifth")
    assert read_files(tmp_path) == {path: b"fifth"}


def test_record_covers_one_resolved_path(tmp_path):
    (link := tmp_path / "link.csv").symlink_to(path := tmp_path / "a.csv")
    write_guarded(link, b"first")
    write_guarded(path, b"second")
    write_guarded(link, b"third")
    assert link.is_symlink() and path.read_bytes() == b"third"
    with pytest.raises(HeadwayError, match="--overwrite"):
        OverwriteGuard(shutil.copy(path, tmp_path / "copy.csv"))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["a.csv", "y" * 251 + ".csv", "猫" * 85])
def test_concurrent_edits_keep_every_version(tmp_path, name, overwrite):
    path = tmp_path / name
    for content in (b"first", b"second"):
        path.unlink(missing_ok=True)
        guard = OverwriteGuard(path, overwrite)
        with (
            pytest.raises(HeadwayError, match="The new output is in"),
            guard.write_atomically() as temporary_path,
        ):
            temporary_path.write_bytes(content)
            path.write_bytes(b"edited")
    assert path.read_bytes() == b"edited"
    assert sorted(read_files(tmp_path).values()) == [b"edited", b"first", b"second"]


@pytest.mark.parametrize("error_number", [errno.EROFS, errno.ENOSPC])
def test_unwritable_record_does_not_fail_write(tmp_path, monkeypatch, error_number):
    def raise_error(path, content):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(overwrite_guard, "write_bytes", raise_error)
    write_guarded(tmp_path / "a.csv", b"first")
    assert (tmp_path / "a.csv").read_bytes() == b"first"
    with pytest.raises(HeadwayError, match="no record"):
        OverwriteGuard(tmp_path / "a.csv")


def test_overwrite_excludes_images_directories_and_special_files(tmp_path, capsys):
    image = save_image(tmp_path / "in/a.png", 0)
    suffixless_image = shutil.copy(image, tmp_path / "in/download")
    (tmp_path / "image.onnx").symlink_to(image)
    (tmp_path / "loop.onnx").symlink_to(tmp_path / "loop.onnx")
    (tmp_path / "directory.onnx").mkdir()
    os.mkfifo(tmp_path / "pipe.onnx")
    before = read_files(tmp_path)
    for output in tmp_path.glob("*.onnx"):
        for command in (("predict", RUN, image), ("export", RUN)):
            assert output.name in get_error_line(
                capsys, *command, "--output", output, "--overwrite"
            )
    options = ("--output", suffixless_image, "--overwrite")
    assert "input image" in get_error_line(capsys, "predict", RUN, image.parent, *options)
    assert read_files(tmp_path) == before and (tmp_path / "pipe.onnx").is_fifo()


def test_predict_keeps_corrected_predictions(tmp_path, capsys, monkeypatch):
    image, output = save_image(tmp_path / "a.png", 0), tmp_path / "a.csv"
    command = ("predict", RUN, image, "--output", output)
    assert run_cli(*command) == run_cli(*command) == 0
    output.write_bytes(corrected := output.read_bytes() + b"b.png,cat\r\n")
    assert "--overwrite" in get_error_line(capsys, *command, "--copy-to", tmp_path / "sorted")
    assert output.read_bytes() == corrected and not (tmp_path / "sorted").exists()
    assert run_cli(*command, "--overwrite") == 0 and len(read_rows(output)) == 1

    call_before(monkeypatch, Predictor, "build_answer", lambda: output.write_bytes(corrected))
    assert get_error_line(capsys, *command).endswith(str(tmp_path / "a.new.csv"))
    assert output.read_bytes() == corrected and len(read_rows(tmp_path / "a.new.csv")) == 1


def test_export_keeps_an_unrecorded_file(tmp_path, capsys):
    (output := tmp_path / "model.onnx").write_bytes(b"another model")
    command = ("export", RUN, "--output", output, "--classifier", "softmax")
    assert "--overwrite" in get_error_line(capsys, *command)
    assert output.read_bytes() == b"another model"
    assert run_cli(*command, "--overwrite") == 0 and output.read_bytes() != b"another model"
    assert run_cli(*command) == 0 and list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("name", EVALUATION_FILES)
def test_evaluate_keeps_modified_files(labelled_directory, tmp_path, capsys, name):
    output = tmp_path / "out"
    command = ("evaluate", RUN, labelled_directory, "--output", output)
    assert run_cli(*command) == run_cli(*command) == 0
    (output / name).write_bytes(b"edited")
    before = read_files(output)
    assert "--overwrite" in get_error_line(capsys, *command) and read_files(output) == before
    assert run_cli(*command, "--overwrite") == 0 and (output / name).read_bytes() != b"edited"
    assert sorted(os.listdir(output)) == EVALUATION_FILES


def test_evaluate_keeps_a_concurrent_edit(labelled_directory, tmp_path, capsys, monkeypatch):
    output = tmp_path / "out"
    samples = output / "samples.csv"
    call_before(monkeypatch, evaluate, "write_samples", lambda: samples.write_text("edit"))
    message = get_error_line(capsys, "evaluate", RUN, labelled_directory, "--output", output)
    assert message.endswith(str(output / "evaluation.new")) and samples.read_text() == "edit"
    assert sorted(os.listdir(output)) == ["evaluation.new", "samples.csv"]
    assert sorted(os.listdir(output / "evaluation.new")) == EVALUATION_FILES


def test_evaluate_overwrite_excludes_runs_models_and_its_input(
    labelled_directory, tmp_path, capsys
):
    run = shutil.copytree(RUN, tmp_path / "run")
    (linked := tmp_path / "linked").mkdir()
    (linked / "samples.csv").symlink_to(run / "samples.csv")
    (table := tmp_path / "samples.csv").write_text("path,label\na.png,cat\n")
    before = read_files(tmp_path)
    for output in (run, run / "model", linked):
        options = ("--output", output, "--overwrite")
        assert "holds a run" in get_error_line(
            capsys, "evaluate", run, labelled_directory, *options
        )
    options = ("--output", tmp_path, "--overwrite")
    assert "replace the input" in get_error_line(capsys, "evaluate", run, table, *options)
    assert read_files(tmp_path) == before
