"""A test picture, and decoding of files in memory."""

import io

import numpy as np
import tifffile

from datamodules.decoding.decoder import Decoder

SIZE = 32
RGB = np.random.default_rng(0).integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
GRAY = RGB[..., 0]


def scale_to(pixels, white, dtype=np.uint16):
    values = pixels / 255 * white
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def encode_tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def decode_bytes(content, channels=1, **options):
    return Decoder(SIZE, channels, **options).decode(io.BytesIO(content)).pixels.squeeze()
