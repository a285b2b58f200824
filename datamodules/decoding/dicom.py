"""Reading DICOM images with pydicom, which is imported on first use."""

import re
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.decoding.deep_image import DeepImage
from datamodules.decoding.limits import check_dimensions, select_page_index
from datamodules.errors import DataError

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE_BYTES, SIGNATURE = 128, b"DICM"
# Old files have no preamble. They start with a tag of group 2 or 8, and its type or its length.
FIRST_ELEMENT = re.compile(
    rb"[\x02\x08]\x00[\x00\x01\x05\x08\x12\x16]\x00([A-Z]{2}|.\x00\x00\x00)", re.DOTALL
)
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom_header(header: bytes) -> bool:
    """Return whether `header`, the first 132 bytes of a file, is that of a DICOM file."""
    return header[PREAMBLE_BYTES:].startswith(SIGNATURE) or bool(FIRST_ELEMENT.match(header))


def has_dicom_image(file: IO[bytes]) -> bool:
    """Return whether the DICOM `file` describes an image, unlike a DICOMDIR or a report."""
    return "Rows" in _read_dataset(file, stop_before_pixels=True)


def read_dicom(file: IO[bytes], page: int | None) -> DeepImage | Image.Image:
    """Return the frame `page`, counted from 1, with its rescale and its palette applied."""
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    header = _read_dataset(file, stop_before_pixels=True)
    if "Rows" not in header:
        raise DataError("is a DICOM file without an image")
    check_dimensions(header.Rows * header.Columns, header.get("SamplesPerPixel") or 1)
    index = select_page_index(int(header.get("NumberOfFrames") or 1), page)
    dataset = _read_dataset(file, stop_before_pixels=False)
    if not any(keyword in dataset for keyword in PIXEL_KEYWORDS):
        raise DataError("is a DICOM file without pixel data")
    stored = _decode_frame(dataset, index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(stored, dataset)
        return Image.fromarray((colors >> 8 * (colors.itemsize - 1)).astype(np.uint8))
    rescale = _find_rescale(dataset, index) if stored.ndim == 2 else None
    image = DeepImage.from_bands(stored)  # A rescale does not change the kind of the samples.
    image.is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    if rescale is not None:
        image.values = np.atleast_3d(apply_modality_lut(stored, rescale))
    elif stored.dtype == np.uint8:
        return image.convert_to_8_bit((0, 2**dataset.BitsStored - 1))
    if isinstance(padding := dataset.get("PixelPaddingValue"), int):
        limit = dataset.get("PixelPaddingRangeLimit")
        bounds = np.array([padding, limit if isinstance(limit, int) else padding])
        low, high = np.sort(bounds.astype(stored.dtype))  # Signed values may be tagged unsigned.
        image.is_missing = np.atleast_3d((low <= stored) & (stored <= high))
    return image


def _read_dataset(file: IO[bytes], stop_before_pixels: bool) -> "Dataset":
    import pydicom

    file.seek(0)
    dataset = pydicom.dcmread(file, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian
            if is_implicit
            else pydicom.uid.ExplicitVRLittleEndian
        )
    return dataset


def _decode_frame(dataset: "Dataset", index: int) -> NDArray[Any]:
    """Return the stored values, `[H, W]` or RGB `[H, W, 3]`."""
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise DataError(f"has an unsupported DICOM transfer syntax: {syntax.name}") from None
    # pydicom's Pillow plugin does not support 12-bit JPEG.
    is_12_bit_jpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8
    if decoder.is_available and not is_12_bit_jpeg:
        return pixel_array(dataset, index=index)
    if dataset.PhotometricInterpretation.startswith("YBR_FULL"):
        plugins = "; ".join(decoder.missing_dependencies)
        raise DataError(f"YCbCr in {syntax.name} requires one of these plugins: {plugins}")
    return _decode_with_imagecodecs(dataset, index)


def _decode_with_imagecodecs(dataset: "Dataset", index: int) -> NDArray[Any]:
    """Decode lossless or 12-bit JPEG, JPEG-LS or HTJ2K, for which pydicom needs plugins."""
    import imagecodecs
    from pydicom import encaps, uid

    frame_count = int(dataset.get("NumberOfFrames") or 1)
    content = encaps.get_frame(dataset.PixelData, index, number_of_frames=frame_count)
    syntax = dataset.file_meta.TransferSyntaxUID
    values: NDArray[Any]
    if syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(content)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(content)
    else:
        colorspace = "RGB" if dataset.SamplesPerPixel == 3 else None
        values = imagecodecs.jpeg_decode(content, colorspace=colorspace, outcolorspace=colorspace)
    if values.shape[:2] != (dataset.Rows, dataset.Columns):
        raise DataError(f"damaged: the frame's shape {values.shape} differs from its header's")
    if dataset.PixelRepresentation:  # Extend the sign bit.
        shift = 8 * values.itemsize - dataset.BitsStored
        values = (values << shift).view(f"i{values.itemsize}") >> shift
    return values


def _find_rescale(dataset: "Dataset", index: int) -> "Dataset | None":
    """Return the item that holds the rescale of the frame `index`, unless that is the identity."""
    groups = [
        *(dataset.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
        *(dataset.get("SharedFunctionalGroupsSequence") or []),
    ]
    items = [item for group in groups for item in group.get("PixelValueTransformationSequence", [])]
    source: Dataset = next(iter(items), dataset)
    coefficients = source.get("RescaleSlope"), source.get("RescaleIntercept")
    is_linear = None not in coefficients and coefficients != (1, 0)
    return source if is_linear or source.get("ModalityLUTSequence") else None
