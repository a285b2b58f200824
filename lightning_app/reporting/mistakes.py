"""The most confident mistakes, with their images."""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from datamodules.decoding.decoder import Pixels
from lightning_app.evaluation.accumulator import PredictionAccumulator

MAX_MISTAKES, THUMBNAIL_SIZE = 24, 192

# From a row of the accumulator to the image's name and, if it is readable, its `[H, W, C]` pixels.
ImageGetter = Callable[[int], tuple[str, Pixels | None]]


class Mistake(NamedTuple):
    row: int
    name: str
    image_url: str | None
    label: str
    prediction: str
    confidence: float
    is_accepted: bool


def list_confident_mistakes(
    accumulator: PredictionAccumulator, classes: list[str], get_image: ImageGetter
) -> list[Mistake]:
    """Return up to `MAX_MISTAKES` misclassified images, the most confident first."""
    rows, confidence = np.flatnonzero(~accumulator["correct"]), accumulator["confidence"]
    accepted, mistakes = accumulator.find_accepted(), []
    for row in rows[np.argsort(-confidence[rows], kind="stable")[:MAX_MISTAKES]].tolist():
        name, pixels = get_image(row)
        label, prediction = (classes[accumulator[key][row]] for key in ("label", "prediction"))
        url = None if pixels is None else encode_thumbnail(pixels, THUMBNAIL_SIZE)
        mistakes.append(Mistake(row, name, url, label, prediction, confidence[row], accepted[row]))
    return mistakes


def encode_data_url(image: Image.Image, image_format: str = "png") -> str:
    """Return `image` as a `data:` URL, in the format "png" or "jpeg"."""
    image.save(stream := io.BytesIO(), image_format, quality=85)
    return f"data:image/{image_format};base64,{base64.b64encode(stream.getvalue()).decode()}"


def encode_thumbnail(pixels: Pixels, size: int) -> str:
    """Return `pixels` (`[H, W, C]`) as a `data:` URL of at most `size` pixels a side."""
    image = Image.fromarray(pixels.squeeze())
    image.thumbnail((size, size))
    # The page enlarges small images, and would enlarge JPEG's artifacts with them.
    return encode_data_url(image, "png" if image.width <= size // 3 else "jpeg")
