import numpy as np
import onnxruntime
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from datamodules.decoding.decoder import resize_to_pixels
from lightning_app.export.resize import build_resize_graph

# Older versions round their box means, and order their two passes, differently.
OLDER_PILLOW = [int(part) for part in Image.__version__.split(".")[:2]] < [13, 1]


@pytest.fixture(scope="module")
def resize():
    return onnxruntime.InferenceSession(build_resize_graph(16))


@given(height=st.integers(1, 400), width=st.integers(1, 400))
@example(height=16, width=16)
@example(height=96, width=144)
@example(height=299, width=401)
@example(height=400, width=20)
def test_onnx_resize_matches_pillow(resize, height, width):
    images = np.random.default_rng(0).integers(256, size=(2, height, width, 3), dtype=np.uint8)
    [actual] = resize.run(None, {"images": images})
    expected = [resize_to_pixels(Image.fromarray(image), 16, 3) for image in images]
    assert np.abs(actual.astype(int) - expected).max() <= (2 if OLDER_PILLOW else 0)


@pytest.mark.skipif(OLDER_PILLOW, reason="it rounds differently")
@pytest.mark.parametrize("down", range(1, 10))
def test_onnx_box_reduction_matches_pillow(resize, down):
    for across in range(1, 10):
        shape = (1, 48 * down + 1, 48 * across + 1, 3)
        images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        [[actual]] = resize.run(None, {"images": images})
        np.testing.assert_array_equal(actual, resize_to_pixels(Image.fromarray(images[0]), 16, 3))
