"""The confusion matrix, for the report and for TensorBoard. It suits any number of classes."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.cells import cell_len, set_cell_size

from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.metrics import compute_per_class_metrics

MAX_PLOTTED_CLASSES, MAX_LISTED_PAIRS = 110, 10
MAX_WIDTH, MAX_LABEL_WIDTH = 980, 20  # in pixels; in characters
MIN_NUMBERED_CELL_SIZE = 20
CORRECT_COLOR, INCORRECT_COLOR = (31, 95, 196), (192, 48, 43)  # as in style.css


class Cell(NamedTuple):
    """A cell that is not empty."""

    row: int
    column: int
    image_count: int
    fraction: float  # of the true class
    opacity: float


@dataclass
class ConfusionMatrix:
    """A row for each plotted true class, and a column for each predicted one."""

    names: list[str]  # of the plotted classes
    labels: list[str]  # the same, shortened
    omitted_count: int
    cells: list[Cell]
    pairs: list[
        tuple[str, str, int, float]
    ]  # the commonest mistakes: true, predicted, count, fraction
    cell_size: int  # in pixels, as are the next two
    font_size: int
    margin: int

    @property
    def has_numbers(self) -> bool:
        return self.cell_size >= MIN_NUMBERED_CELL_SIZE

    def render_image(self) -> Image.Image:
        """Return the cells as an RGBA image. It has no text, because fonts lack many scripts."""
        pixels = np.zeros((len(self.names), len(self.names), 4), np.uint8)
        for cell in self.cells:
            color = CORRECT_COLOR if cell.row == cell.column else INCORRECT_COLOR
            pixels[cell.row, cell.column] = (*color, round(255 * cell.opacity))
        side = len(self.names) * self.cell_size
        return Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)


def build_confusion_matrix(
    accumulator: PredictionAccumulator, classes: list[str]
) -> ConfusionMatrix:
    """Count the predictions. Of too many `classes`, those in the most mistakes are plotted."""
    labels, predictions = accumulator["label"], accumulator["prediction"]
    metrics = compute_per_class_metrics(predictions, labels, len(classes))
    support, occurring = metrics.support.tolist(), metrics.find_occurring_classes()
    mistake_counts = metrics.support + metrics.predicted_count - 2 * metrics.true_positives
    order = np.argsort(-mistake_counts[occurring], kind="stable")
    plotted = sorted(occurring[order[:MAX_PLOTTED_CLASSES]].tolist())
    position = {class_index: index for index, class_index in enumerate(plotted)}
    counts = Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    mistakes = Counter({pair: count for pair, count in counts.items() if pair[0] != pair[1]})
    short_names = [_shorten_name(classes[index]) for index in plotted]
    cell_size = int(np.clip(MAX_WIDTH // len(plotted), 9, 64 if len(plotted) < 5 else 38))
    font_size = min(cell_size, 13)
    min_opacity = 0.08 if cell_size >= MIN_NUMBERED_CELL_SIZE else 0.25
    cells = []
    for (true, predicted), count in counts.items():
        if true in position and predicted in position:
            fraction = count / support[true]
            opacity = min_opacity + (1 - min_opacity) * fraction**0.6
            cells.append(Cell(position[true], position[predicted], count, fraction, opacity))
    return ConfusionMatrix(
        names=[classes[index] for index in plotted],
        labels=short_names,
        omitted_count=len(occurring) - len(plotted),
        cells=cells,
        pairs=[
            (classes[true], classes[predicted], count, count / support[true])
            for (true, predicted), count in mistakes.most_common(MAX_LISTED_PAIRS)
        ],
        cell_size=cell_size,
        font_size=font_size,
        margin=round(0.66 * font_size * max(map(cell_len, short_names))) + 30,
    )


def _shorten_name(name: str) -> str:
    """Keep the end too, where similar names tend to differ."""
    if cell_len(name) <= MAX_LABEL_WIDTH:
        return name
    start, end = (set_cell_size(text, MAX_LABEL_WIDTH // 2) for text in (name, name[::-1]))
    return f"{start.rstrip()}…{end[::-1].lstrip()}"
