"""Escaping users' text, such as class and file names, so that it stays text."""

import re

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
CONTROL_CHARACTERS = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_control_characters(text: str) -> str:
    """Return `text` for a terminal, with control characters and undecodable bytes spelled out."""
    return re.sub(CONTROL_CHARACTERS, lambda match: ascii(match[0])[1:-1], text)


def escape_cell(text: str) -> str:
    """Return `text` for a spreadsheet, with an apostrophe before what would run as a formula."""
    is_number = re.fullmatch(r"[+-]?\d*\.?\d*", text)
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) and not is_number else text


def escape_path_cell(path: str) -> str:
    """Return `path` for a spreadsheet, in a form that still opens as written."""
    return f"./{path}" if path.startswith(FORMULA_PREFIXES) else path
