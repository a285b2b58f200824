"""Interpreting the text of labels, split names and groups."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from datamodules.errors import DataError
from datamodules.samples import Entry
from datamodules.sources.listing import ReadOptions

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# Spreadsheet errors in English, German, French and Spanish, and the nulls of pandas and SQL dumps.
MISSING_VALUE = re.compile(
    r"#(n/?a|nv|n/d|n/a n/a|name\?|nom\?|¿nombre\?)"
    r"|#¡?(div/0|null?|nulo|num|ref|value|spill|calc|bezug|wert|zahl|nombre|valeur|valor)!"
    r"|n/a|nan|<na>|\\n|",
    re.IGNORECASE,
)
# These may denote a missing value too, but they are also plausible class names.
AMBIGUOUS_VALUES = {"na", "n.a.", "none", "null", "nil", "-", "--", "?"}
# Spreadsheets save booleans in the user's language.
BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso", ""), False),
}
VARIANT_ADVICE = "Use the same spelling, or distinct names."


def normalize_class_name(text: str) -> str:
    """Return `text` in Unicode NFC, because macOS stores file names in decomposed form."""
    return unicodedata.normalize("NFC", text)


def normalize_label(text: str) -> str:
    """Return a key that is equal for variants of `text`, such as "Cat" and "cat", or 1 and 1.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(text.casefold().split()))


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str | None:
    """Return the split that a `name` such as "test_set" or "TrainData" denotes, or None."""
    words = map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def find_variant(labels: Iterable[str], options: ReadOptions) -> tuple[str, str] | None:
    """Return the first label that is a variant of an earlier one, and that earlier label."""
    classes = set((options.known_classes or {}).values())
    spellings: dict[str, str] = {}
    for label in labels:
        spelling = spellings.setdefault(normalize_label(label), label)
        if spelling != label and not {spelling, label} <= classes:
            return label, spelling
    return None


def check_spellings(root: Path, entries: list[Entry], options: ReadOptions) -> None:
    """Raise if two labels of `entries` are variants of each other, unless a model has both."""
    if options.is_legacy:
        return
    examples = {entry.label: entry.name for entry in entries}
    if variant := find_variant(examples, options):
        label, spelling = variant
        raise DataError(
            f"{root / examples[label]}: the label {label!r} is a variant of {spelling!r} "
            f"in {examples[spelling]}. {VARIANT_ADVICE}"
        )


def is_missing_value(text: str) -> bool:
    """Return whether `text` is empty, or a placeholder for a missing value such as "#N/A"."""
    return MISSING_VALUE.fullmatch(text) is not None


@lru_cache(maxsize=4096)
def parse_boolean(text: str) -> bool | None:
    """Return the value of a `text` such as "TRUE", "no" or "1.0", or None if it is not boolean."""
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return BOOLEAN_WORDS.get(text.lower())


def parse_group(text: str) -> str:
    """Return the key of the group `text`, or "" for any placeholder for a missing value."""
    key = normalize_label(normalize_class_name(text))
    return "" if is_missing_value(key) or key in AMBIGUOUS_VALUES or key == "unknown" else key
