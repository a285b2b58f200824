"""The methods through which the application uses a head without knowing its class."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import heads
from heads.shadowed_svm.thresholds import compute_acceptance_thresholds
from tests.heads.digits import X, Y

FEATURES = torch.tensor(X)


@pytest.fixture(scope="module")
def two_stage_module():
    return heads.ShadowedSVMClassifier(blends=None, random_state=0).fit(X[:300], Y[:300]).module_


def test_fitted_modules_do_not_import_scikit_learn():
    script = "import sys, heads.kinds; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=Path(heads.__file__).parents[1], check=True)


def test_default_hooks_have_no_effect():
    head = heads.LinearClassifier()
    head.check_settings(["embedding"])
    head.set_input_shapes({"embedding": (64,)})
    assert head.get_params() == heads.LinearClassifier().get_params()
    module = head.fit(X, Y).module_
    assert head.build_test_variants(module, FEATURES) == {}
    assert module.predict_first_stage(FEATURES) is None
    assert module.get_branch_overrides() == []


@pytest.mark.parametrize(
    ("head", "input_names", "parameter_name"),
    [
        (heads.ELMLRFClassifier(), ["hog"], "inputs"),
        (heads.ELMLRFClassifier(), ["pixels", "hog"], "inputs"),
        (heads.ELMLRFClassifier(search_options={"elites": 1}), ["pixels"], "search_options"),
        (heads.SCNClassifier(search_options={"amplitude": "x"}), ["hog"], "search_options"),
        (heads.ShadowedSVMClassifier(stage_one="given"), ["probabilities"], "inputs"),
        (heads.ShadowedSVMClassifier(stage_one="given"), ["hog", "probabilities"], "inputs"),
    ],
)
def test_check_settings_error_starts_with_parameter_name(head, input_names, parameter_name):
    with pytest.raises(ValueError, match=f"^{parameter_name}"):
        head.check_settings(input_names)


def test_check_settings_accepts_valid_inputs():
    heads.ELMLRFClassifier().check_settings(("feature_map",))
    heads.ShadowedSVMClassifier().check_settings(["pixels"])
    heads.ShadowedSVMClassifier(stage_one="given").check_settings(["probabilities", "hog"])


def test_set_input_shapes_sets_layout_parameters():
    elm, svm = heads.ELMLRFClassifier(), heads.ShadowedSVMClassifier()
    elm.set_input_shapes({"pixels": (8, 6, 3)})
    svm.set_input_shapes({"drhog": (81,), "embedding": (64,), "lbp": (59,), "hog": (576,)})
    assert (elm.image_shape, svm.descriptor_columns) == ((8, 6, 3), 59 + 576)


def test_test_thresholds_variant_is_copy_with_new_thresholds(two_stage_module):
    original_thresholds = two_stage_module.thresholds.clone()
    assert heads.ShadowedSVMClassifier().build_test_variants(two_stage_module, FEATURES) == {}
    head = heads.ShadowedSVMClassifier(test_thresholds_row=True, shadow="count")
    variant = head.build_test_variants(two_stage_module, FEATURES)["test_thresholds"]
    probabilities = two_stage_module.compute_first_stage_probabilities(FEATURES)
    assert torch.equal(variant.thresholds, compute_acceptance_thresholds(probabilities, "count"))
    assert torch.equal(two_stage_module.thresholds, original_thresholds)


def test_branch_overrides_force_each_branch(two_stage_module):
    uncertain_fractions = []
    for override in two_stage_module.get_branch_overrides():
        module = type(two_stage_module)(**two_stage_module.state_dict() | override)
        class_indices, is_uncertain = module.predict_first_stage(FEATURES)
        assert (class_indices == module(FEATURES).argmax(dim=1))[~is_uncertain].all()
        uncertain_fractions.append(is_uncertain.float().mean().item())
    assert uncertain_fractions == [1, 0]
