import struct
import sys
import zlib

import numpy as np
import png
import pytest
import torch
from PIL import Image, ImageCms

from datamodules.decoding import decoder
from datamodules.decoding.decoder import Decoder, decode_image
from datamodules.errors import DataError
from datamodules.parallel import can_fork
from tests.helpers import save_image

IMAGE = np.zeros((32, 32, 3), np.uint8)
IMAGE[:16, :16], IMAGE[:16, 16:], IMAGE[16:, :16] = (200, 40, 40), (40, 200, 40), 230


def assert_decodes_to(path, expected, tolerance=0):
    centers = np.s_[4::8, 4::8]  # Away from edges, which lossy codecs blur.
    np.testing.assert_allclose(
        decode_image(path, 32, 3)[centers], expected[centers], atol=tolerance
    )


@pytest.mark.parametrize(
    ("name", "image_format", "mode"),
    [
        *[
            (f"a.{image_format}", image_format, "RGB")
            for image_format in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
        ],
        ("a.jpg", "PNG", "RGBA"),
        ("a.jfif", "JPEG", "CMYK"),
        ("a.tif", "TIFF", "CMYK"),
    ],
)
def test_format_and_mode_are_decoded(tmp_path, name, image_format, mode):
    options = {} if image_format == "TIFF" else {"quality": 95}
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / name, image_format, **options)
    assert_decodes_to(tmp_path / name, IMAGE, 8)


@pytest.mark.parametrize("depth", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("has_color_key", [False, True])
def test_gray_png_is_scaled_to_8_bits(tmp_path, depth, has_color_key):
    max_value = 2**depth - 1
    values = np.random.default_rng(0).integers(max_value + 1, size=(32, 32))
    key = int(values[values < max_value][0]) if has_color_key else None
    with open(tmp_path / "a.png", "wb") as file:
        png.Writer(32, 32, greyscale=True, bitdepth=depth, transparent=key).write(
            file, values.tolist()
        )
    expected = np.where(values == key, 255, values * 255 / max_value)
    np.testing.assert_allclose(decode_image(tmp_path / "a.png", 32, 1)[..., 0], expected, atol=1)


@pytest.mark.parametrize("depth", [8, 16])
def test_color_key_is_composited_over_white(tmp_path, depth):
    values = IMAGE.astype(int) * (2**depth - 1) // 255
    with open(tmp_path / "a.png", "wb") as file:
        writer = png.Writer(
            32, 32, greyscale=False, bitdepth=depth, transparent=tuple(values[0, 0].tolist())
        )
        writer.write(file, values.reshape(32, -1).tolist())
    expected = IMAGE.copy()
    expected[:16, :16] = 255
    assert_decodes_to(tmp_path / "a.png", expected)


@pytest.mark.parametrize(("mode", "color"), [("RGBA", (0, 0, 0, 51)), ("LA", (0, 51))])
def test_alpha_is_composited_over_white(tmp_path, mode, color):
    Image.new(mode, (9, 9), color).save(tmp_path / "a.png")
    assert (decode_image(tmp_path / "a.png", 8, 3) == 204).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    rotation_count, is_mirrored = (
        {2: 0, 3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}[orientation],
        orientation in (2, 4, 5, 7),
    )
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(
        np.rot90(IMAGE[:, ::-1] if is_mirrored else IMAGE, rotation_count)
    ).resize((256, 384), Image.Resampling.NEAREST)
    stored.save(tmp_path / f"a.{suffix}", exif=exif)
    assert_decodes_to(tmp_path / f"a.{suffix}", IMAGE, 10)


def test_color_profile_is_applied_unless_damaged(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    for profile, expected in ((swapped, IMAGE[..., [1, 0, 2]]), (b"nonsense", IMAGE)):
        Image.fromarray(IMAGE).save(tmp_path / "a.png", icc_profile=profile)
        assert_decodes_to(tmp_path / "a.png", expected, 2)


def test_wide_image_is_not_cropped(tmp_path):
    Image.fromarray(IMAGE).resize((3000, 32), Image.Resampling.NEAREST).save(tmp_path / "a.png")
    assert_decodes_to(tmp_path / "a.png", IMAGE)


def test_unreadable_file_error_states_cause(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    Image.effect_noise((200, 200), 50).save(tmp_path / "whole.jpg")
    Image.new("L", (1, 1)).save(tmp_path / "small.png")
    small = (tmp_path / "small.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + small[24:29]
    cases = {
        "empty": b"",
        "truncated": (tmp_path / "whole.jpg").read_bytes()[:3000],
        "supported format": b"<html>404</html>",
        "pip install pi-heif": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
        "300 megapixels": small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:],
    }
    for cause, content in cases.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(DataError, match=cause):
            decode_image(tmp_path / "a.jpg", 32, 3)
    with pytest.raises(DataError, match="No such file"):
        decode_image(tmp_path / "absent.jpg", 32, 3)


def test_processes_match_threads_and_preserve_random_state(tmp_path, monkeypatch):
    paths = [save_image(tmp_path / f"{seed}.bmp", seed) for seed in range(6)]
    paths[3].write_bytes(b"")
    expected, state = list(Decoder(8, 3).decode_all(paths)), torch.get_rng_state()
    monkeypatch.setattr(decoder, "count_usable_cores", lambda: 2)
    monkeypatch.setattr(decoder, "MIN_FILES_PER_PROCESS", 3)
    monkeypatch.setattr(decoder, "PROCESS_TASK_BYTES", 200)
    monkeypatch.setattr(decoder, "map_in_threads", None if can_fork() else decoder.map_in_threads)
    np.testing.assert_equal(list(Decoder(8, 3).decode_all(paths)), expected)
    assert expected[3] == "the file is empty"
    assert torch.equal(torch.get_rng_state(), state)
