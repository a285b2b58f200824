"""Nothing is lost or misreported: resuming, divergence, damaged files, kills and full disks."""

import shutil
import time

import pytest
import torch
import yaml
from PIL import Image

import lightning_app
from datamodules import storage
from datamodules.decoding import decoder
from heads import LinearClassifier
from lightning_app.inference import serialization
from lightning_app.training.module import ClassifierModule
from tests.helpers import PROJECT, QUICK, create_photos, get_error_line, read_results, run_cli

VERSION_1 = PROJECT / "tests/fixtures/v1"
SMALL_CNN = (*QUICK, "model=cnn", "data.image_size=8", "heads=[linear]")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_report(run_directory):
    return (run_directory / "report.html").read_text(encoding="utf-8")


def stop_at_epoch(monkeypatch, epoch):
    def interrupt(self):
        if self.current_epoch == epoch:
            raise KeyboardInterrupt

    monkeypatch.setattr(ClassifierModule, "on_train_epoch_start", interrupt)


@pytest.fixture
def data_root(tmp_path):
    return create_photos(tmp_path / "photos", 12, ("a", "b", "c"))


@pytest.fixture
def command(data_root, tmp_path):
    return ("train", *SMALL_CNN, f"data.root={data_root}", f"run_dir={tmp_path / 'run'}")


@pytest.fixture
def change_decoder(tmp_path, monkeypatch):
    """Return a function that empties the cache and shifts pixels, as a Pillow upgrade does."""

    def change():
        resize = decoder.resize_to_pixels
        monkeypatch.setattr(decoder, "resize_to_pixels", lambda *arguments: resize(*arguments) ^ 1)
        monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "other home"))

    return change


@pytest.mark.parametrize("state", ["finished", "interrupted", "one seed of two"])
def test_resume_with_other_data_is_refused_before_any_write(
    state, command, data_root, tmp_path, monkeypatch, capsys
):
    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        stop_at_epoch(patch, 1 if state == "interrupted" else None)
        run_cli(*command, f"repeats={1 + ('seed' in state)}")
    shutil.rmtree(run / "seed-1", ignore_errors=True)
    before, resume = read_files(run), ("train", f"run_dir={run}", "resume=true")
    other_root = create_photos(tmp_path / "other", 12, ("a", "b", "c"), first_seed=1)
    assert "have changed" in get_error_line(capsys, *resume, f"data.root={other_root}")
    create_photos(data_root, 12, ("new class",), first_seed=2)
    assert "have changed" in get_error_line(capsys, *resume)
    assert read_files(run) == before


def test_resume_of_finished_run_writes_nothing_and_honors_config_option(command, tmp_path, capsys):
    run, edited = tmp_path / "run", tmp_path / "edited.yaml"
    assert run_cli(*command) == 0
    before, resume = read_files(run), ("train", f"run_dir={run}", "resume=true")
    edited.write_text(yaml.safe_dump(yaml.safe_load(before[run / "config.yaml"]) | {"seed": 3}))
    assert "Cannot change seed from 0 to 3" in get_error_line(capsys, *resume, "--config", edited)
    assert run_cli(*resume, "--config", run / "config.yaml", "data.batch_size=4") == 0
    assert read_files(run) == before


@pytest.mark.parametrize("validation_size", [0, 6])
@pytest.mark.parametrize("step_count", [1, 2, 8])
@pytest.mark.parametrize("rate", ["1e6", "1e30"])
def test_huge_learning_rate_gives_finite_model_or_one_error(
    rate, step_count, validation_size, command, data_root, tmp_path, capsys
):
    overrides = (f"optimizer.lr={rate}", f"trainer.max_steps={step_count}")
    status = run_cli(*command, *overrides, f"data.val_size={validation_size}", "heads=[]")
    if status:
        assert "optimizer.lr" in capsys.readouterr().err
        assert not (tmp_path / "run/results.json").exists()
    else:
        assert rate == "1e6" and "right on" in read_report(tmp_path / "run")
        probabilities = lightning_app.load(tmp_path / "run").predict_proba(data_root.rglob("*.png"))
        assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("bias", "keep_best", "reason"),
    [(torch.nan, True, "diverged"), (torch.nan, False, "diverged"), (1e4, True, "best")],
)
def test_fallback_to_earlier_epoch_is_reported(
    bias, keep_best, reason, command, tmp_path, monkeypatch, capsys
):
    def corrupt_second_epoch(self):
        if self.current_epoch == 1:
            self.network.classifier.bias.data[0] = bias

    monkeypatch.setattr(ClassifierModule, "on_train_epoch_start", corrupt_second_epoch)
    assert run_cli(*command, f"early_stopping.keep_best={keep_best}") == 0
    fallback = read_results(tmp_path / "run")["fallback"]
    assert fallback.pop("reason").startswith(reason)
    assert fallback == {"epoch": 1, "step": 4, "last_epoch": 2}
    for text in (read_report(tmp_path / "run"), capsys.readouterr().out):
        assert "weights are those of epoch 1" in text
        assert ("diverged" in text) == (reason == "diverged")


@pytest.mark.parametrize("failure", ["exception in a fold", "non-finite weights"])
def test_failed_head_is_never_selected_or_saved(failure, command, tmp_path, monkeypatch):
    fit, fitted = LinearClassifier._fit, []

    def fail(self, task):
        fitted.append(module := fit(self, task))
        if failure == "non-finite weights":
            module.bias.fill_(torch.nan)
        elif len(fitted) > 1:
            raise ValueError("singular")
        return module

    monkeypatch.setattr(LinearClassifier, "_fit", fail)
    overrides = ("model=none", "heads=[linear,rvfl]", "data.val_size=0", "cross_validation=3")
    assert run_cli(*command, *overrides, "select=linear") == 1
    results, predictor = read_results(tmp_path / "run"), lightning_app.load(tmp_path / "run")
    assert list(results["failed"]) == ["linear"] and results["selected"] == "rvfl"
    assert predictor.classifiers == list(results["classifiers"]) == ["rvfl"]


def test_kill_after_any_model_write_leaves_resumable_run(command, tmp_path, monkeypatch):
    run, snapshots, write_bytes = tmp_path / "run", [], storage.write_bytes

    def write_and_snapshot(path, content):
        write_bytes(path, content)
        snapshots.append(shutil.copytree(run, tmp_path / f"snapshot {len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(serialization, "write_bytes", write_and_snapshot)
        patch.setattr(storage, "write_bytes", write_and_snapshot)
        assert run_cli(*command, "model=none", "data.val_size=0", "cross_validation=3") == 0
    assert len(snapshots) > 5
    for snapshot in snapshots:
        assert run_cli("train", f"run_dir={snapshot}", "resume=true") == 0
        expected = (run / "model/heads/linear.safetensors").read_bytes()
        assert (snapshot / "model/heads/linear.safetensors").read_bytes() == expected


def test_files_are_recognised_under_another_decoder(command, data_root, tmp_path, change_decoder):
    run = tmp_path / "run"
    assert run_cli(*command) == 0
    change_decoder()
    moved = data_root.rename(tmp_path / "moved")
    assert run_cli("evaluate", run, moved, "--output", tmp_path / "out") == 0
    assert read_results(tmp_path / "out")["evaluated"]["seen"] == {
        split: read_results(run)["counts"][split] for split in ("train", "val")
    }
    assert run_cli("train", f"from_run={run}", f"data.root={moved}", f"run_dir={run}_2") == 0


def test_same_pixels_in_rewritten_files_are_the_same_data(command, data_root, tmp_path):
    assert run_cli(*command) == 0
    for path in data_root.rglob("*.png"):
        Image.open(path).copy().save(path, compress_level=0)
    assert run_cli(*command, "resume=true") == 0


def test_version_1_run_is_migrated_under_another_decoder(tmp_path, change_decoder, capsys):
    run = shutil.copytree(VERSION_1 / "all_heads", tmp_path / "run")
    root = shutil.copytree(VERSION_1 / "photos", tmp_path / "photos")
    config = yaml.safe_load((run / "config.yaml").read_bytes())
    config["data"]["root"] = str(root)
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    change_decoder()
    from_run = ("train", f"from_run={run}", "heads=[]", f"run_dir={tmp_path / 'new'}")
    assert "version of Pillow" in get_error_line(
        capsys, *from_run
    )  # The files are newer than the run.
    [events] = run.glob("tensorboard/events.*")
    events.rename(events.with_name(f"events.out.tfevents.{int(time.time()) + 1}.host.0"))
    assert run_cli(*from_run) == 0

    shipped = shutil.copytree(run / "model", tmp_path / "shipped/model")
    for index, (model, count) in enumerate([(run, 50), (tmp_path / "new/model", 50), (shipped, 0)]):
        capsys.readouterr()
        assert run_cli("evaluate", model, root, "--output", tmp_path / str(index)) == 0
        assert read_results(tmp_path / str(index))["evaluated"]["seen"]["train"] == count
        for text in (capsys.readouterr().out, read_report(tmp_path / str(index))):
            assert ("may go unrecognised" in text) == (model == shipped)


@pytest.mark.parametrize("name", ["last", "best"])
@pytest.mark.parametrize("damage", ["truncated", "zeroed"])
def test_damaged_checkpoint_is_named_with_remedy(name, damage, tmp_path, capsys):
    run = shutil.copytree(VERSION_1 / "interrupted", tmp_path / "run")
    content = (file := run / f"checkpoints/{name}.ckpt").read_bytes()
    file.write_bytes(content[:9000] + (bytes(99) + content[9099:]) * (damage == "zeroed"))
    resume = ("train", f"run_dir={run}", "resume=true", f"data.root={VERSION_1 / 'photos'}")
    assert f"{file} is missing or damaged" in get_error_line(capsys, *resume)
    shutil.rmtree(run / "checkpoints")
    assert run_cli(*resume) == 0


def test_temporary_files_of_killed_commands_are_removed(command, tmp_path, monkeypatch):
    run = tmp_path / "run"

    def leave_temporary_file(path):
        with monkeypatch.context() as patch:
            patch.setattr("pathlib.Path.unlink", lambda *_, **__: None)
            with pytest.raises(KeyboardInterrupt), storage.write_atomically(path) as temporary_path:
                temporary_path.write_text("partial")
                raise KeyboardInterrupt

    leave_temporary_file(run / "config.yaml")
    (run / ".123.config.yaml").touch()
    with monkeypatch.context() as patch:
        stop_at_epoch(patch, 1)
        assert run_cli(*command, "resume=true") == 130
    for name in ("checkpoints/last.ckpt", "model/heads/linear.safetensors", "results.json"):
        leave_temporary_file(run / name)
    assert len(list(run.rglob(".*"))) == 3
    assert run_cli(*command, "resume=true") == 0
    assert not list(run.rglob(".*"))
