import os

import pytest
import torch
from hypothesis import settings

from tests.helpers import QUICK, create_photos, run_cli

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    os.environ["HEADWAY_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of noisy pictures: learnable, but not perfectly."""
    return create_photos(tmp_path_factory.mktemp("my photos, [1] 图"), per_class=33)


@pytest.fixture(scope="session")
def trained(photos, tmp_path_factory):
    """A finished run with every head. Tests must not change it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    heads = "heads=[sca_scn,scn,rvfl,linear,pso_elm_lrf,bbo_mlp,shadowed_svm]"
    small = ("head.pso_elm_lrf.maps=32", "head.pso_elm_lrf.iterations=2", "save_features=true")
    data = (f"data.root={photos}", "data.val_size=15", "data.test_size=15")
    assert run_cli("train", *QUICK, *data, f"run_dir={run}", heads, *small) == 0
    return run


@pytest.fixture
def train(photos, tmp_path):
    def run(*overrides, name="run", status=0):
        folder, preset = tmp_path / name, any("experiment=" in override for override in overrides)
        quick = [override for override in QUICK if not (preset and override.startswith("model="))]
        arguments = (*quick, f"data.root={photos}", "heads=[linear]", f"run_dir={folder}")
        if not any(override.startswith("data.root=") for override in overrides):
            arguments += ("data.val_size=15", "data.test_size=15")  # 69 images train.
        assert run_cli("train", *arguments, *overrides) == status
        return folder

    return run
