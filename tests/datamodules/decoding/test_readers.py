import io

import numpy as np
import png
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

from datamodules.decoding import decoder
from datamodules.errors import DataError
from tests.datamodules.decoding.pictures import GRAY, RGB, SIZE, decode_bytes, scale_to


def encode_image(pixels, image_format, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_16_bit_png_holding_12_bits_keeps_contrast(pixels, has_alpha):
    values = scale_to(np.dstack([pixels, *[np.full_like(GRAY, 255)] * has_alpha]), 4095)
    writer = png.Writer(SIZE, SIZE, greyscale=pixels is GRAY, alpha=has_alpha, bitdepth=16)
    writer.write(buffer := io.BytesIO(), values.reshape(SIZE, -1).tolist())
    assert_array_equal(decode_bytes(buffer.getvalue(), 1 if pixels is GRAY else 3), pixels)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_jpeg_may_lack_end_marker_but_not_image_data(options):
    content = encode_image(RGB, "JPEG", quality=90, **options)
    expected = decode_bytes(content, 3)
    for missing_count in (1, 2):
        assert_array_equal(decode_bytes(content[:-missing_count], 3), expected)
    last_marker = max(content.rfind(marker) for marker in (b"\xff\xc4", b"\xff\xda", b"\xff\xd0"))
    lengths = np.random.default_rng(0).integers(700, len(content) - 4, 30)
    for length in (*lengths, last_marker, content.rfind(b"\xff\xc4")):
        with pytest.raises(DataError, match="damaged"):
            decode_bytes(content[:length])


def test_png_with_2_mib_color_profile_is_read():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encode_image(RGB, "PNG", icc_profile=srgb.ljust(2**21, b"\0"))
    assert_allclose(decode_bytes(content, 3), RGB, atol=1)
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20


def test_large_transparent_image_is_composited_in_strips(monkeypatch):
    rgba = Image.fromarray(np.dstack([RGB, GRAY.T])[:6, :6]).resize((400, 600))
    content = encode_image(np.asarray(rgba), "PNG")
    expected = decode_bytes(content, 3)
    monkeypatch.setattr(decoder, "MAX_COMPOSITED_PIXELS", 1000)
    monkeypatch.setattr(decoder, "MIN_REDUCED_SIZE", 200)
    monkeypatch.setattr(decoder, "STRIP_PIXELS", 10_000)
    assert_allclose(decode_bytes(content, 3), expected, atol=2)
    assert_array_equal(decode_bytes(content, 3, intensity_ranges=None), expected)


def test_memory_error_is_not_reported_as_damage(monkeypatch):
    def raise_memory_error(image):
        raise MemoryError

    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_prepare", raise_memory_error)
    with pytest.raises(DataError, match=r"^not enough memory"):
        decode_bytes(encode_image(RGB, "PNG"))


def test_animation_gives_first_frame():
    content = encode_image(GRAY, "GIF", save_all=True, append_images=[Image.fromarray(GRAY.T)])
    assert_array_equal(decode_bytes(content, page=2), GRAY)
