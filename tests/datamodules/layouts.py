import errno
import os

from tests.helpers import create_photos

CLASS_NAMES = ("cat", "dog")


def create_layout(root, *directories, classes=CLASS_NAMES):
    for seed, directory in enumerate(directories):
        create_photos(root / directory, 10, classes, seed)
    return root


def create_files(root, names):
    """Create empty files, which suffice for listing."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def get_labels(listing):
    return {entry.name: entry.label for entry in listing.entries}


def deny_listing(monkeypatch, directory):
    """Make `directory` unreadable, even for the superuser."""
    directory.mkdir()
    scandir = os.scandir

    def scandir_or_raise(path):
        if str(path) == str(directory):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_or_raise)
