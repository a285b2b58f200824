"""`splits.json`: the splits of a run, which no later version or library then has to redraw."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, NonNegativeInt

from datamodules.storage import write_bytes
from lightning_app.errors import RunDirectoryError
from lightning_app.file_names import SPLIT_RECORD


class SplitRecord(BaseModel):
    """The content of the file.

    Attributes:
        fingerprint: The data's fingerprint with these splits.
        root: The directory that `names` are relative to, or None for images in memory.
        near_duplicates: The run's `data.near_duplicates`.
        names: The name of each readable image.
        labels: Its class name.
        splits: By split, indices of `names`.
    """

    fingerprint: str
    root: str | None
    near_duplicates: bool
    names: list[str]
    labels: list[str]
    splits: dict[str, list[NonNegativeInt]]

    @classmethod
    def read(cls, run_directory: Path) -> Self | None:
        """Return the record, or None if the run has none."""
        file = run_directory / SPLIT_RECORD
        try:
            return cls.model_validate(json.loads(file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise RunDirectoryError(f"{file} is damaged. Restore it, or delete it.") from None

    def write(self, run_directory: Path) -> None:
        write_bytes(run_directory / SPLIT_RECORD, json.dumps(self.model_dump()).encode())


def match_fingerprints(first: str, second: str) -> bool:
    """Return whether two data fingerprints agree in the decoded pixels or in the files' bytes."""
    return not set(first.split(":")).isdisjoint(second.split(":"))
