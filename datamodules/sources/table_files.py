"""Reading the header and the rows of a delimited text file, a workbook or a JSON Lines file."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.errors import DataError, format_names
from datamodules.sources.files import MAX_FILES

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
DELIMITERS = ",;\t|"
MAX_HEADER_LINES = 30
MAX_BYTES = 10**9
END_MARKER = "\0end of table\0"

NumberedRow = tuple[int, list[str]]
# Returns how many of the required columns a candidate header names.
HeaderScorer = Callable[[list[str]], int]


@dataclass
class Table:
    """The cells of a table, as text without surrounding whitespace.

    Attributes:
        file: The file that was read.
        header: The column names.
        rows: The non-empty rows below the header, each as long as `header`.
        line_numbers: The line on which each row starts, counted from 1.
        delimiter: The delimiter of a delimited text file, and otherwise "".
        notes: Sentences that tell the user how the file was interpreted.
    """

    file: Path
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    delimiter: str = ""
    notes: list[str] = field(default_factory=list)

    def get_column(self, index: int | None) -> list[str]:
        """Return the cells of the column `index`, or empty cells for None."""
        return [""] * len(self.rows) if index is None else [row[index] for row in self.rows]

    def format_location(self, row_index: int) -> str:
        """Return the file and the line of a row, for an error message."""
        return f"{self.file}, line {self.line_numbers[row_index]}"

    def append_rows(self, rows: Iterable[NumberedRow]) -> None:
        """Append `rows`, except empty ones and repetitions of the header."""
        width = len(self.header)
        for line_number, raw_cells in rows:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells[width:]):
                raise DataError(
                    f"{self.file}, line {line_number}: more cells than the header has. "
                    f"Put quotes around a cell that contains {self.delimiter!r}."
                )
            cells = cells[:width] + [""] * (width - len(cells))
            if any(cells) and cells != self.header:
                self.rows.append(cells)
                self.line_numbers.append(line_number)
                if len(self.rows) > MAX_FILES:
                    raise DataError(f"{self.file} exceeds the limit of {MAX_FILES:,} rows.")


def load_table(file: Path, score_header: HeaderScorer) -> Table:
    """Read `file`, whose header is the leading row that `score_header` rates highest."""
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        return _load_workbook(file, score_header)
    text, notes = _read_text(file)
    is_json = file.suffix.lower() in (".jsonl", ".ndjson")
    table = _parse_json_lines(file, text) if is_json else _parse_delimited(file, text, score_header)
    table.notes += notes
    return table


def load_headerless_table(file: Path, header: list[str]) -> Table:
    """Read the leading columns of the tab-separated `file`, and name them `header`."""
    text, notes = _read_text(file)
    table = Table(file, header, delimiter="\t", notes=notes)
    rows = (line.split("\t")[: len(header)] for line in io.StringIO(text, newline=None))
    table.append_rows(enumerate(rows, start=1))
    return table


def _check_size(file: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise DataError(f"{file} exceeds the limit of {MAX_BYTES // 10**9} GB for a table.")


def _read_text(file: Path) -> tuple[str, list[str]]:
    """Return the text of `file`, and a note if its encoding is a guess."""
    from charset_normalizer import from_bytes

    _check_size(file, file.stat().st_size)
    matches = from_bytes(
        file.read_bytes(), cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False
    )
    # `matches.best()` rates some valid UTF-8, such as "ÉTÉ", below its misreading as cp1252.
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise DataError(
            f"{file} is not a workbook, an archive, or text in UTF-8, UTF-16 or Windows-1252. "
            "If it is a table, save it as 'CSV UTF-8'."
        )
    note = f"Read {file.name} as Windows-1252. If the class names look wrong, save it as UTF-8."
    return str(match).removeprefix("\ufeff"), [note] * (match.encoding == "cp1252")


def _rate_header(
    rows: Sequence[list[str]], index: int, score_header: HeaderScorer
) -> tuple[int, bool, int]:
    """Return a sort key for `rows[index]` as the header: its names, then its shape."""
    cells = rows[index]
    return (
        score_header(cells),
        sum(bool(cell.strip()) for cell in cells) > 1,
        sum(len(row) == len(cells) for row in rows[index:]),
    )


def _parse_delimited(file: Path, text: str, score_header: HeaderScorer) -> Table:
    stream = io.StringIO(text, newline=None)
    lines = [line[:20_000] for line in islice(stream, 2 * MAX_HEADER_LINES)]
    # Each candidate is parsed separately, so that a stray quote in a title hides no header.
    records = {
        delimiter: [
            next(csv.reader(lines[index : index + 5], delimiter=delimiter, skipinitialspace=True))
            for index in range(len(lines))
        ]
        for delimiter in DELIMITERS
    }
    ratings = {
        (index, delimiter): _rate_header(records[delimiter], index, score_header)
        for index in range(min(len(lines), MAX_HEADER_LINES))
        for delimiter in DELIMITERS
    }
    if not ratings:
        raise DataError(f"{file} is empty.")
    candidates = (key for key, rating in ratings.items() if rating[:2] == (2, True))
    header_index, delimiter = next(candidates, None) or max(ratings, key=ratings.__getitem__)
    stream.seek(0)
    rows = _parse_records(file, islice(stream, header_index, None), delimiter, header_index)
    table = Table(file, [cell.strip() for cell in next(rows)[1]], delimiter=delimiter)
    table.append_rows(rows)
    return table


def _parse_records(
    file: Path, lines: Iterable[str], delimiter: str, line_offset: int
) -> Iterator[NumberedRow]:
    # An unclosed quote absorbs the marker. `strict=True` would also reject a space after a quote.
    reader = csv.reader(chain(lines, [END_MARKER]), delimiter=delimiter, skipinitialspace=True)
    line_number = line_offset + 1
    with suppress(csv.Error):  # The only error is a cell that exceeds `csv.field_size_limit()`.
        for cells in reader:
            if cells == [END_MARKER]:
                return
            if cells and cells[-1].endswith(END_MARKER):
                break
            yield line_number, cells
            line_number = line_offset + reader.line_num + 1
    raise DataError(
        f"{file}, line {line_number}: a quote is opened but not closed, or a cell has more than "
        f"{csv.field_size_limit():,} characters."
    )


def _parse_json_lines(file: Path, text: str) -> Table:
    records = {}
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.strip():
            try:
                records[line_number] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{file}, line {line_number}: invalid JSON: {error}.") from None
            if not isinstance(records[line_number], dict):
                raise DataError(f"{file}, line {line_number}: expected a JSON object.")
    table = Table(file, list(dict.fromkeys(chain.from_iterable(records.values()))))
    table.append_rows(
        (line_number, [_format_value(record.get(key)) for key in table.header])
        for line_number, record in records.items()
    )
    return table


def _load_workbook(file: Path, score_header: HeaderScorer) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    _check_size(file, file.stat().st_size)
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        _check_size(file, sum(member.file_size for member in archive.infolist()))
    try:
        with CalamineWorkbook.from_path(file) as workbook:
            sheets = {
                sheet.name: _read_sheet(workbook, sheet.name, file.suffix.lower() != ".ods")
                for sheet in workbook.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            }
    except (CalamineError, OSError) as error:
        raise DataError(f"Cannot read the workbook {file}: {error}.") from None
    ratings = {}
    for name, values in sheets.items():
        head = [list(map(_format_value, row)) for row in values[:MAX_HEADER_LINES]]
        for index in range(len(head)):
            ratings[name, index] = _rate_header(head, index, score_header)[:2]
    if not ratings:
        raise DataError(f"{file} is empty.")
    sheet_name, header_index = max(ratings, key=ratings.__getitem__)
    rows = (list(map(_format_value, row)) for row in sheets[sheet_name][header_index:])
    table = Table(file, [cell.strip() for cell in next(rows)])
    table.append_rows(enumerate(rows, start=header_index + 2))
    if other_names := [name for name in sheets if name != sheet_name and sheets[name]]:
        table.notes.append(
            f"Using the sheet {sheet_name!r} of {file.name}, and not {format_names(other_names)}."
        )
    return table


def _read_sheet(
    workbook: "CalamineWorkbook", name: str, supports_merged_cells: bool
) -> Sequence[Sequence[object]]:
    """Return the cells from A1. A merged cell, such as a patient's id, fills each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merged_cells)
    rows = sheet.to_python(skip_empty_area=False)
    for (first_row, column), (last_row, _) in (
        sheet.merged_cell_ranges if supports_merged_cells else ()
    ):
        for row in rows[first_row + 1 : last_row + 1]:
            if column < len(row):
                row[column] = rows[first_row][column]
    return rows


def _format_value(value: object) -> str:
    """Return a workbook cell or a JSON value as the text that a CSV file would have."""
    if isinstance(value, list) and len(value) < 2:
        return _format_value(value[0]) if value else ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
