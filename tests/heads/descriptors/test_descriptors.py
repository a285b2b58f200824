import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2hsv
from skimage.feature import hog, local_binary_pattern

from heads.descriptors import DESCRIPTORS, compute_descriptor


def convert_to_gray(image):
    return np.asarray(Image.fromarray(image).convert("L"))


def compute_reference_drhog(image):
    gray = convert_to_gray(image).astype(float)
    gradient_y, gradient_x = np.zeros_like(gray), np.zeros_like(gray)
    gradient_y[1:-1], gradient_x[:, 1:-1] = gray[2:] - gray[:-2], gray[:, 2:] - gray[:, :-2]
    angle, magnitude = (
        np.degrees(np.arctan2(gradient_y, gradient_x)) % 180,
        np.hypot(gradient_y, gradient_x),
    )
    (step_y, step_x), blocks = np.array(gray.shape) // 4, []
    for y, x in np.ndindex(3, 3):
        block = np.s_[y * step_y : (y + 2) * step_y, x * step_x : (x + 2) * step_x]
        histogram = np.histogram(angle[block], 9, (0, 180), weights=magnitude[block])[0]
        blocks.append(histogram / (histogram.sum() + 0.01))
    return np.ravel(blocks)


def compute_reference_lbp(image):
    codes = local_binary_pattern(convert_to_gray(image), 8, 1, "nri_uniform").astype(int)
    return np.bincount(codes.ravel(), minlength=59) / codes.size


REFERENCE_IMPLEMENTATIONS = {
    "colour_histogram": lambda image: np.ravel(
        [np.histogram(plane, 32, (0, 256))[0] / plane.size for plane in image.T]
    ),
    "colour_moments": lambda image: np.r_[rgb2hsv(image).mean((0, 1)), rgb2hsv(image).std((0, 1))],
    "drhog": compute_reference_drhog,
    "hog": lambda image: hog(convert_to_gray(image), 9, np.array(image.shape[:2]) // 5, (2, 2)),
    "lbp": compute_reference_lbp,
}
REFERENCE_IMPLEMENTATIONS["mirrored_drhog"] = lambda image: np.mean(
    [REFERENCE_IMPLEMENTATIONS["drhog"](view) for view in (image, image[:, ::-1].copy())], axis=0
)


@pytest.mark.parametrize("name", DESCRIPTORS)
@given(seed=st.integers(0, 999), height=st.integers(25, 50), width=st.integers(25, 50))
def test_descriptor_matches_reference(name, seed, height, width):
    images = np.random.default_rng(seed).integers(256, size=(2, height, width, 3), dtype=np.uint8)
    actual = compute_descriptor(name, torch.tensor(images))
    assert actual.shape == (2, DESCRIPTORS[name][1])
    np.testing.assert_allclose(
        actual, [REFERENCE_IMPLEMENTATIONS[name](image) for image in images], atol=2e-5
    )


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_descriptor_handles_grayscale_constant_and_empty_batches(name, device):
    images = torch.randint(256, (3, 8, 8, 1), dtype=torch.uint8)
    images[0] = 77
    actual = compute_descriptor(name, images.to(device)).cpu()
    torch.testing.assert_close(actual, compute_descriptor(name, images.repeat(1, 1, 1, 3)))
    assert actual.isfinite().all()
    assert compute_descriptor(name, images[:0]).shape == (0, actual.shape[1])
