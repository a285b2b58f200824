"""Telling a JPEG file that lacks only its end marker from one that lacks image data."""

import io
import re

from PIL import Image

END_MARKER = b"\xff\xd9"
# libjpeg reads up to 8 bytes ahead. The paddings decode to different coefficients.
PADDINGS = (b"\x00" * 16, b"\xaa" * 16, b"\xd5" * 16)
# A scan header of one to four components, without its last three bytes.
SCAN_HEADER = re.compile(
    rb"\xff\xda\x00(\x08\x01.{2}|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})(...)", re.DOTALL
)
COEFFICIENT_COUNT = 64


def append_end_marker(content: bytes) -> bytes | None:
    """Return `content` with an end marker, or None if more than the marker is missing.

    Given the marker, libjpeg fills in any missing data without an error. The data is complete
    if the bytes that follow it have no effect on the pixels.
    """
    content = content.removesuffix(END_MARKER[:1])
    checksums = set()
    try:
        with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
            is_progressive = "progressive" in image.info
            if is_progressive and not _has_all_scans(content, len(image.getbands())):
                return None
        # Without the marker, a sequential file decodes only if it reaches its last row.
        suffix = END_MARKER if is_progressive else b""
        for padding in PADDINGS:
            with Image.open(io.BytesIO(content + padding + suffix), formats=["JPEG"]) as image:
                checksums.add(hash(image.tobytes()))
    except OSError:
        return None
    return content + END_MARKER if len(checksums) == 1 else None


def _has_all_scans(content: bytes, component_count: int) -> bool:
    """Return whether a progressive file has a scan for the lowest bit of every coefficient."""
    final_count = sum(
        components[1] * (last - first + 1)
        for components, (first, last, bit_positions) in SCAN_HEADER.findall(content)
        # A scan of all coefficients belongs to an embedded thumbnail.
        if not bit_positions & 0x0F and last - first + 1 < COEFFICIENT_COUNT
    )
    return bool(final_count == component_count * COEFFICIENT_COUNT)
