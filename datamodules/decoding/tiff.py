"""Reading TIFF pages with tifffile, which is imported on first use."""

from contextlib import suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags, Image

from datamodules.decoding.deep_image import DeepImage
from datamodules.decoding.limits import (
    MAX_PAGES,
    check_dimensions,
    check_page_count,
    select_page_index,
)
from datamodules.errors import DataError

if TYPE_CHECKING:
    from tifffile import TiffFile

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A page with at most this share of the largest page's pixels is a thumbnail or a pyramid level.
MAX_THUMBNAIL_AREA = 0.3
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2
GDAL_NO_DATA_TAG = 42113


def find_page_index(file: IO[bytes], page: int | None) -> int:
    """Return the index in the file of `page`, which counts from 1 and skips thumbnails."""
    with _open_tiff(file) as tiff:
        with suppress(IndexError):  # Indexing follows the page offsets without parsing the tags.
            tiff.pages[MAX_PAGES]
            check_page_count(MAX_PAGES + 1)
        pages: list[Any] = list(islice(tiff.pages, MAX_PAGES))
        pages = [item for item in pages if not (item.is_reduced or item.is_mask)] or pages
        areas = [item.imagewidth * item.imagelength for item in pages]
        min_area = MAX_THUMBNAIL_AREA * max(areas)
        indices = [item.index for item, area in zip(pages, areas, strict=True) if area > min_area]
        slice_count = max(pages[0].imagedepth, (tiff.imagej_metadata or {}).get("images", 1))
        if slice_count > len(tiff.pages):
            raise DataError(f"has {slice_count} slices in one page: save each slice as a page")
        return int(indices[select_page_index(len(indices), page)])


def read_tiff_page(file: IO[bytes], index: int) -> DeepImage | Image.Image | None:
    """Return the page at `index`, or None if it is an ordinary one, which Pillow should read."""
    with _open_tiff(file) as tiff:
        page: Any = tiff.pages[index]
        check_dimensions(page.imagewidth * page.imagelength, page.samplesperpixel)
        is_8_bit = page.dtype in (np.uint8, np.bool_)
        alpha_type = page.extrasamples[-1] if page.extrasamples else None
        has_alpha = alpha_type in (ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA)
        is_multiband = page.photometric != RGB and page.samplesperpixel > 1 + has_alpha
        if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) or (
            is_8_bit and not is_multiband
        ):
            return None
        if page.dtype is None or page.dtype.kind not in "uif":
            raise DataError(f"has an unsupported sample type: {page.dtype}")
        # The axes are planar samples, depth, height, width and interleaved samples.
        values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = values[0] if len(values) == 1 else np.moveaxis(values[..., 0], 0, -1)
        image = DeepImage.from_bands(bands, has_alpha)
        image.is_premultiplied = alpha_type == ASSOCIATED_ALPHA
        image.is_inverted = page.photometric == WHITE_IS_ZERO
        image.icc_profile = page.iccprofile
        image.orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
        if GDAL_NO_DATA_TAG in page.tags:
            with suppress(ValueError), np.errstate(over="ignore"):
                image.is_missing = image.values == float(page.tags.valueof(GDAL_NO_DATA_TAG))
    if not is_8_bit:
        return image
    converted = image.convert_to_8_bit((0, 255))
    converted.getexif()[ExifTags.Base.Orientation] = image.orientation
    return converted


def _open_tiff(file: IO[bytes]) -> "TiffFile":
    import tifffile

    file.seek(0)
    return tifffile.TiffFile(file, name="image.tif")
