"""Headway must leave Pillow's process-wide settings as the host program set them."""

import os
import struct
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager

import pytest
from PIL import Image

from datamodules.decoding.decoder import MAX_PIXELS, PILLOW_SCOPE, Decoder, decode_image
from datamodules.errors import DataError
from datamodules.sources.files import find_images

HOST_MAX_PIXELS = 100
HOST_PROGRAM = """
import sys, warnings
from PIL import Image
Image.MAX_IMAGE_PIXELS = 100
import lightning_app, lightning_app.inference.predictor, datamodules.catalog
assert not any("PIL" in str(entry) for entry in warnings.filters), warnings.filters
filters = list(warnings.filters)
assert len(lightning_app.load(sys.argv[1]).predict([sys.argv[2]])) == 1
assert warnings.filters == filters, [entry for entry in warnings.filters if entry not in filters]
print(Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN)
"""


@pytest.fixture(autouse=True)
def host_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", HOST_MAX_PIXELS)


@contextmanager
def hold_scope_in_thread():
    entered, may_exit = threading.Event(), threading.Event()

    def hold_scope():
        with PILLOW_SCOPE:
            entered.set()
            may_exit.wait()

    thread = threading.Thread(target=hold_scope)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        may_exit.set()
        thread.join()


def test_import_and_predict_keep_host_settings(trained, tmp_path):
    Image.new("RGB", (64, 64)).save(path := tmp_path / "a.png")
    command = [sys.executable, "-c", HOST_PROGRAM, trained, path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("100 False\n", "")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "gif", "webp"])
def test_host_limit_does_not_apply_to_decoding(tmp_path, suffix):
    Image.new("RGB", (64, 64), "white").save(path := tmp_path / f"a.{suffix}")
    filters = list(warnings.filters)
    assert [image.pixels.min() for image in Decoder(8, 3).decode_all([path] * 50)] == [255] * 50
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (HOST_MAX_PIXELS, filters)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [17_321, 30_000])
def test_oversized_header_is_listed_and_refused_without_warning(tmp_path, side):
    Image.new("L", (8, 8)).save(path := tmp_path / "no_suffix", "JPEG")
    frame_header = b"\xff\xc0\x00\x0b\x08"
    old, new = (frame_header + struct.pack(">HH", value, value) for value in (8, side))
    path.write_bytes(path.read_bytes().replace(old, new))
    (tmp_path / "notes").write_text("not an image")
    assert find_images(tmp_path) == [("no_suffix",)]
    with pytest.raises(DataError, match="limit of 300 megapixels"):
        decode_image(path, 8, 1)
    assert Image.MAX_IMAGE_PIXELS == HOST_MAX_PIXELS


def test_overrides_last_until_last_scope_exits():
    filters = list(warnings.filters)
    with hold_scope_in_thread():
        decode_image(Image.new("L", (8, 8)), 8, 1)
        assert Image.MAX_IMAGE_PIXELS == MAX_PIXELS
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (HOST_MAX_PIXELS, filters)


def test_host_changes_during_scope_are_kept():
    filter_count = len(warnings.filters)
    with hold_scope_in_thread():
        Image.MAX_IMAGE_PIXELS = 7
        warnings.simplefilter("error", BytesWarning)
    assert Image.MAX_IMAGE_PIXELS == 7 and len(warnings.filters) == filter_count + 1
    assert warnings.filters[0] == ("error", None, BytesWarning, None, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_decodes_and_has_host_limit(tmp_path):
    Image.new("L", (64, 64), 9).save(path := tmp_path / "a.png")
    with hold_scope_in_thread():
        if not (child_id := os.fork()):
            exit_code = 1
            try:
                exit_code = int(
                    (decode_image(path, 8, 1).max(), Image.MAX_IMAGE_PIXELS) != (9, 100)
                )
            finally:
                os._exit(exit_code)
    assert os.waitpid(child_id, 0)[1] == 0
