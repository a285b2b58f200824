"""The photo benchmark: a fixed draw from five public sets, and edited copies of their images."""

import io
import random
from pathlib import Path

from PIL import Image, ImageEnhance, ImageOps

from datamodules.sources.files import find_images

SET_NAMES = ("busi", "cub200", "flowers", "magtile", "rsscn7")
MAX_IMAGE_COUNT, TEST_FRACTION = 1200, 0.3


def draw_photos(directory: Path, seed: int = 0) -> dict[str, list[Path]]:
    """Return the "train" and "test" images of a set. An image's class is its directory's name.

    Of a set with more than 100 classes, every fourth class is used.
    """
    paths = [directory.joinpath(*parts) for parts in find_images(directory)]
    classes = sorted({path.parent.name for path in paths})
    selected_classes = set(classes[::4] if len(classes) > 100 else classes)
    paths = [path for path in paths if path.parent.name in selected_classes]
    paths = random.Random(seed).sample(paths, min(len(paths), MAX_IMAGE_COUNT))
    test_count = round(TEST_FRACTION * len(paths))
    return {"train": paths[test_count:], "test": paths[:test_count]}


def link_photos(paths: list[Path], output_directory: Path) -> None:
    """Create `output_directory/CLASS/NAME` as a symbolic link to each of `paths`."""
    for path in paths:
        (output_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        (output_directory / path.parent.name / path.name).symlink_to(path.absolute())


def create_edited_copy(image: Image.Image, rng: random.Random) -> bytes:
    """Return `image` as a JPEG of quality 40 to 95, after each of five edits with probability 1/2.

    The edits are a rotation by up to 10 degrees with black corners, a crop to at least 80% of each
    side, a mirror, a brightness factor from 0.7 to 1.3, and a resize to at least 40% of each side.
    """
    image = image.convert("RGB")
    if rng.random() < 0.5:
        image = image.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    if rng.random() < 0.5:
        width, height = (round(side * rng.uniform(0.8, 1)) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        image = image.crop((left, top, left + width, top + height))
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    if rng.random() < 0.5:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))
    if rng.random() < 0.5:
        image = ImageOps.scale(image, rng.uniform(0.4, 1))
    image.save(stream := io.BytesIO(), "JPEG", quality=rng.randint(40, 95))
    return stream.getvalue()
