import re

import pytest

from lightning_app.config.compose import (
    compose_settings,
)
from lightning_app.config.unused import find_unused_settings
from lightning_app.config.validation import validate_settings
from tests.helpers import run_cli


@pytest.mark.parametrize(
    ("context", "override", "is_unused"),
    [
        ("heads=[linear]", "head.scn.max_nodes=5", True),
        ("heads=[scn]", "head.scn.max_nodes=5", False),
        ("heads=[sca_scn] head.sca_scn.prototypes=false", "head.sca_scn.candidates=5", True),
        ("heads=[sca_scn]", "head.sca_scn.candidates=5", False),
        ("heads=[bbo_mlp] head.bbo_mlp.search=null", "head.bbo_mlp.iterations=5", True),
        ("model=none", "optimizer.lr=1", True),
        ("model=none", "data.augment.flip=true", True),
        ("experiment=photos_best", "optimizer.lr=1", True),
        (
            "model=dinov2 model.mirror_average=true trainer.max_epochs=0",
            "data.augment.flip=true",
            False,
        ),
        ("model=cnn", "optimizer.lr=1", False),
        ("model=cnn", "optimizer.momentum=0.5", True),
        ("data.val_size=0", "early_stopping.patience=3", True),
        ("model=none", "prefer=kernel_elm", True),
        ("model=vgg16", "model.centred=true", True),
    ],
)
def test_settings_without_effect_are_found(context, override, is_unused):
    config, key = (
        validate_settings(compose_settings([*context.split(), override])),
        override.partition("=")[0],
    )
    assert list(find_unused_settings([key], [config], ["train"])) == [key] * is_unused


def test_settings_without_effect_in_any_compared_run_are_printed(photos, tmp_path, capsys):
    overrides = ("data=folder", f"data.root={photos}", "model=none", "heads=[linear]")
    overrides += ("head.rvfl.nodes=5", "head.scn.max_nodes=5", f"run_dir={tmp_path}")
    assert run_cli("train", *overrides, "compare={other:['heads=[rvfl]','head.linear.C=1']}") == 0
    warned = re.findall(r"Warning: (\S+) has no effect", capsys.readouterr().out)
    assert warned == ["head.scn.max_nodes", "head.linear.C"]
