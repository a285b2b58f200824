import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError
from torch.utils.data import StackDataset

from datamodules.adapter import DatasetAdapter
from datamodules.decoding.intensity import Intensity, estimate_ranges
from datamodules.folder import Folder
from datamodules.settings import DataSettings
from tests.datamodules.decoding.pictures import scale_to

# Every fourth image is so dim that its own range has fewer bits than the data set's.
PIXELS = np.random.default_rng(0).integers(256, size=(16, 16, 16), dtype=np.uint8)
PIXELS[::4] //= 8


def create_settings(**values):
    defaults = {"kind": "folder", "image_size": 16, "channels": 1, "split_method": "shuffled"}
    return DataSettings(**defaults | values)


def write_images(root, images):
    for index, values in enumerate(images):
        (directory := root / "ab"[index >= 8]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(directory / f"{index:02}.tif", values)


def load_directory(root, **values):
    data = Folder(create_settings(root=str(root), **values))
    data.setup()
    return data


def get_pixels(data):
    return data.samples.images[data.samples.rows][..., 0]


@pytest.mark.parametrize(("white", "dtype"), [(1023, "u2"), (2047, "i2"), (4095, "u2"), (1, "f4")])
def test_data_set_matches_8_bit_pictures_despite_hot_pixel(white, dtype, tmp_path):
    values, expected = scale_to(PIXELS, white, dtype), PIXELS.copy()
    values[:, 0, 0], expected[:, 0, 0] = 30_000, 255
    write_images(tmp_path, values)
    for _ in ("cold cache", "warm cache"):
        data = load_directory(tmp_path)
        assert_array_equal(get_pixels(data), expected)
    assert list(data.intensity_ranges.values()) == [(0, white)]
    assert f"0 as black and {white} as white" in data.samples.notes[-1]


def test_mixed_sample_types_each_get_their_range(tmp_path):
    formats = [(255, "u1"), (4095, "u2"), (1, "f4")]
    write_images(tmp_path, [scale_to(image, *formats[i % 3]) for i, image in enumerate(PIXELS)])
    assert_array_equal(get_pixels(load_directory(tmp_path)), PIXELS)


def test_test_images_do_not_affect_range_and_are_reported(tmp_path):
    write_images(tmp_path / "train", scale_to(PIXELS, 1023))
    write_images(tmp_path / "test", scale_to(PIXELS[:, ::-1], 65535))
    data = load_directory(tmp_path)
    assert data.intensity_ranges == {"integer": (0, 1023)}
    assert "from 16 of them" in data.samples.notes[-1]


def test_other_range_changes_neither_shared_samples_nor_thumbnails(tmp_path):
    write_images(tmp_path, values := scale_to(PIXELS, 4095))
    data = Folder(create_settings(root=str(tmp_path)))
    data.set_samples(samples := data.read())
    assert not samples.notes
    explicit = load_directory(tmp_path, intensity_range=(1000, 3000))
    assert_allclose(get_pixels(explicit), (values.clip(1000, 3000) - 1000) * 0.1275, atol=0.5001)
    for other in (data.samples, explicit.samples):
        assert_array_equal(other.thumbnails[other.rows], samples.thumbnails[samples.rows])
    data.set_intensity_ranges(None)
    assert_array_equal(get_pixels(data), (values / 257).round())


def test_dataset_of_arrays_gets_range_of_training_items():
    dataset = StackDataset(scale_to(PIXELS, 4095), torch.arange(16) % 2)
    data = DatasetAdapter(lambda: dataset, create_settings(), 0, 16)
    data.setup()
    assert data.intensity_ranges == {"integer": (0, 4095)}
    assert_array_equal(get_pixels(data), PIXELS)


def test_estimated_range_contains_values_and_keeps_contrast():
    rng = np.random.default_rng(0)
    for _ in range(300):
        low, high = np.sort(rng.normal(size=2) * 10 ** rng.uniform(-3, 7))
        [(black, white)] = estimate_ranges([Intensity("float", low, high, 0, 1)]).values()
        assert black - 0.05 * (white - black) <= low < high <= white + 0.05 * (white - black)
        assert high - low >= (white - black) / 4


@pytest.mark.parametrize("value", [[5, 5], [9, 1], [1], "auto", [0, float("inf")]])
def test_invalid_range_is_refused(value):
    with pytest.raises(ValidationError, match="BLACK below WHITE"):
        create_settings(intensity_range=value)
