"""`DataError`, and helpers for its messages."""

from collections.abc import Iterable, Sequence


class DataError(Exception):
    """The data is invalid. The message states the cause and, if there is one, the fix."""


def format_names(names: Sequence[object], max_count: int = 5) -> str:
    """Return the first `max_count` of `names`, quoted, and the number of those omitted."""
    listed = ", ".join(repr(str(name)) for name in names[:max_count])
    return f"{listed} and {len(names) - max_count} more" if len(names) > max_count else listed


def find_closest_name(name: object, valid_names: Iterable[str]) -> str:
    """Return the element of `valid_names` that is most similar to `name`."""
    import difflib  # Imported lazily, so that `headway --help` does not load it.

    return difflib.get_close_matches(str(name), list(valid_names), n=1, cutoff=0)[0]
