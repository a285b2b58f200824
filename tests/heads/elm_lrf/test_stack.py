from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

from heads import ELMLRFClassifier
from heads.elm_lrf.stack import SQUARED_LENGTH_FLOOR, apply_layers
from heads.elm_lrf.stack_layers import SETTING_COUNT, StackPlan

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images, DIGITS.target
OPTIONS = {"inner_maps": [16], "maps": 12, "pool_stride": 2, "pool_grid": 2, "random_state": 0}


def compute_reference_output(layer, image):
    """One layer on one `[height, width, channels]` image, position by position."""
    whitening, offsets, exponent, filters, rows, columns = (t.numpy() for t in layer[:6])
    size = whitening.shape[2]
    padded = np.pad(image, [(size // 2, size // 2)] * 2 + [(0, 0)])
    pooled = np.zeros((len(rows), len(columns), filters.shape[1]))
    for y, x in np.ndindex(rows.shape[1], columns.shape[1]):
        patch = np.einsum("kcij,ijc", whitening, padded[y : y + size, x : x + size]) + offsets
        patch *= np.sqrt(patch @ patch + SQUARED_LENGTH_FLOOR) ** (exponent - 1)
        weights = np.outer(rows[:, y], columns[:, x])[:, :, None]
        pooled += weights * np.maximum(patch @ filters, 0) ** 2
    return np.sqrt(pooled) if layer.projection is None else pooled**0.5 @ layer.projection.numpy()


@given(
    st.integers(2, 9), st.integers(1, 9), st.integers(1, 5), st.integers(1, 3), st.integers(0, 99)
)
def test_layers_match_a_reference_implementation(height, width, field_size, stride, seed):
    generator = torch.Generator().manual_seed(seed)
    images = torch.randn(12, height, width, 3, generator=generator)
    position = (6 * torch.rand(SETTING_COUNT, generator=generator) - 3).tolist()
    layers = StackPlan([5, 4], field_size, stride, 2).draw_layers(images, position, generator)
    expected = images[0].numpy()
    for layer in layers:
        expected = compute_reference_output(layer, expected)
        np.testing.assert_allclose(layer.row_weights.sum(dim=1), 1, atol=1e-3)
    np.testing.assert_allclose(apply_layers(layers, images)[0], expected, atol=2e-3, rtol=2e-3)


def test_whitened_patches_are_centered_and_uncorrelated():
    images = torch.tensor(IMAGES[:300, :, :, None]).float()
    layer = StackPlan([4, 4], 3, 2, 2).draw_layers(images, [0] * 7, torch.Generator())[0]
    patches = torch.conv2d(images.permute(0, 3, 1, 2), layer.whitening, layer.offsets)
    rows = patches.permute(0, 2, 3, 1).flatten(0, 2)
    moments = rows.T @ rows / len(rows)
    torch.testing.assert_close(moments, moments.diag().diag(), atol=1e-4, rtol=0)
    assert rows.mean(dim=0).abs().max() < 1e-4 and moments.trace() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("row_count", "block_size", "block_count"),
    [(100, 48, 1), (30, 30, 1), (100, 16, 3)],
    ids=["primal", "dual", "blocks"],
)
def test_blocks_match_ridge_regression_on_the_residual(row_count, block_size, block_count):
    head = ELMLRFClassifier(search=None, block_size=block_size, C=5, **OPTIONS)
    module = head.fit(IMAGES[:row_count], LABELS[:row_count]).module_
    images = torch.tensor(IMAGES[:200, :, :, None]).float() - module.mean
    views = [apply_layers(module.get_layers(), view) for view in (images, images.flip(2))]
    features, expected = (sum(views) / 2).numpy(), np.zeros((200, 10))
    strength = features[:row_count].var(axis=0).sum() / 5
    for block in np.split(features, block_count, axis=3):
        design, residual = block.reshape(200, -1), (np.eye(10)[LABELS[:200]] - expected)[:row_count]
        expected += Ridge(strength).fit(design[:row_count], residual).predict(design)
    np.testing.assert_allclose(module.scores(torch.tensor(DIGITS.data[:200])), expected, atol=5e-3)


@pytest.mark.parametrize("scale", [2.0**-14, 2.0**14])
def test_predictions_do_not_depend_on_the_scale_or_the_batch(scale, device):
    head = ELMLRFClassifier(search=None, device=device, **OPTIONS)
    expected = head.fit(IMAGES[:300], LABELS[:300]).predict_proba(IMAGES[300:340])
    head.fit(scale * IMAGES[:300], LABELS[:300])
    actual = [head.predict_proba(scale * image[None])[0] for image in IMAGES[300:340]]
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_filters_are_distinct_if_they_outnumber_the_usual_sample():
    generator = torch.Generator().manual_seed(0)
    images, plan = torch.randn(10, 8, 8, 3, generator=generator), StackPlan([200], 3, 2, 2)
    [layer] = replace(plan, patch_count=100).draw_layers(images, [0] * SETTING_COUNT, generator)
    assert layer.filters.unique(dim=1).shape[1] == 200


def test_search_finds_that_only_the_color_matters(device):
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    images = rng.normal(size=(600, 12, 12, 3)) + 0.15 * np.eye(3)[labels][:, None, None]
    options = OPTIONS | {"population": 6, "iterations": 10, "device": device}
    searched, unsearched = (
        ELMLRFClassifier(search=search, **options).fit(images[:200], labels[:200])
        for search in ("pso", None)
    )
    assert searched.details_["search_kept"]
    test = images[200:], labels[200:]
    assert searched.score(*test) > unsearched.score(*test) + 0.05


def test_search_that_is_not_kept_changes_nothing():
    outcomes = set()
    for seed in range(6):
        labels = np.random.default_rng(seed).permutation(LABELS[:100])
        options = OPTIONS | {"population": 3, "iterations": 1, "random_state": seed}
        searched, unsearched = (
            ELMLRFClassifier(search=search, **options).fit(IMAGES[:100], labels)
            for search in ("pso", None)
        )
        outcomes.add(is_kept := searched.details_["search_kept"])
        assert torch.equal(searched.module_.weight, unsearched.module_.weight) != is_kept
    assert outcomes == {0, 1}


@pytest.mark.parametrize("options", [{"filters": "random"}, {"augment": "paper"}])
def test_settings_of_the_paper_are_refused(options):
    with pytest.raises(ValueError, match="inner_maps must be empty"):
        ELMLRFClassifier(**OPTIONS, **options).fit(IMAGES[:20], LABELS[:20])
