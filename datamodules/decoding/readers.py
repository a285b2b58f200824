"""Reading a file or a PIL image at full resolution, with the library that suits its format."""

import io
from contextlib import suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from datamodules.decoding.deep_image import DeepImage
from datamodules.decoding.dicom import has_dicom_image, is_dicom_header, read_dicom
from datamodules.decoding.jpeg import append_end_marker
from datamodules.decoding.limits import check_dimensions
from datamodules.decoding.tiff import (
    TIFF_SIGNATURES,
    WHITE_IS_ZERO,
    find_page_index,
    read_tiff_page,
)
from datamodules.errors import DataError

# An allowlist, because Pillow would otherwise run Ghostscript on a PostScript file named `.jpg`.
FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "ICO", "TGA"]
JPEG_FORMATS = ("JPEG", "MPO")
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
HEADER_BYTES = 132
# Pillow would keep only the high byte of these PNG modes.
DEEP_PNG_MODES = ("RGB;16B", "RGBA;16B", "LA;16B")


def read_file(file: IO[bytes], draft_size: int, page: int | None) -> DeepImage | Image.Image:
    """Read the image in `file`. Like every function here, it requires `PILLOW_SCOPE`.

    Args:
        file: A seekable binary file.
        draft_size: A JPEG is decoded at the smallest scale that has sides of at least this length.
        page: The page of a file with several, counted from 1.
    """
    header = _read_header(file)
    if is_dicom_header(header):  # First, because its preamble may hold a TIFF header.
        return read_dicom(file, page)
    if header.startswith(TIFF_SIGNATURES):
        return _read_tiff(file, find_page_index(file, page))
    image = _open_with_pillow(file)
    if image.format == "PNG" and _get_raw_mode(image) in DEEP_PNG_MODES:
        return _read_deep_png(file, image)
    try:
        return wrap_deep_image(_load_image(image, draft_size))
    except OSError:
        file.seek(0)
        if image.format in JPEG_FORMATS and (content := append_end_marker(file.read())):
            return _load_image(_open_with_pillow(io.BytesIO(content)), draft_size)
        raise


def read_with_pillow(file: IO[bytes], draft_size: int, page: int | None) -> Image.Image:
    """Like `read_file`, but as models of format 1 and 2 expect: by default, the first page."""
    is_paged = page is not None and _read_header(file).startswith(TIFF_SIGNATURES)
    index = find_page_index(file, page) if is_paged else 0
    return _load_image(_open_with_pillow(file, index), draft_size)


def read_pil_image(
    image: Image.Image, draft_size: int, pillow_only: bool
) -> DeepImage | Image.Image:
    """Read the current frame of `image`, from its file if it is unloaded and that is better."""
    file: Any = getattr(image, "fp", None)
    if file and getattr(image, "tile", None):
        if image.format == "TIFF" and not pillow_only:
            return _read_tiff(file, image.tell())
        if image.format in (*JPEG_FORMATS, "PNG") and not image.tell():
            return (read_with_pillow if pillow_only else read_file)(file, draft_size, None)
    check_dimensions(image.width * image.height)
    image.load()
    return image if pillow_only else wrap_deep_image(image)


def is_image_file(file: IO[bytes]) -> bool:
    """Return whether `file` has an image header, even one that `read_file` would reject."""
    header = _read_header(file)
    try:
        if is_dicom_header(header):
            return has_dicom_image(file)
        if not header.startswith(TIFF_SIGNATURES):
            _open_with_pillow(file)
    except UnidentifiedImageError:
        return False
    except Exception as error:  # The parsers raise many exception types.
        return isinstance(error, Image.DecompressionBombError | DataError) or b"DICM" in header
    return True


def wrap_deep_image(image: Image.Image) -> DeepImage | Image.Image:
    """Return a loaded `image` as a `DeepImage` if it has more than 8 bits, otherwise unchanged."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    deep_image = DeepImage.from_bands(values)
    if "transparency" in image.info:
        deep_image.alpha = (values != image.info["transparency"]) * np.uint8(255)
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    deep_image.is_inverted = photometric == WHITE_IS_ZERO
    deep_image.icc_profile = image.info.get("icc_profile")
    deep_image.orientation = read_orientation(image)
    return deep_image


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of a loaded `image`. Pillow has already applied a TIFF's."""
    with suppress(Exception):  # Image viewers also ignore a damaged EXIF block.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _read_tiff(file: IO[bytes], index: int) -> DeepImage | Image.Image:
    image = read_tiff_page(file, index)
    return wrap_deep_image(_load_image(_open_with_pillow(file, index))) if image is None else image


def _read_deep_png(file: IO[bytes], image: Image.Image) -> DeepImage:
    import imagecodecs

    file.seek(0)
    deep_image = DeepImage.from_bands(imagecodecs.png_decode(file.read()))
    deep_image.icc_profile = image.info.get("icc_profile")
    if "exif" in image.info:  # Otherwise Pillow would decode the file again to search for it.
        deep_image.orientation = read_orientation(image)
    return deep_image


def _open_with_pillow(file: IO[bytes], frame_index: int = 0) -> Image.Image:
    """Read the header of `file`, which stays open, and check the image's dimensions."""
    image: Image.Image
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if not (header := _read_header(file)):
            raise UnidentifiedImageError("the file is empty") from None
        if not header[4:].startswith(HEIF_BRANDS):
            raise UnidentifiedImageError(
                "damaged, or not in a supported format: save it as JPEG or PNG"
            ) from None
        try:
            # Not `register_heif_opener`, which would change `Image.open` for the host program.
            from pi_heif import HeifImageFile
        except ImportError:
            raise DataError("HEIC requires a plugin: pip install pi-heif") from None
        image = HeifImageFile(file)
    if frame_index:
        image.seek(frame_index)
    check_dimensions(image.width * image.height)  # Pillow raises only above twice its limit.
    return image


def _load_image(image: Image.Image, draft_size: int | None = None) -> Image.Image:
    if draft_size:  # JPEG can decode at a reduced scale, down to 1/8.
        image.draft(None, (draft_size, draft_size))
    _scale_png_color_key(image)
    image.load()
    return image


def _read_header(file: IO[bytes]) -> bytes:
    file.seek(0)
    header = file.read(HEADER_BYTES)
    file.seek(0)
    return header


def _get_raw_mode(image: Any) -> str:
    return str(image.tile[0].args)


def _scale_png_color_key(image: Image.Image) -> None:
    """Scale a PNG's transparent color to 8 bits. Pillow sometimes scales only the pixels."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        raw_mode = _get_raw_mode(image)
        if raw_mode in ("L;2", "L;4") and key <= (white_level := 2 ** int(raw_mode[-1]) - 1):
            image.info["transparency"] = key * 255 // white_level
        elif raw_mode == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
