"""The small picture that the near-duplicate search compares, whatever the network's input size."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

LUMA_SIZE, CHROMA_SIZE = 64, 16
THUMBNAIL_BYTES = LUMA_SIZE**2 + 2 * CHROMA_SIZE**2


def create_thumbnail(image: Image.Image) -> NDArray[np.uint8]:
    """Return the luma plane and two chroma planes of `image`, flattened to `[THUMBNAIL_BYTES]`.

    `image` is upright and opaque, in the mode "RGB", "L" or "CMYK", and of any size.
    """
    small = image.resize((LUMA_SIZE, LUMA_SIZE), Image.Resampling.BILINEAR, reducing_gap=2)
    luma, *chroma = small.convert("RGB").convert("YCbCr").split()
    planes = [luma, *(plane.reduce(LUMA_SIZE // CHROMA_SIZE) for plane in chroma)]
    return np.frombuffer(b"".join(plane.tobytes() for plane in planes), np.uint8)


def convert_thumbnail(thumbnail: NDArray[np.uint8]) -> Image.Image:
    """Return the result of `create_thumbnail` as an RGB image of `LUMA_SIZE` pixels."""
    luma = Image.fromarray(thumbnail[: LUMA_SIZE**2].reshape(LUMA_SIZE, LUMA_SIZE))
    chroma = thumbnail[LUMA_SIZE**2 :].reshape(2, CHROMA_SIZE, CHROMA_SIZE)
    planes = [luma, *(Image.fromarray(plane).resize(luma.size) for plane in chroma)]
    return Image.merge("YCbCr", planes).convert("RGB")
