"""`lightning_app.train`, and the user's own networks, data, heads, callbacks and loggers."""

import json
import logging
import os
import random
import shutil
import signal
import sys
import warnings

import hydra
import numpy as np
import onnxruntime
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from PIL import Image
from pytorch_lightning.loggers import CSVLogger
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import lightning_app
from datamodules.errors import DataError
from datamodules.folder import Folder
from datamodules.settings import DataSettings
from heads import ELMLRFClassifier, LinearClassifier, RVFLClassifier
from lightning_app import errors
from tests import user_code
from tests.helpers import (
    PROJECT,
    assert_reload_agrees,
    drop_timings,
    get_error_line,
    read_results,
    read_rows,
    run_cli,
    start_process,
)
from tests.user_code import CentroidHead, EpochWriter, TinyNetwork, create_tensors

SHORT = ("trainer.max_epochs=2", "trainer.accelerator=cpu", "data.batch_size=8")
TRUST = "--trust-code"


@pytest.fixture
def overrides(photos, tmp_path):
    data = ("data=folder", f"data.root={photos}", "data.image_size=12")
    return [*SHORT, *data, f"run_dir={tmp_path / 'run'}"]


def get_global_state():
    return {
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "levels": [logging.getLogger(name).level for name in ("", "pytorch_lightning")],
        "random": (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        ),
        "torch": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "grad": torch.is_grad_enabled(),
        "hydra": GlobalHydra.instance().hydra,
        "paths": (list(sys.path), os.getcwd()),
    }


def test_train_matches_command_line_and_only_logs(overrides, tmp_path, capfd, caplog):
    overrides += [
        "model=cnn",
        "heads=[linear]",
        "trainer.deterministic=true",
    ]
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"), caplog.at_level("INFO"):
        before = get_global_state()
        result = lightning_app.train(overrides)
        assert get_global_state() == before
    assert capfd.readouterr() == ("", "") and "Epoch 2/2" in caplog.text
    assert result.run_directory == tmp_path / "run"
    assert result.results.to_dict() == read_results(tmp_path / "run")
    assert result.results["selected"] == result.load_predictor().selected
    assert run_cli("train", *overrides, f"run_dir={tmp_path / 'cli'}") == 0
    assert drop_timings(read_results(tmp_path / "cli")) == drop_timings(result.results)


def test_errors_are_typed_and_restore_global_state(overrides, tmp_path, monkeypatch):
    overrides.append("model=cnn")
    before = get_global_state()
    for index, (override, expected) in enumerate(
        [
            ("seed=-1", errors.ConfigError),
            ("data.classes=[a,b]", DataError),
            ("optimizer.lr=1e30", errors.TrainingError),
            (f"run_dir={PROJECT / 'docs'}", errors.RunDirectoryError),
        ]
    ):
        with pytest.raises(expected):
            lightning_app.train([*overrides, f"run_dir={tmp_path / str(index)}", override])
    monkeypatch.setattr(RVFLClassifier, "_fit", lambda *_: 1 / 0)
    with pytest.raises(errors.HeadFitError) as raised:
        lightning_app.train([*overrides, "heads=[rvfl]"])
    assert raised.value.result.results.failed == {"rvfl": "division by zero"}
    assert get_global_state() == before


def test_module_instance_trains_in_place_and_loads_only_with_trust(
    overrides, photos, tmp_path, capsys
):
    network, run = TinyNetwork(3), tmp_path / "run"
    heads = {"centroid": CentroidHead(), "elm_lrf": ELMLRFClassifier(maps=4, search=None)}
    result = lightning_app.train([*overrides, "save_features=true"], network=network, heads=heads)
    assert list(result.results.classifiers) == ["softmax", "centroid", "elm_lrf"]
    with np.load(run / "features/test.npz") as saved, torch.no_grad():
        paths = [photos / name for name in saved["names"]]
        images = [Image.open(path).resize((12, 12), Image.Resampling.BILINEAR) for path in paths]
        maps = network.eval().compute_map(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255)
        np.testing.assert_allclose(saved["feature_map"], maps.permute(0, 2, 3, 1), atol=1e-5)
        np.testing.assert_allclose(saved["embedding"], maps.mean(dim=(2, 3)), atol=1e-5)
    assert_reload_agrees(run, photos, trust_code=True)

    onnx_file, new_run = tmp_path / "model.onnx", f"run_dir={tmp_path / 'new'}"
    for command in [
        ("predict", run, paths[0]),
        ("evaluate", run, photos),
        ("export", run, "--output", onnx_file, "--classifier", "centroid"),
        ("train", f"from_run={run}", "heads=[linear]", new_run),
    ]:
        assert TRUST in get_error_line(capsys, *command)
        assert run_cli(*command, TRUST) == 0
    session = onnxruntime.InferenceSession(onnx_file)
    [exported] = session.run(None, {"images": np.stack([Image.open(path) for path in paths])})
    expected = result.load_predictor().predict_proba(paths, "centroid")
    np.testing.assert_allclose(exported, expected, atol=1e-3)
    assert_reload_agrees(tmp_path / "new", photos, trust_code=True)


def test_untrusted_model_imports_nothing(overrides, tmp_path, monkeypatch, capsys):
    marker, run = tmp_path / "imported", tmp_path / "run"
    (tmp_path / "marking_network.py").write_text(
        f"from tests.user_code import TinyNetwork\nopen({str(marker)!r}, 'w').close()\n"
        "class Network(TinyNetwork): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    command = ("train", *overrides, "model._target_=marking_network.Network", "model.width=4")
    assert run_cli(*command, "heads=[]") == 0
    assert not list(run.glob("model/**/*.pickle"))
    del sys.modules["marking_network"]
    marker.unlink()
    with pytest.raises(errors.UntrustedCodeError, match="marking_network:Network"):
        lightning_app.load(run)
    resume = ("train", f"run_dir={run.rename(tmp_path / 'my_target_run')}", "resume=true")
    logger = "trainer.logger={_target_:pytorch_lightning.loggers.CSVLogger}"
    assert TRUST in get_error_line(capsys, *resume, logger)
    (tmp_path / "my_target_run").rename(run)
    assert not marker.exists()
    assert lightning_app.load(run, trust_code=True).pipeline.network.module.output.in_features == 4
    assert marker.exists()
    assert run_cli(*command, "heads=[]", "resume=true") == 0


def test_scikit_learn_classifier_is_compared_but_not_saved(overrides, tmp_path):
    heads = {"neighbors": KNeighborsClassifier(3), "weak": LinearClassifier(C=1e-9)}
    extra = ["model=none", "save_features=true", "heads=[]"]
    extra += ["head.tree._target_=sklearn.tree.DecisionTreeClassifier", "head.tree.max_depth=1"]
    result = lightning_app.train([*overrides, *extra], heads=heads)
    train, test = (np.load(tmp_path / f"run/features/{split}.npz") for split in ("train", "test"))
    for name, peer in {
        "neighbors": KNeighborsClassifier(3),
        "tree": DecisionTreeClassifier(max_depth=1),
    }.items():
        peer.fit(train["pixels"].reshape(len(train["labels"]), -1), train["labels"])
        scores = result.results.classifiers[name]
        assert scores.comparison_only and scores.val_accuracy > 0.3
        if name == "neighbors":  # A stump's ties depend on its seed.
            assert scores.test_accuracy == peer.score(
                test["pixels"].reshape(len(test["labels"]), -1), test["labels"]
            )
    assert result.load_predictor().classifiers == ["weak"] == [result.results.selected]
    assert not hasattr(heads["weak"], "module_")


def test_callbacks_and_loggers_run_and_each_seed_starts_afresh(overrides, tmp_path):
    given, configured = tmp_path / "given", tmp_path / "configured"
    overrides += [
        "heads=[]",
        f"trainer.callbacks=[{{_target_:tests.user_code.EpochWriter,path:'{configured}'}}]",
        "trainer.logger._target_=pytorch_lightning.loggers.CSVLogger",
        f"trainer.logger.save_dir='{tmp_path / 'csv'}'",
    ]
    torch.manual_seed(0)
    logger, callbacks = CSVLogger(tmp_path, "given csv"), [EpochWriter(given)]
    result = lightning_app.train(
        [*overrides, "repeats=2"], None, TinyNetwork(3), None, callbacks, logger
    )
    assert given.read_text() == configured.read_text() == "1212"
    for directory in (logger.log_dir, tmp_path / "csv/lightning_logs/version_1"):
        columns = read_rows(f"{directory}/metrics.csv")[0].keys()
        assert {"val/accuracy", "train/batch_loss", "softmax/test_accuracy"} <= columns
    torch.manual_seed(0)
    alone = lightning_app.train(
        [*overrides, "seed=1", f"run_dir={tmp_path / 'alone'}"], network=TinyNetwork(3)
    )
    assert drop_timings(result.runs[tmp_path / "run/seed-1"]) == drop_timings(alone.results)
    assert result.summary.seeds == [0, 1]


@pytest.mark.parametrize(
    ("create_data", "classes", "counts", "shape"),
    [
        (lambda _: create_tensors(120, 12, 1), [*map(str, range(12))], [84, 18, 18], (12, 1)),
        (
            lambda _: user_code.SamplerDataModule(),
            ["dark", "medium", "bright"],
            [38, 7, 15],
            (12, 3),
        ),
        (
            lambda _: {"train": create_tensors(), "test": create_tensors(9)},
            [*"012"],
            [51, 9, 9],
            (12, 3),
        ),
        (ImageFolder, None, [69, 15, 15], (24, 3)),
        (
            lambda root: Folder(
                DataSettings(kind="folder", root=str(root), image_size=9, val_size=5)
            ),
            None,
            [79, 5, 15],
            (9, 3),
        ),
    ],
    ids=["gray tensors", "data module", "mapping", "ImageFolder", "ImageDataModule"],
)
def test_user_data_keeps_classes_splits_and_shape(
    create_data, classes, counts, shape, photos, tmp_path
):
    overrides = [
        "model=none",
        "heads=[linear]",
        "data.split_method=shuffled",
        f"run_dir={tmp_path}",
    ]
    result = lightning_app.train(overrides, create_data(photos))
    predictor = result.load_predictor()
    assert predictor.classes == (classes or sorted(path.name for path in photos.iterdir()))
    assert list(result.results.counts.values()) == counts
    assert (predictor.manifest.image_size, predictor.manifest.channels) == shape
    assert result.results.classifiers["linear"].test_accuracy > 0.6
    assert (
        lightning_app.train([*overrides, "resume=true"], create_data(photos)).results
        == result.results
    )


def test_data_and_head_targets_work_from_command_line(tmp_path, capsys):
    targets = ("data._target_=tests.user_code.SamplerDataModule", "data.train_count=30")
    targets += ("head.own._target_=tests.user_code.CentroidHead", "model=none")
    assert run_cli("train", *targets, f"run_dir={tmp_path / 'run'}") == 0
    assert read_results(tmp_path / "run")["counts"]["test"] == 30
    images, labels = create_tensors().tensors
    predicted = lightning_app.load(tmp_path / "run", trust_code=True).predict(images)
    assert predicted == [user_code.SamplerDataModule.classes[label] for label in labels]
    config = ("train", "--config", tmp_path / "run/config.yaml")
    assert TRUST in get_error_line(capsys, *config)
    config += (TRUST,)
    assert run_cli(*config, f"run_dir={tmp_path / 'again'}") == 0
    assert drop_timings(read_results(tmp_path / "again")) == drop_timings(
        read_results(tmp_path / "run")
    )
    assert "unexpected keyword" in get_error_line(
        capsys, *config, "data.size=1", f"run_dir={tmp_path / 'x'}"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"network": TinyNetwork(5)}, r"shape \[2, 3\].*got \[2, 5\]"),
        ({"network": TinyNetwork(3, 1)}, "fails with data.channels=3"),
        ({"network": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())}, "requires_grad"),
        ({"network": "resnet18"}, "must be an nn.Module"),
        ({"heads": {"a": object()}}, "head.a"),
        ({"heads": ["rvfl"]}, "dict of estimators"),
        ({"heads": {"a.b": LinearClassifier()}}, "letters, digits"),
        ({"callbacks": [print]}, "Callback"),
        ({"callbacks": EpochWriter("")}, "takes a list"),
        ({"config_file": "absent.yaml"}, "Cannot read the config"),
        ({"datamodule": TensorDataset(torch.randn(9, 3, 8, 8), torch.arange(9))}, "normalization"),
        ({"datamodule": TensorDataset(torch.rand(9, 3, 8, 8), torch.eye(9))}, "integer or text"),
        ({"datamodule": TensorDataset(torch.rand(9, 3, 8, 8))}, "pair"),
    ],
)
def test_unusable_object_is_refused_before_training(arguments, message, tmp_path):
    with pytest.raises((errors.ConfigError, DataError), match=message):
        lightning_app.train(
            [f"run_dir={tmp_path / 'run'}"], **{"datamodule": create_tensors()} | arguments
        )
    assert not (tmp_path / "run").exists()


def test_class_defined_in_script_loads_in_another_process(tmp_path):
    script = """import json, lightning_app, torch
from tests.user_code import create_tensors
class Network(torch.nn.Sequential):
    def forward(self, images): return 2 * super().forward(images)
network = Network(torch.nn.Flatten(), torch.nn.LazyLinear(3))
overrides = ["run_dir=run", "heads=[]", "trainer.accelerator=cpu"]
result = lightning_app.train(overrides, create_tensors(), network)
print(json.dumps(result.load_predictor().predict_proba(create_tensors(6).tensors[0]).tolist()))"""
    output = start_process("-c", script, cwd=tmp_path).communicate()[0]
    predictor = lightning_app.load(tmp_path / "run", trust_code=True)
    actual = predictor.predict_proba(create_tensors(6).tensors[0])
    np.testing.assert_allclose(actual, json.loads(output), atol=1e-5)


def test_example_trains_its_network_and_compares_sca_scn(tmp_path, monkeypatch, capsys):
    source = (PROJECT / "examples/own_network.py").read_text(encoding="utf-8")
    assert len(source.splitlines()) < 40
    monkeypatch.chdir(tmp_path)
    exec(source, namespace := {"__name__": "__main__"})
    scores = namespace["result"].results.classifiers
    assert list(scores) == ["softmax", "sca_scn"]
    assert all(row.test_accuracy > 0.75 for row in scores.values())
    assert capsys.readouterr().out.count("epoch ") == 3


def test_split_that_lacks_class_keeps_its_own_labels(photos, tmp_path):
    first, *others = sorted(path.name for path in photos.iterdir())
    test_root = shutil.copytree(photos, tmp_path / "test")
    shutil.rmtree(test_root / first)
    splits = {"train": ImageFolder(photos), "test": ImageFolder(test_root)}
    lightning_app.train(["model=none", "heads=[linear]", f"run_dir={tmp_path / 'run'}"], splits)
    rows = read_rows(tmp_path / "run/samples.csv")
    assert {row["label"] for row in rows if row["split"] == "test"} == set(others)


def test_resume_accepts_same_objects_and_refuses_other_network(overrides):
    def train(width):
        network = nn.Sequential(nn.Conv2d(3, width, 12), nn.Flatten(), nn.Linear(width, 3))
        arguments = {"network": network, "heads": {"neighbors": KNeighborsClassifier()}}
        return lightning_app.train([*resume, "heads=[linear]"], create_tensors(), **arguments)

    resume = [overrides[-1], "resume=true"]
    assert train(4).results == train(4).results
    with pytest.raises(errors.ConfigError, match=r"Cannot change model\._target_"):
        train(5)


def test_checkpoint_with_callback_objects_resumes_with_trust(overrides):
    class Interrupter(EpochWriter):
        def on_train_epoch_start(self, trainer, pl_module):
            self.count = np.float64(trainer.current_epoch)
            if self.count == 1:
                raise KeyboardInterrupt

    overrides += ["model=cnn", "heads=[]", "resume=true", "data.val_size=15", "data.test_size=15"]
    with pytest.raises(KeyboardInterrupt):
        lightning_app.train(overrides, callbacks=[Interrupter(os.devnull)])
    with pytest.raises(errors.UntrustedCodeError):
        lightning_app.train(overrides)
    assert lightning_app.train(overrides, trust_code=True).results.steps == 18


def test_stored_config_does_not_grant_trust_to_its_own_pickle(overrides, capsys):
    run = lightning_app.train([*overrides, "heads=[]"], network=TinyNetwork(3)).run_directory
    resume = ("train", "--config", run / "config.yaml", f"run_dir={run}", "resume=true")
    assert TRUST in get_error_line(capsys, *resume)
    assert run_cli(*resume, TRUST) == 0
