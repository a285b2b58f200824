"""Line charts, as coordinates from 0 to 100 that a template turns into SVG."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.inference.manifest import MAX_CURVE_POINTS, Manifest

Point = tuple[float, float]
RELIABILITY_GROUPS, MIN_GROUP_SIZE = 10, 10
HEAD_AXES = {"training_rmse": ("training RMSE", "nodes"), "search_cost": ("best cost", "iteration")}


class Axis:
    """An axis that spans `values` with about four round steps.

    Args:
        values: The values to span.
        percent: Label the ticks as percentages.
        integer: Use only integer ticks.
    """

    def __init__(
        self, values: Iterable[float], percent: bool = False, integer: bool = False
    ) -> None:
        low, *_, high = sorted([*values] * 2)
        if high - low < 1e-5 * max(1, abs(high)):
            margin = max(1, abs(high) / 100)
            low, high = (low - 0.1, high) if percent and 0.1 <= low <= 1 else (low, high + margin)
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(
            unit * factor for factor in (1, 2, 5, 10) if unit * factor >= (high - low) / 5.001
        )
        step = max(step, 1) if integer else step
        first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
        self._low, self._span = first * step, (last - first) * step
        self.ticks = [
            (self.to_coordinate(tick), f"{100 * tick:g}%" if percent else f"{tick:,g}")
            for tick in (step * index for index in range(first, last + 1))
        ]

    def to_coordinate(self, value: float) -> float:
        """Return the position of `value` on the axis, from 0 to 100."""
        return round(100 * (value - self._low) / self._span, 2)


@dataclass
class Chart:
    title: str
    x_title: str
    lines: Mapping[str, list[Point]]
    x: Axis
    y: Axis
    guide: tuple[str, list[Point]] | None = None  # a dashed line to compare with
    mark: tuple[str, Point] | None = None

    def to_coordinates(self, points: list[Point]) -> list[Point]:
        return [
            (self.x.to_coordinate(x), round(100 - self.y.to_coordinate(y), 2)) for x, y in points
        ]


def build_curve_charts(manifest: Manifest) -> list[Chart]:
    """Return the charts of the network's training, then those of each head's search."""
    charts = []
    network_curves = manifest.network.curves if manifest.network else {}
    for measure in ("loss", "accuracy"):
        lines = {
            split: network_curves[key]
            for split, key in (("training", f"train/{measure}"), ("validation", f"val/{measure}"))
            if key in network_curves
        }
        if lines:
            charts.append(
                _build_step_chart(f"Network: {measure}", "step", lines, measure == "accuracy")
            )
    for name, record in manifest.classifiers.items():
        for key, curve in record.curves.items():
            title, step = HEAD_AXES.get(key, (key.replace("_", " "), "step"))
            charts.append(_build_step_chart(f"{name}: {title}", step, {title: curve}))
    return charts


def _build_step_chart(
    title: str, step: str, curves: Mapping[str, Mapping[int, float]], percent: bool = False
) -> Chart:
    lines: dict[str, list[Point]] = {name: list(curve.items()) for name, curve in curves.items()}
    steps, values = zip(*(point for line in lines.values() for point in line), strict=True)
    return Chart(title, step, lines, Axis([0, *steps], integer=True), Axis(values, percent))


def build_coverage_chart(accumulator: PredictionAccumulator) -> Chart:
    """Plot the accuracy of the most confident images, as more and more are accepted."""
    order = np.lexsort((-accumulator["confidence"], accumulator["foreign"]))  # Foreign ones last.
    correct_counts = accumulator["correct"][order].cumsum()
    total, target = len(correct_counts), accumulator.policy.target_accuracy
    accepted = int(accumulator.find_accepted().sum())
    counts = {*np.linspace(0, total, MAX_CURVE_POINTS).round().astype(int).tolist(), accepted} - {0}
    points = {count: (count / total, correct_counts[count - 1] / count) for count in sorted(counts)}
    return Chart(
        "Accuracy of the accepted images",
        "share accepted, most confident first",
        {"accuracy": list(points.values())},
        Axis([0, 1], percent=True),
        Axis([target, 1, *(y for _, y in points.values())], percent=True),
        guide=("target", [(0, target), (1, target)]),
        mark=("the model's threshold", points[accepted]) if accepted else None,
    )


def build_reliability_chart(accumulator: PredictionAccumulator) -> Chart:
    """Plot accuracy against confidence, in groups of equal size."""
    order = np.argsort(accumulator["confidence"], kind="stable")
    groups = np.array_split(order, np.clip(len(order) // MIN_GROUP_SIZE, 1, RELIABILITY_GROUPS))
    points = [
        (float(accumulator["confidence"][rows].mean()), float(accumulator["correct"][rows].mean()))
        for rows in groups
    ]
    lowest = min(value for point in points for value in point)
    axis = Axis([lowest, 1], percent=True)
    guide = ("perfectly calibrated", [(lowest, lowest), (1.0, 1.0)])
    return Chart("Accuracy by confidence", "confidence", {"accuracy": points}, axis, axis, guide)
