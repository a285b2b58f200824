import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.inputs import generate_embeddings
from heads import ELMLRFClassifier
from heads.elm_lrf.filters import RandomFilters, orthogonalize
from heads.elm_lrf.fitted import CONTRAST_FLOOR, Geometry, compute_pooled_responses, pool_windows
from heads.elm_lrf.proxy import FilterProxy

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:500], DIGITS.target[:500]
PAPER = {"filters": "random", "maps": 6, "field": 3, "pool_reach": 1, "pool_stride": 1, "C": 0.5}


def compute_paper_features(image, filters, reach):
    features = []
    for kernel in filters:
        squares = correlate2d(image, kernel[0], "valid") ** 2
        window = np.ones((2 * reach + 1, 2 * reach + 1))
        features.append(np.sqrt(correlate2d(squares, window, "same")))
    return np.stack(features, axis=-1).ravel()


@pytest.mark.parametrize("count", [100, 500], ids=["dual", "primal"])
def test_paper_settings_match_reference_implementation(count):
    head = ELMLRFClassifier(search=None, augment="none", random_state=0, **PAPER)
    head.fit(IMAGES[:count], LABELS[:count])
    features = np.array(
        [compute_paper_features(image / 16, head.module_.filters, 1) for image in IMAGES]
    )
    reference = Ridge(1 / 0.5).fit(features[:count], np.eye(10)[LABELS[:count]])
    scores = head.module_.scores(torch.tensor(IMAGES).flatten(1))
    np.testing.assert_allclose(scores, reference.predict(features), atol=1e-3)


@given(st.integers(1, 40), st.integers(1, 40))
def test_orthogonalize_handles_tall_and_wide_matrices(count, values):
    filters = orthogonalize(torch.randn(count, values, generator=torch.Generator().manual_seed(0)))
    product = filters @ filters.T if count <= values else filters.T @ filters
    torch.testing.assert_close(product, torch.eye(len(product)), atol=1e-4, rtol=0)


def test_normalized_responses_match_explicit_patch_normalization():
    torch.manual_seed(0)
    images, filters, offsets = torch.rand(2, 3, 6, 7), torch.randn(4, 3, 3, 3), torch.randn(4)
    filters -= filters.mean(dim=(1, 2, 3), keepdim=True)
    patches = torch.nn.functional.unfold(images, 3).mT
    variance, mean = torch.var_mean(patches, dim=2, keepdim=True, correction=0)
    expected = ((patches - mean) / (variance + CONTRAST_FLOOR).sqrt()) @ filters.flatten(1).T
    actual = compute_pooled_responses(images, filters, offsets, Geometry(6, 7, 3, 0, 1, 1, 1, 0))
    torch.testing.assert_close(actual, (expected + offsets).relu(), atol=1e-3, rtol=0)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 4), st.integers(1, 6))
def test_strided_pooling_matches_centered_subsample_of_dense_pooling(height, width, reach, stride):
    maps = np.random.default_rng(0).random((height, width))
    dense = correlate2d(np.pad(maps, reach), np.ones((2 * reach + 1,) * 2), "valid")
    expected = dense[(height - 1) % stride // 2 :: stride, (width - 1) % stride // 2 :: stride]
    geometry = Geometry(height, width, 1, reach, stride, 0, 0, 0)
    actual = pool_windows(torch.tensor(maps)[None, :, :, None], geometry)
    np.testing.assert_allclose(actual.flatten(), expected.ravel())


def test_embedding_accuracy_is_close_to_logistic_regression():
    train, test = (
        generate_embeddings(1500, 300, 8, seed=0),
        generate_embeddings(1500, 300, 8, seed=1),
    )
    reference = LogisticRegression(C=0.1, max_iter=300).fit(*train).score(*test)
    assert ELMLRFClassifier(search=None, random_state=0).fit(*train).score(*test) > reference - 0.05


def test_second_moment_features_match_convolution():
    torch.manual_seed(0)
    proxy = FilterProxy(torch.rand(5, 1, 20, 17), 4, Geometry(20, 17, 1, 3, 1, 0, 0, 0))
    filters = RandomFilters((1, 4, 4)).build_filters(torch.randn(3, 7, 16))
    by_moments, proxy.moments = proxy.compute_features(*filters), None
    torch.testing.assert_close(by_moments, proxy.compute_features(*filters), atol=1e-4, rtol=1e-4)


def test_searched_filters_are_kept_only_if_holdout_error_improves():
    outcomes = set()
    for seed in range(8):
        # With few filters a search helps; on random labels it can only fit noise.
        labels = LABELS if seed < 2 else np.random.default_rng(seed).permutation(LABELS)
        options = PAPER | {"maps": 2, "augment": "none", "random_state": seed}
        searched = ELMLRFClassifier(**options).fit(IMAGES, labels)
        unsearched = ELMLRFClassifier(search=None, **options).fit(IMAGES, labels)
        is_kept = searched.details_["search_kept"]
        assert searched.curves_["search_cost"][-1] < searched.curves_["search_cost"][0]
        assert torch.equal(searched.module_.filters, unsearched.module_.filters) != is_kept
        outcomes.add(is_kept)
    assert outcomes == {0, 1}


@pytest.mark.parametrize("options", [{"maps": 32}, PAPER | {"augment": "paper"}])
def test_fit_accepts_every_image_layout(options, device):
    options = options | {"iterations": 2, "random_state": 0, "device": device}
    head = ELMLRFClassifier(**options).fit(IMAGES, LABELS)
    flattened_head = ELMLRFClassifier(image_shape=(8, 8, 1), **options).fit(
        DIGITS.data[:500], LABELS
    )
    assert head.score(DIGITS.images[500:], DIGITS.target[500:]) > 0.75
    assert (
        head.predict(IMAGES[..., None]) == flattened_head.predict(DIGITS.data[:500])
    ).mean() > 0.99
    with pytest.raises(ValueError, match="Expected images of"):
        head.predict(IMAGES.reshape(-1, 4, 16))
