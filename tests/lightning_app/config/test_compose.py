import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_app.config.compose import (
    STAGED_NETWORKS,
    apply_overrides,
    compose_settings,
    format_yaml,
)
from lightning_app.config.groups import list_choices
from lightning_app.config.validation import resolve_image_size, validate_settings
from tests.helpers import run_cli


@pytest.mark.parametrize("model", list_choices("model"))
def test_preset_passes_only_declared_keys_to_other_model(model):
    for preset in ("mccnn_sca_scn", "shadowed_svm"):
        chosen = compose_settings([f"experiment={preset}", f"model={model}"])["model"]
        assert chosen.keys() == compose_settings([f"model={model}"])["model"].keys()


def test_no_parses_as_false_before_validation():
    spelled = compose_settings(["data=folder", "model.pretrained=no", "resume=no"])
    assert spelled == compose_settings(["data=folder", "model.pretrained=false"])


def test_paths_are_not_parsed_by_hydra():
    path = "/a b/[c], ${d}=猫/'x'"
    assert compose_settings([f"data.root={path}"])["data"]["root"] == path


@pytest.mark.parametrize(
    "choice",
    [
        f"{group}={name}"
        for group in ("data", "experiment")
        for name in list_choices(group)
        if name != "custom"
    ],
)
def test_shown_config_round_trips(choice, capsys, tmp_path):
    assert run_cli("train", "--show", choice) == 0
    (tmp_path / "config.yaml").write_text(capsys.readouterr().out, encoding="utf-8")
    assert validate_settings(compose_settings([], tmp_path / "config.yaml")) == validate_settings(
        compose_settings([choice])
    )


@pytest.mark.parametrize("preset", list_choices("experiment"))
def test_chosen_network_is_never_replaced(preset):
    own = compose_settings([f"experiment={preset}"])["model"]
    for model in STAGED_NETWORKS:
        chosen = compose_settings([f"experiment={preset}", f"model={model}"])["model"]
        assert (chosen["kind"], chosen["name"]) == (
            model,
            compose_settings([f"model={model}"])["model"]["name"],
        )
    if "pretrained" in own:
        random_start = compose_settings(
            [f"experiment={preset}", "data=folder", "model.pretrained=false"]
        )
        assert random_start["model"] == own | {"pretrained": False}


def test_class_names_stay_text_in_overrides_and_files(tmp_path):
    expected = ["1.10", "1.1", "007", "1e3", "no", "null", "1_000", "猫 a", "a,b", "${x}"]
    text = "[1.10,1.1,007,1e3,no,null,1_000,猫 a,'a,b','${x}']"
    (file := tmp_path / "config.yaml").write_text(
        f"data: {{kind: folder, classes: {text}}}", encoding="utf-8"
    )
    assert validate_settings(compose_settings([], file)).data.classes == expected
    file.write_text(format_yaml(compose_settings([f"data.classes={text}"])), encoding="utf-8")
    assert validate_settings(compose_settings([], file)).data.classes == expected


@given(st.text("\\${}?a:'", min_size=1))
def test_any_path_survives_composition(name):
    settings = compose_settings([f"data.root=/{name}"])
    assert apply_overrides(settings, ["seed=1"])["data"]["root"] == f"/{name}"


@pytest.mark.parametrize(
    ("name", "expected"), [("eca_halonext26ts", 256), ("crossvit_tiny_240", 240), ("resnet50", 224)]
)
def test_timm_model_defaults_to_published_size(name, expected):
    settings = resolve_image_size(compose_settings(["model=timm", f"model.name={name}"]))
    assert validate_settings(settings).model.image_size == expected
