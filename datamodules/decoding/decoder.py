"""Decoding image files into network input pixels, identically for training and prediction."""

import io
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, UnidentifiedImageError

from datamodules.decoding.deep_image import DeepImage, convert_with_legacy_scaling
from datamodules.decoding.intensity import (
    Intensity,
    IntensityRange,
    IntensityRanges,
    SampleKind,
    estimate_image_range,
)
from datamodules.decoding.limits import MAX_PIXELS, PIXEL_LIMIT_MESSAGE
from datamodules.decoding.pillow_scope import PillowScope
from datamodules.decoding.readers import (
    JPEG_FORMATS,
    is_image_file,
    read_file,
    read_orientation,
    read_pil_image,
    read_with_pillow,
    wrap_deep_image,
)
from datamodules.decoding.thumbnail import THUMBNAIL_BYTES, create_thumbnail
from datamodules.errors import DataError
from datamodules.parallel import can_fork, count_usable_cores, map_in_processes, map_in_threads

Pixels = NDArray[np.uint8]
Source = Path | io.BytesIO | Image.Image | DeepImage

# Below this size, JPEG's DCT scaling makes the pixels differ from an exported model's resize.
MIN_DRAFT_SIZE = 224
# A larger image is composited in strips and reduced, to sides of at least `MIN_REDUCED_SIZE`.
MAX_COMPOSITED_PIXELS, MIN_REDUCED_SIZE, STRIP_PIXELS = 2**26, 4096, 2**22
FILES_PER_THREAD_TASK = 16
# Pillow parses headers in Python, so threads do not speed up small files. This many files amortize
# the cost of a fork.
MIN_FILES_PER_PROCESS, PROCESS_TASK_BYTES = 500, 2**19
# By EXIF orientation. `ImageOps.exif_transpose` rewrites the other tags, and fails on invalid ones.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's default limit is below the resolution of some phone cameras.
PILLOW_SCOPE = PillowScope(MAX_PIXELS)


class DecodedImage(NamedTuple):
    """The result of `Decoder.decode`.

    Attributes:
        pixels: uint8 `[size, size, channels]`.
        thumbnail: uint8 `[THUMBNAIL_BYTES]`, which depends on nothing but the file and its page.
        intensity: How the image was scaled, if it has more than 8 bits.
    """

    pixels: Pixels
    thumbnail: Pixels | None = None
    intensity: Intensity | None = None


@dataclass(frozen=True)
class Decoder:
    """Decodes images, applying their EXIF orientation, color profile and transparency.

    Attributes:
        size: The output side in pixels.
        channels: 1 or 3.
        with_thumbnails: Whether to fill `DecodedImage.thumbnail`.
        intensity_ranges: For images with more than 8 bits. With None, every file that Pillow can
            read is decoded as models of format 1 and 2 expect.
        page: The page to read from files with several, counted from 1.
        pillow_only: Refuse the files that those formats could not read, so that a run which
            skipped them keeps its data set. It requires `intensity_ranges=None`.
    """

    size: int
    channels: int
    with_thumbnails: bool = False
    intensity_ranges: IntensityRanges = field(default_factory=dict)
    page: int | None = None
    pillow_only: bool = False

    def decode(self, source: Source) -> DecodedImage:
        """Decode a path, the bytes of a file, or an image in memory, which is not modified.

        Raises:
            DataError: If `source` is unreadable. The message is the cause, without the file name.
        """
        try:
            with PILLOW_SCOPE:
                if not isinstance(source, Path):
                    return self._decode_opened(source)
                with source.open("rb") as file:
                    return self._decode_opened(file)
        except DataError:
            raise
        except Exception as error:  # The parsers raise many exception types on a damaged file.
            raise DataError(_describe_error(error)) from None

    def decode_all(
        self, sources: Iterable[Path | DecodedImage | str]
    ) -> Iterator[DecodedImage | str]:
        """Decode the paths in `sources` on all cores, and yield each image or error message.

        The order is kept. Decoded images and error messages in `sources` are yielded unchanged.
        """

        def try_decode(source: Path | DecodedImage | str) -> DecodedImage | str:
            try:
                return self.decode(source) if isinstance(source, Path) else source
            except DataError as error:
                return str(error)

        return map_files(try_decode, sources, self.size**2 * self.channels + THUMBNAIL_BYTES)

    def select_range(self, kind: SampleKind, low: float, high: float) -> IntensityRange:
        """Return the range for an image of `kind` whose robust extremes are `low` and `high`."""
        return (self.intensity_ranges or {}).get(kind) or estimate_image_range(kind, low, high)

    def is_current(self, intensity: Intensity) -> bool:
        """Return whether this decoder is known to scale an image as `intensity` records."""
        return (
            self.intensity_ranges is not None and self.select_range(*intensity[:3]) == intensity[3:]
        )

    def _decode_opened(self, source: IO[bytes] | Image.Image | DeepImage) -> DecodedImage:
        stored = self._read_source(source, max(self.size, MIN_DRAFT_SIZE))
        image, intensity = self._convert_image(stored)
        pixels = resize_to_pixels(image, self.size, self.channels)
        if not self.with_thumbnails:
            return DecodedImage(pixels, None, intensity)
        if isinstance(stored, DeepImage):
            assert intensity is not None
            if (own_range := estimate_image_range(*intensity[:3])) != intensity[3:]:
                image = self._make_upright(stored.convert_to_8_bit(own_range), stored.orientation)
        elif (
            stored.format in JPEG_FORMATS
            and self.size > MIN_DRAFT_SIZE
            and min(stored.size) >= 2 * MIN_DRAFT_SIZE
        ):  # A smaller `size` would have decoded it at a smaller scale.
            image, _ = self._convert_image(self._read_source(source, MIN_DRAFT_SIZE))
        return DecodedImage(pixels, create_thumbnail(image), intensity)

    def _read_source(
        self, source: IO[bytes] | Image.Image | DeepImage, draft_size: int
    ) -> Image.Image | DeepImage:
        if isinstance(source, DeepImage):
            return source
        if isinstance(source, Image.Image):
            return read_pil_image(source, draft_size, self.intensity_ranges is None)
        if self.intensity_ranges is None:
            try:
                image = read_with_pillow(source, draft_size, self.page)
                profile = image.info.get("icc_profile") or b""
                if self.pillow_only and image.format == "PNG" and len(profile) > 2**20:
                    raise ValueError("its color profile exceeds 1 MiB")
                return image
            except (OSError, ValueError):
                if self.pillow_only:
                    raise
        return read_file(source, draft_size, self.page)

    def _convert_image(
        self, stored: Image.Image | DeepImage
    ) -> tuple[Image.Image, Intensity | None]:
        """Return `stored` as an upright, opaque 8-bit image, and how it was scaled."""
        if isinstance(stored, DeepImage):
            extremes = stored.kind, *stored.measure_extremes()
            intensity_range = self.select_range(*extremes)
            image = self._make_upright(stored.convert_to_8_bit(intensity_range), stored.orientation)
            return image, Intensity(*extremes, *intensity_range)
        image, intensity = stored, None
        if isinstance(deep_image := wrap_deep_image(stored), DeepImage):
            image, legacy_range = convert_with_legacy_scaling(stored)
            with suppress(DataError):  # Those formats accept an image without a valid pixel.
                intensity = Intensity(
                    deep_image.kind, *deep_image.measure_extremes(), *legacy_range
                )
        return self._make_upright(image, read_orientation(stored)), intensity

    def _make_upright(self, image: Image.Image, orientation: int) -> Image.Image:
        upright = _flatten_image(image, may_reduce=self.intensity_ranges is not None)
        if orientation in EXIF_TRANSPOSES:
            upright = upright.transpose(EXIF_TRANSPOSES[orientation])
        return upright


def decode_image(source: Source, size: int, channels: int) -> Pixels:
    """Return the pixels of `source`, uint8 `[size, size, channels]`, with default options."""
    return Decoder(size, channels).decode(source).pixels


def map_files[Item, Result](
    function: Callable[[Item], Result], sources: Iterable[Item], result_bytes: int
) -> Iterator[Result]:
    """Apply `function`, whose result takes about `result_bytes`, to `sources` on all cores."""
    core_count, source_iterator = count_usable_cores(), iter(sources)
    is_large_input = (
        isinstance(sources, Sized) and len(sources) >= MIN_FILES_PER_PROCESS * core_count
    )
    if is_large_input and core_count > 1 and can_fork():
        parallel_map = map_in_processes
        max_task_size = min(128, 1 + PROCESS_TASK_BYTES // result_bytes)
    else:
        parallel_map, max_task_size = map_in_threads, FILES_PER_THREAD_TASK
    # The first tasks are small, so that a few large photos still reach every core.
    task_sizes = (
        min(max_task_size, 2 ** min(task_index // (2 * core_count), 8)) for task_index in count()
    )
    tasks = iter(lambda: list(islice(source_iterator, next(task_sizes))), [])
    for results in parallel_map(lambda task: list(map(function, task)), tasks, core_count):
        yield from results


def has_image_header(path: Path) -> bool:
    """Return whether `path` has an image header, even one that `Decoder` would reject."""
    try:
        with PILLOW_SCOPE, path.open("rb") as file:
            return is_image_file(file)
    except OSError:
        return False


def resize_to_pixels(image: Image.Image, size: int, channels: int) -> Pixels:
    """Resize the whole image to a square, because a crop could remove the subject.

    Args:
        image: An 8-bit image in any mode. Transparent pixels are composited over white.
        size: The output side in pixels.
        channels: 1 or 3.

    Returns:
        uint8 `[size, size, channels]`.
    """
    profile = image.info.get("icc_profile")
    image = _flatten_image(image).resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)
    if profile and (transform := _build_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    mode = "RGB" if channels == 3 else "L"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(size, size, channels)


def _flatten_image(image: Image.Image, may_reduce: bool = False) -> Image.Image:
    """Return `image` over white, in the mode "RGB", "L" or "CMYK", with its color profile."""
    if image.mode in ("RGB", "L", "CMYK") and not image.has_transparency_data:
        return image
    width, height = image.size
    if width * height <= MAX_COMPOSITED_PIXELS:
        flattened = _convert_to_rgb(image)
    else:  # Compositing the whole image would hold four copies of it.
        factor_x, factor_y = (
            max(1, side // MIN_REDUCED_SIZE) if may_reduce else 1 for side in image.size
        )
        flattened = Image.new("RGB", (-(-width // factor_x), -(-height // factor_y)))
        row_count = factor_y * max(1, STRIP_PIXELS // (width * factor_y))
        for top in range(0, height, row_count):
            strip = _convert_to_rgb(image.crop((0, top, width, min(top + row_count, height))))
            flattened.paste(strip.reduce((factor_x, factor_y)), (0, top // factor_y))
    flattened.info = {"icc_profile": image.info.get("icc_profile")}
    return flattened


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `profile` is damaged or does not match `mode`.

    Image viewers also ignore such profiles.
    """
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Threads share the transform.
        )
    except (ImageCms.PyCMSError, OSError):
        return None


def _describe_error(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return PIXEL_LIMIT_MESSAGE
    if isinstance(error, MemoryError) or "out of memory" in str(error):
        return "not enough memory to decode it: free some memory, or reduce its resolution"
    if isinstance(error, ModuleNotFoundError):
        return f"requires a library: pip install {error.name}"
    if isinstance(error, UnidentifiedImageError):
        return str(error)
    return getattr(error, "strerror", None) or f"damaged: {' '.join(str(error).split())}"
