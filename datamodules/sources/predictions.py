"""Recognizing the output of `headway predict` when it is used as a table of labels."""

import json
import re
import unicodedata
from contextlib import suppress

from datamodules.errors import DataError
from datamodules.sources.labels import normalize_class_name, normalize_label
from datamodules.sources.table_files import Table

DECISIONS = ("accept", "defer")
DEFERRED_CAUSE = "its decision is 'defer', and its label is still the model's unreviewed guess"


def find_deferred_rows(table: Table, indices: dict[str, int], labels: list[str]) -> set[int]:
    """Return the indices of the deferred rows whose label is still the first candidate.

    Args:
        table: Any table. One without the columns decision and candidates has no deferred row.
        indices: The column of each role.
        labels: The unescaped label of each row.

    Raises:
        DataError: If every row is an unchanged prediction.
    """
    if not {"decision", "candidates"} <= indices.keys():
        return set()
    deferred_rows, has_predictions, has_reviewed_rows = set(), False, False
    for row_index, (row, label) in enumerate(zip(table.rows, labels, strict=True)):
        decision, is_prediction = _parse_decision(row[indices["decision"]]), False
        if label and decision in DECISIONS:
            if not (candidates := parse_candidates(text := row[indices["candidates"]])):
                raise DataError(
                    f"{table.format_location(row_index)}: candidates {text!r} is not a JSON list "
                    "of class names. Check the label, then clear the row's decision or delete the "
                    "decision column."
                )
            is_prediction = _is_first_candidate(label, candidates)
        has_predictions |= is_prediction
        has_reviewed_rows |= not is_prediction and bool(label or row[indices["decision"]])
        if is_prediction and decision == "defer":
            deferred_rows.add(row_index)
    if has_predictions and not has_reviewed_rows:
        raise DataError(
            f"{table.file} contains the model's unreviewed guesses: no label was changed. "
            "Check the labels, then delete the decision column."
        )
    return deferred_rows


def parse_candidates(text: str) -> list[str]:
    """Return the class names in the JSON list `text`, or an empty list if it is not one."""
    with suppress(ValueError, RecursionError):
        names = json.loads(text)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return [normalize_class_name(name.strip()) for name in names]
    return []


def unescape_label(label: str, candidates: str = "") -> str:
    """Return `label` without the apostrophe that `headway predict` puts before a formula.

    A label that the JSON list `candidates` contains has an apostrophe of its own.
    """
    if re.match(r"'[=+\-@\t\n]", label) and label not in parse_candidates(candidates):
        return label[1:].strip()
    return label


def _is_first_candidate(label: str, candidates: list[str]) -> bool:
    if label in candidates:
        return label == candidates[0]
    # A spreadsheet saves the label 007 as 7, and true as TRUE, but leaves the JSON as it is.
    return normalize_label(label).lstrip("0") == normalize_label(candidates[0]).lstrip("0")


def _parse_decision(text: str) -> str:
    """Return the decision `text`, ignoring letter case, character width and punctuation."""
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", text)).lower()
