"""The image files that the arguments of `headway predict` stand for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.errors import DataError
from datamodules.samples import Skipped
from datamodules.sources.files import create_no_images_error, walk_images
from datamodules.sources.unpacking import is_archive, unpack_archive


class PredictionInputs:
    """The images of `sources`, each of which is an image, a directory or an archive.

    Attributes:
        paths: The files to read, as strings, which take a fraction of the memory of `Path`s.
        unreadable: The subdirectories that could not be listed.
    """

    def __init__(self, sources: Sequence[Path]) -> None:
        self.paths: list[str] = []
        self.unreadable: list[Skipped] = []
        # For each source: its range in `paths`, the prefix of those paths, and the prefix to show.
        self._sections: list[tuple[range, str, str]] = []
        for source in sources:
            self._add_source(source)

    def iterate_names(self) -> Iterator[str]:
        """Yield each of `paths` as the user knows it: `ARCHIVE/MEMBER` for an unpacked file."""
        for indices, prefix, displayed_prefix in self._sections:
            for index in indices:
                yield displayed_prefix + self.paths[index].removeprefix(prefix)

    def _add_source(self, source: Path) -> None:
        if not source.exists():
            raise DataError(f"{source} does not exist.")
        start, prefix, displayed_prefix = len(self.paths), "", ""
        directory = unpack_archive(source) if is_archive(source) else source
        if directory.is_dir():
            if source.parts:
                prefix, displayed_prefix = os.path.join(directory, ""), os.path.join(source, "")
            unreadable: list[Skipped] = []
            self.paths += (prefix + os.sep.join(p) for p in walk_images(directory, unreadable))
            if len(self.paths) == start:
                raise create_no_images_error(source, unreadable)
            self.unreadable += [
                Skipped(displayed_prefix + name, cause) for name, cause in unreadable
            ]
        else:
            self.paths.append(str(source))
        self._sections.append((range(start, len(self.paths)), prefix, displayed_prefix))
