"""What Python code may pass as images: paths, directories, bytes, files, PIL images and arrays."""

import io
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from datamodules.decoding.decoder import DecodedImage, Decoder
from datamodules.decoding.deep_image import DeepImage
from datamodules.decoding.intensity import IntensityRanges
from datamodules.errors import DataError
from datamodules.sources.files import walk_images

MAX_CHANNELS = 4
MAX_OVERSHOOT = 0.4  # how far bicubic resizing can push floats outside 0 to 1
BYTES_TYPES = (bytes, bytearray, memoryview)

OneImage = str | PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any] | Tensor
Images = OneImage | Iterable[OneImage]


def prepare_sources(images: Images, decoder: Decoder) -> Iterator[Path | DecodedImage | str]:
    """Yield `convert_to_source` of each of `images`. A directory yields the paths of its images."""
    given: Any = images
    for image in [given] if _is_one_image(given) else given:
        if isinstance(image, str | PathLike) and Path(image).is_dir():
            yield from list_image_paths(Path(image))
        else:
            yield convert_to_source(image, decoder)


def convert_to_source(image: Any, decoder: Decoder) -> Path | DecodedImage | str:
    """Return the path of `image`, the result of `decoder`, or why it cannot be used.

    An image in memory is decoded at once, because its owner may close it or reuse its buffer.
    """
    if isinstance(image, str | PathLike):
        return Path(image)
    try:
        if hasattr(image, "read"):  # From its current position; it may not be seekable.
            image = _read_stream(image)
        if isinstance(image, BYTES_TYPES):
            return decoder.decode(io.BytesIO(image))
        if not isinstance(image, Image.Image):
            image = _convert_to_array(image)
            if _is_deep_array(image, decoder.intensity_ranges):
                return decoder.decode(DeepImage.from_bands(image))
        return decoder.decode(convert_to_image(image))
    except DataError as error:
        return str(error)


def list_image_paths(directory: Path) -> list[Path]:
    """Return the images below `directory`, sorted by name. Raises `DataError` if there are none."""
    if paths := [directory.joinpath(*parts) for parts in walk_images(directory)]:
        return paths
    raise DataError(f"{directory} contains no images.")


def convert_to_image(array: Any) -> Image.Image:
    """Return a PIL image, an `[H, W]` or `[H, W, C]` array, or a tensor as an 8-bit PIL image.

    A tensor may also be `[C, H, W]`. Values run from 0 to 255, to 65,535 for `uint16`, or to 1 for
    floats that exceed that range by at most `MAX_OVERSHOOT`.
    """
    if isinstance(array, Image.Image):
        return array
    values = _convert_to_array(array)
    if values.dtype != np.uint8:
        low, high = values.min(), values.max()
        max_value = 65535 if values.dtype == np.uint16 else 255
        if values.dtype.kind in "bf" and -MAX_OVERSHOOT <= low <= high <= 1 + MAX_OVERSHOOT:
            max_value = 1
        elif not 0 <= low <= high <= max_value + MAX_OVERSHOOT:
            raise DataError(
                "values must lie from 0 to 255 or, as floats, from 0 to 1, so without "
                f"normalization; got {low:g} to {high:g}"
            )
        values = (values * np.float32(255 / max_value)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def inspect_image(image: Any) -> tuple[int, bool]:
    """Return the longer side of a PIL image, an array or a tensor, and whether it is gray."""
    if isinstance(image, Image.Image):
        return max(image.size), Image.getmodebase(image.mode) == "L"
    height, width, channel_count = np.atleast_3d(_convert_to_array(image)).shape
    return max(height, width), channel_count < 3


def _convert_to_array(array: Any) -> NDArray[Any]:
    if isinstance(array, Tensor):
        if array.ndim == 3 and array.shape[0] <= MAX_CHANNELS < array.shape[2]:
            array = array.permute(1, 2, 0)
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if not hasattr(array, "__array__"):
        raise DataError(
            f"expected a path, bytes, a binary file, a PIL image or an array; "
            f"got {type(array).__name__}"
        )
    values = np.asarray(array)
    has_image_shape = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= MAX_CHANNELS)
    if not (has_image_shape and values.size and values.dtype.kind in "buif"):
        raise DataError(
            f"expected numbers as [H, W], [H, W, C] or a tensor [C, H, W], with up to "
            f"{MAX_CHANNELS} channels; got {values.dtype} {list(values.shape)}"
        )
    return values


def _is_deep_array(values: NDArray[Any], ranges: IntensityRanges) -> bool:
    """Return whether `values` are scaled like a file of their type, not by `convert_to_image`."""
    if ranges is None or values.dtype in (np.uint8, np.bool_):
        return False
    if values.dtype.kind == "f":
        return "float" in ranges
    if values.itemsize == 8 and values.min() >= 0 and values.max() <= 255:
        return False  # NumPy's and torch's default integer type, which often holds 8-bit pixels.
    return values.itemsize == 2 or "integer" in ranges


def _is_one_image(images: Any) -> bool:
    if isinstance(images, (str, *BYTES_TYPES, PathLike, Image.Image)) or hasattr(images, "read"):
        return True
    return not isinstance(images, Iterable) or getattr(images, "ndim", None) in (0, 2, 3)


def _read_stream(stream: Any) -> bytes:
    try:
        content = None if isinstance(stream, io.TextIOBase) else stream.read()
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read the file object: {error}") from None
    if not isinstance(content, bytes):
        raise DataError("the file object must be open in binary mode")
    return content
