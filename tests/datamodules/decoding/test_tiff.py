import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from datamodules.decoding.decoder import decode_image
from datamodules.decoding.limits import AmbiguousPageError
from datamodules.errors import DataError
from tests.datamodules.decoding.pictures import GRAY, RGB, SIZE, decode_bytes, encode_tiff, scale_to


@pytest.mark.parametrize(
    ("white", "dtype"),
    [(1023, "u2"), (4095, ">u2"), (65535, "u4"), (1, "f2"), (1, "f4"), (255, "f8"), (4095, "i4")],
)
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}]
)
def test_deep_gray_rgb_and_planar_pages_match_8_bit_picture(white, dtype, options):
    gray, rgb = scale_to(GRAY, white, dtype), scale_to(RGB, white, dtype)
    assert_array_equal(decode_bytes(encode_tiff(gray, **options)), GRAY)
    assert_array_equal(decode_bytes(encode_tiff(rgb, photometric="rgb", **options), 3), RGB)
    planes = encode_tiff(
        rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options
    )
    assert_array_equal(decode_bytes(planes, 3), RGB)


@pytest.mark.parametrize(("white", "dtype"), [(255, "u1"), (65535, "u2"), (1, "f4")])
def test_white_is_zero_is_inverted(white, dtype):
    content = encode_tiff(scale_to(255 - GRAY, white, dtype), photometric="miniswhite")
    assert_array_equal(decode_bytes(content), GRAY)
    with Image.open(io.BytesIO(content)) as image:
        assert_array_equal(decode_image(image, SIZE, 1)[..., 0], GRAY)
        assert_array_equal(decode_image(image.load() and image, SIZE, 1)[..., 0], GRAY)


@pytest.mark.parametrize("missing", [np.nan, -9999, -3.4e38, 7])
def test_missing_data_is_black_and_does_not_widen_range(missing):
    values, expected = scale_to(GRAY, 1, "f4"), GRAY.copy()
    values[:8], expected[:8] = missing, 0
    assert_array_equal(
        decode_bytes(encode_tiff(values, extratags=[(42113, "s", 0, "7")])), expected
    )


@pytest.mark.parametrize(("white", "dtype"), [(255, "u1"), (4095, "u2")])
def test_orientation_and_extra_bands(white, dtype):
    bands = scale_to(np.dstack([RGB, GRAY]), white, dtype)
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    rotated = encode_tiff(np.rot90(bands), extratags=[(274, "H", 1, 6)], **options)
    assert_array_equal(decode_bytes(rotated, 3), RGB)
    alpha = GRAY[..., None] / 255
    transparent = encode_tiff(bands, photometric="rgb", extrasamples=["unassalpha"])
    assert_allclose(decode_bytes(transparent, 3), RGB * alpha + 255 * (1 - alpha), atol=1)
    with pytest.raises(DataError, match="has 7 bands"):
        decode_bytes(encode_tiff(np.dstack([bands, bands[..., :3]]), **options))


@pytest.mark.parametrize(("white", "dtype"), [(255, "u1"), (4095, "u2")])
def test_page_is_selected_and_thumbnails_are_not_counted(white, dtype):
    def encode_pages(*pages):
        with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
            for page in pages:
                writer.write(scale_to(page, white, dtype), metadata=None)
        return buffer.getvalue()

    assert_array_equal(decode_bytes(encode_pages(GRAY[:8, :8], GRAY, GRAY[::2, ::2])), GRAY)
    content = encode_pages(GRAY[:8, :8], GRAY.T, GRAY)
    with pytest.raises(AmbiguousPageError, match=r"has 2 pages.*data\.page"):
        decode_bytes(content)
    assert_array_equal(decode_bytes(content, page=2), GRAY)
    with pytest.raises(DataError, match="only 2 pages; got page=3"):
        decode_bytes(content, page=3)
    with Image.open(io.BytesIO(content)) as image:
        image.seek(1)
        assert_array_equal(decode_image(image, SIZE, 1)[..., 0], GRAY.T)


def test_page_limit_is_enforced():
    content = encode_tiff(np.zeros((10_001, 2, 2), np.uint8), photometric="minisblack")
    with pytest.raises(DataError, match="limit of 10,000 pages"):
        decode_bytes(content, page=1)


@pytest.mark.parametrize("length", [6, 20, 1000])
def test_truncated_file_raises_without_logging(length, caplog):
    with pytest.raises(DataError, match="damaged"):
        decode_bytes(encode_tiff(scale_to(GRAY, 4095))[:length])
    assert not caplog.records


def test_legacy_decoding_keeps_first_page_and_fixed_white_level():
    values = scale_to(np.stack([GRAY, GRAY.T]), 4095)
    content = encode_tiff(values, photometric="miniswhite")
    assert_array_equal(decode_bytes(content, intensity_ranges=None), (values[0] / 257).round())
    float_rgb = encode_tiff(scale_to(RGB, 1, "f4"), photometric="rgb")
    assert_array_equal(decode_bytes(float_rgb, 3, intensity_ranges=None), RGB)
    with pytest.raises(DataError):
        decode_bytes(float_rgb, intensity_ranges=None, pillow_only=True)
