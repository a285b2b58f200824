"""Generated pictures with detail at every scale, and edits of them."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def create_picture(seed, side=96):
    rng = np.random.default_rng(seed)
    layers = (
        Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8)).resize((side, side))
        for cells in (side // 24, side // 12, side // 4)
    )
    return Image.fromarray(np.average([*map(np.asarray, layers)], 0, (5, 3, 2)).astype(np.uint8))


def recompress(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=40)
    return Image.open(stream)


EDITS = {
    "recompressed": recompress,
    "resized": lambda image: image.resize((60, 45)),
    "cropped": lambda image: image.crop((8, 2, 92, 88)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "rotated": lambda image: image.rotate(7, Image.Resampling.BILINEAR),
    "quarter_turn": lambda image: image.rotate(90),
}


def save_picture(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
