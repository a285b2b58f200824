import pytest

from lightning_app.config.adaptation import adapt_settings
from lightning_app.config.compose import compose_settings


def test_folder_data_selects_photo_preset_for_staged_networks():
    assert compose_settings(["data=folder", "model=resnet18"])["model"]["freeze"] == 4
    assert compose_settings(["data=folder", "model=mobilenet_v2"])["model"]["probe"]
    assert compose_settings(["data=folder", "model=mccnn"])["adapt"] is None
    assert compose_settings(["data=folder", "model=timm"])["model"]["freeze"] == "none"
    assert compose_settings(["data=folder", "model.pretrained=false"])["model"]["freeze"] == "none"


@pytest.mark.parametrize(
    ("overrides", "on_gpu", "images", "expected"),
    [
        ([], False, 100, ("all", 0, 5)),
        ([], True, 100, ("all", 0, 5)),
        ([], False, 5000, (4, 4, None)),
        ([], True, 5000, ("none", 10, None)),
        (["trainer.max_epochs=7"], True, 100, ("none", 7, None)),
        (["cross_validation=10"], True, 100, ("all", 0, 10)),
        (["model.freeze=2"], False, 100, (2, 4, None)),
        (["heads=[shadowed_svm]"], False, 100, ("all", 0, 5)),
    ],
)
def test_adaptation_keeps_user_settings(overrides, on_gpu, images, expected):
    found, _ = adapt_settings(
        compose_settings(["data=folder", "model=resnet18", *overrides]), on_gpu, images
    )
    chosen = (found["model"]["freeze"], found["trainer"]["max_epochs"], found["cross_validation"])
    assert chosen == expected
