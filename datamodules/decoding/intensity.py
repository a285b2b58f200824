"""Choosing the values that become black and white in images with more than 8 bits."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

# Integers and floats have unrelated scales, so a data set has one range for each.
SampleKind = Literal["integer", "float"]
SAMPLE_KINDS: tuple[SampleKind, ...] = ("integer", "float")
IntensityRange = tuple[float, float]  # black, white
# An image whose kind is absent gets its own range. None is the scaling of model formats 1 and 2.
IntensityRanges = Mapping[SampleKind, IntensityRange] | None

# A nominal range, such as 0 to 4095, is used only if the values cover this share of it.
MIN_DATA_SET_COVERAGE, MIN_IMAGE_COVERAGE, MIN_SIGNED_COVERAGE = 1 / 4, 1 / 16, 3 / 4
# Filters and interpolation push floats beyond their nominal range by up to this share.
FLOAT_TOLERANCE = 0.05
OUTLIER_IMAGE_FRACTION = 0.01
# An image that covers less of its range, or loses more of its own values, is reported.
MIN_VISIBLE_COVERAGE, MAX_CLIPPED_FRACTION = 0.07, 0.5


class Intensity(NamedTuple):
    """An image's robust extremes, `low` and `high`, and the range that it was converted with."""

    kind: SampleKind
    low: float
    high: float
    black: float
    white: float

    def is_poorly_scaled(self) -> bool:
        """Return whether the conversion left few gray levels, or clipped most of the values."""
        visible = min(self.high, self.white) - max(self.low, self.black)
        if self.low == self.high:
            return visible < 0
        return visible < max(
            MIN_VISIBLE_COVERAGE * (self.white - self.black),
            (1 - MAX_CLIPPED_FRACTION) * (self.high - self.low),
        )


def estimate_image_range(kind: SampleKind, low: float, high: float) -> IntensityRange:
    """Return the range of a single image whose robust extremes are `low` and `high`."""
    # Odd bit depths are left out, so that a dim 12-bit image is not taken for an 11-bit one.
    return _snap_range(kind, low, high, range(8, 33, 2), MIN_IMAGE_COVERAGE)


def estimate_ranges(intensities: Sequence[Intensity]) -> dict[SampleKind, IntensityRange]:
    """Return a range for each kind in `intensities`, which describe the training images."""
    ranges = {}
    for kind in SAMPLE_KINDS:
        if images := [intensity for intensity in intensities if intensity.kind == kind]:
            outlier_count = int(len(images) * OUTLIER_IMAGE_FRACTION)
            low = sorted(image.low for image in images)[outlier_count]
            high = sorted(image.high for image in images)[-1 - outlier_count]
            ranges[kind] = _snap_range(kind, low, high, range(8, 33), MIN_DATA_SET_COVERAGE)
    return ranges


def describe_scaling(
    intensities: Mapping[str, Intensity], ranges: IntensityRanges, is_estimated: bool
) -> list[str]:
    """Return sentences that say how the images in `intensities`, by name, were converted."""
    notes = []
    for kind in SAMPLE_KINDS:
        if count := sum(intensity.kind == kind for intensity in intensities.values()):
            if ranges is None:
                scaling = "as in the Headway version that trained this model"
            elif kind not in ranges:
                scaling = "each by its own range"
            else:
                scaling = "with {:g} as black and {:g} as white".format(*ranges[kind])
                if is_estimated:
                    scaling += (
                        ", a range estimated from the training images; "
                        "data.intensity_range=[BLACK,WHITE] overrides it"
                    )
            notes.append(f"Images with {kind} values ({count:,}) are scaled to 8 bits {scaling}.")
    if names := [name for name, intensity in intensities.items() if intensity.is_poorly_scaled()]:
        example = intensities[names[0]]
        notes.append(
            f"The intensity range removes most of the contrast from {len(names):,} of them, "
            f"such as {names[0]} (values from {example.low:g} to {example.high:g}). If the images "
            "have different bit depths, set data.intensity_range=per_image."
        )
    return notes


def _snap_range(
    kind: SampleKind, low: float, high: float, bit_depths: Iterable[int], min_coverage: float
) -> IntensityRange:
    """Return the narrowest nominal range that contains `low` and `high`, if they cover enough."""
    candidates: list[IntensityRange] = [(0, 1), (-1, 1)] if kind == "float" else []
    for depth in bit_depths:
        candidates += [(0, 2**depth - 1), (-(2 ** (depth - 1)), 2 ** (depth - 1) - 1)]
    for black, white in candidates:
        tolerance = FLOAT_TOLERANCE * (white - black) if kind == "float" else 1
        if black - tolerance <= low and high <= white + tolerance:
            required_coverage = MIN_SIGNED_COVERAGE if black else min_coverage
            if low == high or high - low >= required_coverage * (white - black):
                return float(black), float(white)
            break
    return (low, high) if low < high else (-abs(low), abs(low))
