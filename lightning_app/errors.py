"""The errors that a user can correct. Problems with images and labels are `DataError`s."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from datamodules.errors import find_closest_name

if TYPE_CHECKING:
    from lightning_app.runs.result import TrainingResult


class HeadwayError(Exception):
    """The base class. The command line prints the message as one line, without a traceback."""


class ConfigError(HeadwayError):
    """A setting or an argument is unknown, out of range, or contradicts another."""


class RunDirectoryError(HeadwayError):
    """A run directory is occupied, locked or damaged, or belongs to other data."""


class ModelError(HeadwayError):
    """A saved model is missing, damaged or too new, or its outputs are not finite."""


class UntrustedCodeError(ModelError):
    """A stored model or run needs the user's own code, and `trust_code` is not set."""


class TrainingError(HeadwayError):
    """Training or feature extraction failed, for example by divergence or lack of memory."""


class HeadFitError(TrainingError):
    """Some heads failed. Everything else was saved, and `result` describes it."""

    result: "TrainingResult"


class OutputError(HeadwayError):
    """An output file may not be replaced, or its location overlaps the input."""


class ExportError(HeadwayError):
    """A model cannot be exported, or the exported graph computes other probabilities."""


def build_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> ConfigError:
    """Return an error for `name`, a `kind` of thing, that suggests the closest valid name."""
    closest = find_closest_name(name, valid_names)
    return ConfigError(f"Unknown {kind} {name!r}. Did you mean {closest!r}?")


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type's name if it has none."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def translate_oom_error(settings: str, wrap_runtime_errors: bool = True) -> Iterator[None]:
    """Turn a failed allocation into a `TrainingError` that names the `settings` to lower.

    A failed allocation on a CPU is a plain `RuntimeError`, which `wrap_runtime_errors` covers.
    """
    from torch import OutOfMemoryError  # `headway --help` imports this module, but not torch.

    try:
        yield
    except (MemoryError, OutOfMemoryError) as error:
        raise TrainingError(f"Out of memory. Lower {settings}.") from error
    except RuntimeError as error:
        if not wrap_runtime_errors:
            raise
        reason = get_first_line(error).rstrip(".")
        raise TrainingError(f"{reason}. If memory ran out, lower {settings}.") from error
