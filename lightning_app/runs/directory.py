"""Locking a run directory for one command, without ever overwriting another run."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from datamodules.storage import is_temporary_file, write_bytes
from lightning_app.config.compose import INVOCATION_DEFAULTS, format_yaml
from lightning_app.config.overrides import Settings
from lightning_app.errors import RunDirectoryError
from lightning_app.file_names import CONFIG, SPLIT_RECORD

LOCK = ".lock"
# How format version 1 named its temporary files.
VERSION_1_TEMPORARY_NAME = re.compile(
    r"\.\d+\.(config\.yaml|report\.html|samples\.csv|\w+\.(json|ckpt|safetensors|npz))"
)


def create_run_directory(title: str) -> Path:
    """Create a directory under `runs/` that is named by the time and by `title`."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{title}"
    for attempt in itertools.count(1):
        directory = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}").absolute()
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            return directory
        if not directory.parent.is_dir():
            break
    raise RunDirectoryError(f"{directory.parent} is not a directory. Name another with run_dir=.")


@contextmanager
def lock_run_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Hold `directory`. A new run that fails before it stores any state leaves nothing behind."""
    require_available(directory, resume)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK).acquire(blocking=False)
    except Timeout:
        raise RunDirectoryError(f"Another command is still running in {directory}.") from None
    with lock:
        is_new = not (directory / CONFIG).exists()
        try:
            require_available(directory, resume)  # Another command may have finished meanwhile.
            yield
        except BaseException:
            if is_new and (names := _list_contents(directory)) <= {CONFIG, SPLIT_RECORD}:
                for name in names:
                    (directory / name).unlink()
            raise
        finally:
            with suppress(OSError):
                (directory / LOCK).unlink(missing_ok=True)
                directory.rmdir()  # Only if it is empty.


def start_run(directory: Path, settings: Settings) -> None:
    """In a locked run directory, remove the temporary files of killed commands and save the config.

    A resumed run saves it too, so that a new batch size or data path holds for the next time.
    """
    for name in ("", "model", "model/heads", "checkpoints", "features"):
        for path in filter(_is_temporary, (directory / name).glob(".*")):
            path.unlink()
    write_bytes(directory / CONFIG, format_yaml(settings | INVOCATION_DEFAULTS).encode())


def require_available(directory: Path, resume: bool) -> None:
    """Raise `RunDirectoryError` unless `directory` is empty or holds the run to resume."""
    contents = _list_contents(directory)
    if contents and not (resume and CONFIG in contents):
        advice = ", or add resume=true to continue it" if CONFIG in contents else ""
        raise RunDirectoryError(f"{directory} is not empty. Choose another run_dir{advice}.")


def _list_contents(directory: Path) -> set[str]:
    names = os.listdir(directory) if directory.exists() else []
    return {name for name in names if name != LOCK and not _is_temporary(Path(name))}


def _is_temporary(path: Path) -> bool:
    return is_temporary_file(path) or bool(VERSION_1_TEMPORARY_NAME.fullmatch(path.name))
