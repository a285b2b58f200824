import errno
import os

import pytest
import timm
import torch

from models import Pretrained
from tests.helpers import (
    QUICK,
    assert_reload_agrees,
    create_photos,
    read_results,
    run_cli,
)


@pytest.fixture
def data_root(tmp_path):
    return create_photos(tmp_path / "photos", 12, ("a", "b", "c"))


def test_full_or_truncated_activation_cache_changes_no_result(data_root, tmp_path, monkeypatch):
    torch.save(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "weights.pth")
    overrides = (*QUICK, "model=timm", "model.name=test_resnet", f"model.weights={weights}")
    overrides += ("model.freeze=4", "data.augment.shift=0", "data.augment.flip=false", "heads=[]")
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))

    def train(name):
        run = tmp_path / name
        assert run_cli("train", *overrides, f"data.root={data_root}", f"run_dir={run}") == 0
        return read_results(run)["classifiers"]["softmax"]["test_log_loss"]

    def fail_to_allocate(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "posix_fallocate", fail_to_allocate, raising=False)
        expected = pytest.approx(train("full disk"), abs=1e-3)
    assert not list(tmp_path.glob("home/activations/*.npy"))
    assert train("cached") == expected
    os.truncate(*tmp_path.glob("home/activations/*.npy"), 200)
    assert train("truncated") == expected


def test_frozen_stages_run_once_for_all_epochs_and_seeds(train, photos, tmp_path, monkeypatch):
    import timm

    torch.save(timm.create_model("resnet18").state_dict(), weights := tmp_path / "weights.pth")
    counted, forward_frozen = [], Pretrained.forward_frozen
    monkeypatch.setattr(
        Pretrained, "forward_frozen", lambda s, x: counted.append(len(x)) or forward_frozen(s, x)
    )
    settings = ("model.freeze=4", "data.augment.shift=0", "model.mirror_average=true", "repeats=2")
    run = train("model=resnet18", f"model.weights={weights}", *settings)
    assert sum(counted) == 2 * 99 + 2  # Each image and its mirror, and one trial per run.
    weights.unlink()
    assert_reload_agrees(run / "seed-1", photos)
