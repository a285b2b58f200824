"""Images whose samples are not 8-bit unsigned integers, and their conversion to 8 bits."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.decoding.intensity import IntensityRange, SampleKind
from datamodules.errors import DataError

MAX_MEASURED_PIXELS = 2**18
# This share of the pixels, and at least this many, are ignored at each end as hot or dead pixels.
OUTLIER_FRACTION, MIN_OUTLIER_PIXELS = 1e-4, 4
# Raster tools write these for missing data, often without declaring them.
NO_DATA_VALUES, MAX_MAGNITUDE = (-9999, -32767, -32768), 1e30
STRIP_PIXELS = 2**20


@dataclass
class DeepImage:
    """An image before an intensity range is applied.

    Attributes:
        values: `[H, W, 1]` or `[H, W, 3]`, of any numeric type.
        kind: Selects the data set's intensity range.
        alpha: uint8 `[H, W]`.
        is_premultiplied: Whether `values` are already multiplied by `alpha`.
        is_inverted: Whether the lowest value is white.
        is_missing: Marks the values that the file declares as no data, shaped like `values`.
        icc_profile: The embedded color profile.
        orientation: The EXIF orientation.
    """

    values: NDArray[Any]
    kind: SampleKind
    alpha: NDArray[np.uint8] | None = None
    is_premultiplied: bool = False
    is_inverted: bool = False
    is_missing: NDArray[np.bool_] | None = None
    icc_profile: bytes | None = None
    orientation: int = 1

    @classmethod
    def from_bands(cls, bands: NDArray[Any], has_alpha: bool = True) -> "DeepImage":
        """Wrap `[H, W]` or `[H, W, C]`. The last of 2 or 4 bands is alpha, or else is dropped."""
        bands = np.atleast_3d(bands)
        image = cls(bands, "float" if bands.dtype.kind == "f" else "integer")
        if bands.shape[2] in (2, 4):
            image.values = bands[..., :-1]
            image.alpha = _scale_alpha(bands[..., -1]) if has_alpha else None
        return image

    def measure_extremes(self) -> tuple[float, float]:
        """Return the lowest and the highest value, without outliers and missing data."""
        height, width, band_count = self.values.shape
        step = math.ceil(math.sqrt(height * width / MAX_MEASURED_PIXELS))
        values = self._list_valid_values(step)
        if not values.size:
            values = self._list_valid_values(1)
        if not values.size:
            raise DataError("has no valid pixel: every value is NaN or marks missing data")
        outlier_count = max(MIN_OUTLIER_PIXELS * band_count, int(values.size * OUTLIER_FRACTION))
        outlier_count = min(outlier_count, values.size // 16)
        values.sort()
        low, high = values[outlier_count], values[-1 - outlier_count]
        if low == high:  # The outliers are the only content.
            low, high = values[0], values[-1]
        return float(low), float(high)

    def convert_to_8_bit(self, intensity_range: IntensityRange) -> Image.Image:
        """Map `intensity_range` linearly to 0 to 255. NaN and missing data become black."""
        black, white = intensity_range
        pixels: NDArray[np.uint8] = np.empty(self.values.shape, np.uint8)
        # Strips bound the size of the floating-point copy.
        row_count = max(1, STRIP_PIXELS // pixels.shape[1])
        for top in range(0, len(pixels), row_count):
            strip = self.values[top : top + row_count].astype(np.float64)
            np.clip(strip, black, white, out=strip)
            strip -= white if self.is_inverted else black
            strip *= (-255 if self.is_inverted else 255) / (white - black)
            strip[np.isnan(strip)] = 0
            pixels[top : top + row_count] = np.rint(strip, out=strip)
        if self.is_missing is not None:
            pixels[self.is_missing] = 0
        if self.alpha is not None and self.is_premultiplied:  # Composite over white.
            alpha = self.alpha[..., None]
            pixels = np.minimum(pixels, alpha) + (255 - alpha)
        elif self.alpha is not None:
            pixels = np.dstack([pixels, self.alpha])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.info["icc_profile"] = self.icc_profile
        return image

    def _list_valid_values(self, step: int) -> NDArray[np.float64]:
        values = self.values[::step, ::step].astype(np.float64)
        is_valid = (np.abs(values) < MAX_MAGNITUDE) & ~np.isin(values, NO_DATA_VALUES)
        if self.is_missing is not None:
            is_valid &= ~self.is_missing[::step, ::step]
        if self.alpha is not None and self.alpha.any():
            is_valid &= self.alpha[::step, ::step, None] > 0
        return values[is_valid]


def convert_with_legacy_scaling(image: Image.Image) -> tuple[Image.Image, IntensityRange]:
    """Return a mode "I" or "F" `image` as model formats 1 and 2 scale it, and the range."""
    values = np.asarray(image)
    white_level = 65535
    if image.mode == "F":
        values = np.nan_to_num(values)
        white_level = next((level for level in (1, 255) if values.max() <= level), white_level)
    gray = (values * np.float32(255 / white_level)).round().clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    converted = Image.fromarray(gray)
    converted.info["icc_profile"] = image.info.get("icc_profile")
    return converted, (0, white_level)


def _scale_alpha(alpha: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale `alpha` to 8 bits. In a 16-bit file that holds 12 bits, 4095 may mean opaque."""
    alpha = np.nan_to_num(alpha)
    opaque = float(alpha.max())
    if opaque not in (2**bit_count - 1 for bit_count in range(8, 17)):
        opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    scaled: NDArray[np.float32] = alpha.clip(0, opaque) * np.float32(255 / opaque)
    return scaled.round().astype(np.uint8)
