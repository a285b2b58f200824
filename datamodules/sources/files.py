"""Finding image files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from datamodules.decoding.decoder import has_image_header
from datamodules.errors import DataError
from datamodules.samples import Skipped

MAX_FILES = 5_000_000
IGNORED_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
# Includes unsupported formats, so that such files are reported instead of silently ignored.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".jp2", ".ppm", ".pgm", ".pbm", ".ico", ".tga", ".heic", ".heif", ".hif", ".jxl", ".svg"),
    *(".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".dcm"),
}

PathParts = tuple[str, ...]


@dataclass(frozen=True)
class ImageTree:
    """The image `paths` below `root`, in sorted order, and its `unreadable` subdirectories."""

    root: Path
    paths: list[PathParts]
    unreadable: list[Skipped]


def has_image_suffix(name: str) -> bool:
    """Return whether the file `name` ends with one of `IMAGE_SUFFIXES`, in any letter case."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def scan_images(root: Path) -> ImageTree:
    """Return the images below `root`, or raise if there are none."""
    unreadable: list[Skipped] = []
    if paths := find_images(root, unreadable):
        return ImageTree(root, paths, unreadable)
    raise create_no_images_error(root, unreadable)


def create_no_images_error(root: Path, unreadable: list[Skipped]) -> DataError:
    """Return the error for a `root` without images, which names an `unreadable` subdirectory."""
    detail = f" Skipped {unreadable[0].name}: {unreadable[0].cause}." if unreadable else ""
    return DataError(f"{root} contains no images.{detail}")


def find_images(root: Path, unreadable: list[Skipped] | None = None) -> list[PathParts]:
    """Return the result of `walk_images` as a list of at most `MAX_FILES` paths."""
    paths = list(islice(walk_images(root, unreadable), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise DataError(f"{root} exceeds the limit of {MAX_FILES:,} images.")
    return paths


def walk_images(root: Path, unreadable: list[Skipped] | None = None) -> Iterator[PathParts]:
    """Yield the relative path parts of every image below `root`, in sorted order.

    A subdirectory that cannot be listed is appended to `unreadable`, or else raises `OSError`.
    """
    return _walk_directory(str(root), (), (), _is_image, unreadable, None)


def walk_files(root: Path, max_depth: int) -> Iterator[PathParts]:
    """Yield up to `MAX_FILES` files of any type, at most `max_depth` directories below `root`."""
    paths = _walk_directory(str(root), (), (), lambda entry: entry.is_file(), [], max_depth)
    return islice(paths, MAX_FILES)


def _walk_directory(
    directory: str,
    parts: PathParts,
    ancestors: tuple[str, ...],
    is_selected: Callable[[os.DirEntry[str]], bool],
    unreadable: list[Skipped] | None,
    max_depth: int | None,
) -> Iterator[PathParts]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # Follow symlinks, but not cycles.
        return
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in IGNORED_NAMES:
            continue
        path = (*parts, entry.name)
        try:
            if not entry.is_dir():
                if is_selected(entry):
                    yield path
            elif max_depth is None or len(path) <= max_depth:
                yield from _walk_directory(
                    entry.path, path, (*ancestors, real_path), is_selected, unreadable, max_depth
                )
        except OSError as error:
            if unreadable is None:
                raise
            unreadable.append(Skipped("/".join(path), f"cannot be listed: {error.strerror}"))


def _is_image(entry: os.DirEntry[str]) -> bool:
    if has_image_suffix(entry.name):
        return entry.is_file() or not os.path.exists(entry)  # A broken symlink is reported later.
    # Downloaded files often have no suffix, or an unknown one.
    return entry.is_file() and has_image_header(Path(entry.path))
