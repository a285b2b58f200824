import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import encaps, uid

from datamodules.decoding.decoder import has_image_header
from datamodules.decoding.limits import AmbiguousPageError
from datamodules.errors import DataError
from tests.datamodules.decoding.pictures import GRAY, RGB, decode_bytes, scale_to


def create_dataset(values=None, photometric="MONOCHROME2", bit_count=12, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if values is not None:
        dataset.set_pixel_data(values, photometric, bit_count)
    dataset.update(attributes)
    return dataset


def encode_dataset(dataset):
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def test_rescale_and_padding_are_applied():
    stored, expected = GRAY.astype(np.uint16) * 4, GRAY.copy()
    stored[0], expected[0] = 4000, 0
    dataset = create_dataset(stored, RescaleSlope=2, RescaleIntercept=-1000)
    dataset.add_new("PixelPaddingValue", "US", 4000)
    actual = decode_bytes(encode_dataset(dataset), intensity_ranges={"integer": (-1000, 1040)})
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(("bit_count", "dtype"), [(8, "u1"), (12, "u2")])
def test_monochrome1_and_color_match_picture(bit_count, dtype):
    white = 2**bit_count - 1
    inverted = create_dataset(scale_to(255 - GRAY, white, dtype), "MONOCHROME1", bit_count)
    assert_array_equal(decode_bytes(encode_dataset(inverted)), GRAY)
    color = create_dataset(scale_to(RGB, white, dtype), "RGB", bit_count)
    assert_array_equal(decode_bytes(encode_dataset(color), 3), RGB)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, lambda values: imagecodecs.ljpeg_encode(values, bitspersample=12)),
        (uid.HTJ2KLossless, lambda values: imagecodecs.htj2k_encode(values, reversible=True)),
    ],
)
def test_compressed_frames_are_read(syntax, encode):
    frames = scale_to(np.stack([GRAY.T, GRAY]), 4095)
    dataset = create_dataset(frames)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([bytes(encode(frame.copy())) for frame in frames])
    assert_array_equal(decode_bytes(encode_dataset(dataset), page=2), GRAY)
    with pytest.raises(AmbiguousPageError, match="has 2 pages"):
        decode_bytes(encode_dataset(dataset))


def test_only_files_with_an_image_have_an_image_header(tmp_path):
    content = encode_dataset(create_dataset(scale_to(GRAY, 4095)))
    report = encode_dataset(create_dataset())
    for candidate, expected in ((content, True), (content[132:], True), (report, False)):
        (tmp_path / "IM0001").write_bytes(candidate)
        assert has_image_header(tmp_path / "IM0001") == expected
    assert_array_equal(decode_bytes(content[132:]), GRAY)
    with pytest.raises(DataError, match="without an image"):
        decode_bytes(report)
    with pytest.raises(DataError, match="damaged"):
        decode_bytes(content[:-100])
