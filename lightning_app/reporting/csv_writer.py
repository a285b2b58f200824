"""The CSV files that Headway writes."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from datamodules.storage import write_atomically
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.distinct import SplitData
from lightning_app.evaluation.label_issues import LabelIssue
from lightning_app.file_names import LABEL_ISSUES, SAMPLES
from lightning_app.text import escape_cell, escape_path_cell

WriteRow = Callable[[Sequence[str]], object]


@contextmanager
def open_csv_writer(path: Path) -> Iterator[WriteRow]:
    """Yield a function that writes one row to `path`, in UTF-8."""
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        yield csv.writer(file).writerow


def write_samples(
    directory: Path, data: SplitData, accumulators: Mapping[str, PredictionAccumulator]
) -> None:
    """Write `samples.csv`: each image of `data` and, for test images, each classifier's class."""
    classes = [escape_cell(name) for name in data.classes]
    predictions = zip(*(part["prediction"] for part in accumulators.values()), strict=True)
    with write_atomically(directory / SAMPLES) as path, open_csv_writer(path) as write_row:
        write_row(["path", "split", "label", *accumulators])
        for split, indices in data.splits.items():
            for entry in (data.samples.entries[index] for index in indices):
                names = [classes[index] for index in next(predictions)] if split == "test" else []
                row = [escape_path_cell(entry.name), split, escape_cell(entry.label)]
                write_row([*row, *(names or [""] * len(accumulators))])


def write_label_issues(directory: Path, data: SplitData, issues: Sequence[LabelIssue]) -> None:
    """Write `label_issues.csv`, with one row for each of `issues`, which hold entry indices."""
    with write_atomically(directory / LABEL_ISSUES) as path, open_csv_writer(path) as write_row:
        write_row(["path", "label", "suggested_label", "score"])
        for index, suggested_label, score in issues:
            entry = data.samples.entries[index]
            labels = map(escape_cell, (entry.label, data.classes[suggested_label]))
            write_row([escape_path_cell(entry.name), *labels, f"{score:.4f}"])
