"""Runs that are interrupted, and runs on several processes."""

import signal

import pytest
import torch

from heads import LinearClassifier, SCNClassifier
from lightning_app.training.module import ClassifierModule
from tests.helpers import (
    PROJECT,
    QUICK,
    assert_reload_agrees,
    drop_timings,
    get_error_line,
    read_results,
    run_cli,
    start_process,
)

TRAIN = PROJECT / "train.py"


@pytest.fixture(scope="module")
def job(photos):
    return (*QUICK, f"data.root={photos}", "trainer.max_epochs=9", "heads=[scn,linear]")


@pytest.fixture(scope="module")
def uninterrupted(job, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    assert run_cli("train", *job, f"run_dir={run}") == 0
    return run


def assert_same_run(run, other):
    assert drop_timings(read_results(run)) == drop_timings(read_results(other))
    assert read_results(run)["steps"] == read_results(other)["steps"]
    network = "model/network.safetensors"
    assert (run / network).read_bytes() == (other / network).read_bytes()


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_stopped_and_moved_run_matches_uninterrupted(job, uninterrupted, tmp_path, sent, status):
    def hear_ctrl_c():  # A shell starts background jobs deaf to it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = start_process(TRAIN, *job, f"run_dir={tmp_path / 'run'}", preexec_fn=hear_ctrl_c)
    next(line for line in process.stdout if line.startswith("Epoch 3"))
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode == status
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert run_cli("train", f"run_dir={moved}", "resume=true") == 0
    assert_same_run(moved, uninterrupted)


def test_resume_during_head_fitting_repeats_no_work(
    job, uninterrupted, tmp_path, monkeypatch, capsys
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LinearClassifier, "_fit", interrupt)
        handler = signal.getsignal(signal.SIGINT)
        assert run_cli("train", *job, f"run_dir={tmp_path}") == 130
        signal.signal(signal.SIGINT, handler)
    again = ("train", *job, f"run_dir={tmp_path}", "resume=true")
    assert "Cannot change seed from 0 to 1 when resume=true" in get_error_line(
        capsys, *again, "seed=1"
    )
    monkeypatch.setattr(SCNClassifier, "_fit", interrupt)
    monkeypatch.setattr(ClassifierModule, "training_step", interrupt)
    assert run_cli(*again) == 0
    assert_same_run(tmp_path, uninterrupted)


TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


@pytest.mark.parametrize(
    "launch",
    [
        (TRAIN, "trainer.devices=2", "repeats=2"),
        (*TORCHRUN, "--nproc-per-node=2", TRAIN),
        pytest.param((TRAIN, "trainer.strategy=ddp", "GPU"), marks=pytest.mark.gpu),
    ],
    ids=["devices", "torchrun", "one GPU"],
)
def test_distributed_results_match_single_process(photos, tmp_path, launch):
    on_gpu = ["trainer.accelerator=gpu"] * ("GPU" in launch)
    launch = [argument for argument in launch if argument != "GPU"]
    # 17 validation images in batches of 8 leave the second process an empty last batch.
    settings = (f"data.root={photos}", "data.val_size=17", "heads=[sca_scn,shadowed_svm]", *on_gpu)
    settings += ("data.test_size=15",)
    process = start_process(*launch, *QUICK, *settings, cwd=tmp_path)
    printed = process.communicate(timeout=200)[0]
    assert process.returncode == 0, printed
    [folder] = (tmp_path / "runs").iterdir()
    run = folder / "seed-1" if "repeats=2" in launch else folder
    results = read_results(run)
    assert results["counts"] == {"train": 67, "val": 17, "test": 15}
    assert results["steps"] == (18 if on_gpu else 8)
    assert_reload_agrees(run, photos)
    if on_gpu:
        return
    best = torch.load(run / "checkpoints/best.ckpt", weights_only=True)
    score = torch.load(run / "checkpoints/last.ckpt", weights_only=True)["callbacks"][
        "BestAndLatest"
    ]
    assert (
        best["global_step"]
        and 0 < results["classifiers"]["softmax"]["val_accuracy"] - score["best_score"] < 1 / 17
    )
    alone = ("train", f"from_run={run}", "trainer.devices=1", f"run_dir={tmp_path / 'alone'}")
    assert run_cli(*alone) == 0
    for name, scores in drop_timings(read_results(tmp_path / "alone")).items():
        for key in (key for key in scores if key.startswith("test_")):
            assert scores[key] == results["classifiers"][name][key]
