"""The packaged config groups, read as plain text so that `--help` does not import Hydra."""

from pathlib import Path

import configs

# Not through importlib.resources, whose imports would be a fifth of the time of `--help`.
CONFIG_DIRECTORY = Path(configs.__file__).parent
# Each group, and how it is written on the command line.
GROUPS = {"experiment": "experiment=", "data": "data=", "model": "model=", "head": "heads=[...]"}


def list_choices(group: str) -> dict[str, str]:
    """Return the description of each file in `group`, which is its first comment, by name."""
    descriptions = {}
    for file in sorted((CONFIG_DIRECTORY / group).iterdir(), key=lambda file: file.name):
        if file.suffix == ".yaml" and file.stem != "base":
            lines = file.read_text(encoding="utf-8").splitlines()
            comments = (line[2:] for line in lines if line[:2] == "# " and "@package" not in line)
            descriptions[file.stem] = next(comments, "")
    return descriptions


def format_groups() -> str:
    """Return every group with its choices, for `--help`."""
    return "\n\n".join(
        "\n".join([title, *(f"  {name:<25} {text}" for name, text in list_choices(group).items())])
        for group, title in GROUPS.items()
    )
