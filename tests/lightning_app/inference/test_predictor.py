import io
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import lightning_app
from datamodules.errors import DataError
from datamodules.inputs import convert_to_image
from tests.helpers import CLASSES, save_image


def test_images_in_memory_match_their_files(trained, tmp_path):
    model, exif = lightning_app.load(trained), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = save_image(tmp_path / "upright.png", 0, size=(90, 70))
    picture, pixels = Image.open(upright).copy(), np.asarray(Image.open(upright))
    for suffix in ("png", "jpg", "tif", "webp"):
        picture.rotate(90, expand=True).save(file := tmp_path / f"turned.{suffix}", exif=exif)
        for opened in (Image.open(file), Image.open(io.BytesIO(file.read_bytes()))):
            assert np.array_equal(
                *(model.predict_proba(source, "linear") for source in (opened, file))
            )
            assert sorted(np.asarray(opened).shape) == [3, 70, 90]
    expected = model.predict_proba(upright, "linear")
    turned = Image.open(tmp_path / "turned.png").convert("RGB")
    for one in (turned, pixels, pixels / 255, pixels.astype(np.uint16) * 257, torch.tensor(pixels)):
        assert np.array_equal(model.predict_proba(one, "linear"), expected)

    def refilled():
        frame = pixels.copy()
        yield frame
        frame[:] = 0
        yield frame

    both = model.predict_proba(np.stack([pixels, 0 * pixels]), "linear")
    assert np.array_equal(model.predict_proba(refilled(), "linear"), both)
    assert not np.allclose(*both) and model.predict_proba([]).shape == (0, 3)
    assert model.decide(pixels[..., 0]) == model.decide(picture.getchannel("R"))
    for bad in (
        pixels.transpose(2, 0, 1),
        pixels - 300.0,
        pixels * np.nan,
        pixels[:0],
        b"x",
        None,
        io.StringIO("x"),
    ):
        with pytest.raises(DataError, match="Image 1: "):
            model.predict([pixels, bad])


def test_stream_has_bounded_read_ahead(trained, photos, monkeypatch):
    monkeypatch.setattr("datamodules.decoding.decoder.count_usable_cores", lambda: 2)
    paths = iter([photos / CLASSES[0] / "0.png"] * 5000)
    assert len(list(islice(lightning_app.load(trained).stream(paths), 3))) == 3
    assert len(list(paths)) > 4500


def test_bytes_streams_directories_and_channel_first_tensors_match_paths(trained, photos):
    predictor = lightning_app.load(trained)
    paths = predictor.list_images(photos)
    assert paths == sorted(photos.rglob("*.png"))
    expected = predictor.predict_proba(paths, "linear")
    tensors = torch.tensor(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2)
    contents = [path.read_bytes() for path in paths]
    for images in (
        photos,
        [str(photos)],
        contents,
        map(io.BytesIO, contents),
        tensors,
        tensors / 255,
    ):
        np.testing.assert_array_equal(predictor.predict_proba(images, "linear"), expected)
    with paths[0].open("rb") as file:
        for image in (contents[0], file, tensors[0]):
            np.testing.assert_allclose(
                predictor.predict_proba(image, "linear"), expected[:1], atol=1e-4
            )


def test_threads_sharing_predictor_get_their_own_results(trained, photos, device):
    predictor = lightning_app.load(trained, device)
    paths = predictor.list_images(photos)
    jobs = [(paths[start::9], name) for start in range(9) for name in predictor.classifiers]
    expected = [predictor.predict_proba(*job) for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda job: predictor.predict_proba(*job), jobs)), expected
        )


def test_floats_that_overshoot_after_resizing_keep_their_scale():
    pattern = (torch.arange(64).view(1, 1, 8, 8) % 3 == 0).float()
    [resized] = torch.nn.functional.interpolate(pattern, (20, 20), mode="bicubic")
    assert resized.max() > 1 and resized.min() < 0
    expected = (255 * resized[0]).round().clamp(0, 255)
    np.testing.assert_array_equal(convert_to_image(resized), expected)
