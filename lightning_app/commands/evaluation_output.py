"""The output directory of `headway evaluate`, whose files are replaced together or not at all."""

import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_app.commands.overwrite_guard import (
    OverwriteGuard,
    create_conflict_error,
    find_fallback_path,
)
from lightning_app.errors import OutputError
from lightning_app.file_names import CONFIG, MODEL, REPORT, RESULTS, SAMPLES
from lightning_app.inference.serialization import MANIFEST


def find_default_directory(run: Path, source: Path) -> Path:
    """Return an unused directory under `evaluations/` in `run`, named after `source`."""
    stem = source.resolve().stem or "images"
    names = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
    return next(path for name in names if not (path := run / "evaluations" / name).exists())


def create_guards(output: Path, source: Path, overwrite: bool) -> list[OverwriteGuard]:
    """Return a guard per output file. `overwrite` never covers `source`, a run or a model."""
    if output.exists() and not output.is_dir():
        raise OutputError(f"--output takes a directory, but {output} is a file.")
    paths = [output / name for name in (RESULTS, SAMPLES, REPORT)]
    for directory in (output, *(Path(os.path.realpath(path)).parent for path in paths)):
        if _contains_run_or_model(directory):
            raise OutputError(f"{directory} holds a run or a model. Choose another --output.")
    if source.is_file() and any(path.exists() and path.samefile(source) for path in paths):
        raise OutputError(f"--output {output} would replace the input {source}. Choose another.")
    return [OverwriteGuard(path, overwrite) for path in paths]


def _contains_run_or_model(directory: Path) -> bool:
    if any((directory / name).exists() for name in (CONFIG, MANIFEST, f"{MODEL}/{MANIFEST}")):
        return True
    with suppress(OSError, ValueError, TypeError):
        if (directory / RESULTS).is_file():
            results = json.loads((directory / RESULTS).read_bytes())
            return "classifiers" in results and "evaluated" not in results
    return False


@contextmanager
def stage_outputs(output: Path, guards: list[OverwriteGuard]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace those in `output` unless one was modified.

    `output` is created first, so that an unwritable path fails early, and removed on failure.
    """
    created_directories = [path for path in (output, *output.parents) if not path.exists()]
    output.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".headway-", dir=output) as temporary_directory:
            (
                staging_directory := Path(temporary_directory, output.resolve().name or "staging")
            ).mkdir()
            yield staging_directory
            if modified := next((guard for guard in guards if guard.is_modified()), None):
                fallback_path = staging_directory.rename(find_fallback_path(output / "evaluation"))
                raise create_conflict_error(modified.path, fallback_path)
            for guard in guards:
                with guard.write_atomically() as temporary_path:
                    shutil.copyfile(staging_directory / guard.path.name, temporary_path)
    except BaseException:
        with suppress(OSError):
            for directory in created_directories:
                directory.rmdir()
        raise
