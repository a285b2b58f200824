"""The options and the result of reading a user's labeled images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.samples import Entry, Skipped


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret a directory or a table. The first five attributes are `data.*` settings.

    Attributes:
        known_classes: For `evaluate`, the model's class for each known directory name or label.
            None when training.
        is_legacy: Keep the entries that runs with `data.split_method=shuffled` were split on.
    """

    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    image_directory: str | None = None
    class_depth: int | None = None
    known_classes: Mapping[str, str] | None = None
    is_legacy: bool = False

    def format_name(self, attribute: str) -> str:
        """Return the name under which the user sets `attribute` in the current command."""
        if self.known_classes is None:
            return f"data.{attribute}"
        return f"--{attribute.replace('_', '-')}"

    def list_table_options(self) -> list[str]:
        """Return the user-facing names of the options that are set and that require a table."""
        attributes = ("path_column", "label_column", "image_directory")
        names = [self.format_name(name) for name in attributes if getattr(self, name)]
        if self.group_column and not self.disables_groups:
            names.append(self.format_name("group_column"))
        return names

    @property
    def disables_groups(self) -> bool:
        """Whether `group_column` says that no column is the group."""
        return self.group_column is not None and self.group_column.lower() in ("", "none")


DEFAULT_OPTIONS = ReadOptions()


@dataclass
class Listing:
    """Labeled image files, before they are decoded.

    Attributes:
        root: The directory that the names in `entries` are relative to.
        entries: The labeled images.
        skipped: The files, directories and table rows that are not used.
        notes: Sentences that tell the user how the source was interpreted.
    """

    root: Path
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
