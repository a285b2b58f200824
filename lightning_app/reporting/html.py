"""`report.html`: one file that explains a run or an evaluation, and needs no network or script."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from datamodules.samples import Samples
from datamodules.storage import write_bytes
from lightning_app.config.groups import list_choices
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.results import Results
from lightning_app.file_names import REPORT
from lightning_app.inference.pipeline import SOFTMAX
from lightning_app.inference.serialization import SavedModel
from lightning_app.reporting import charts, tables
from lightning_app.reporting.confusion import build_confusion_matrix
from lightning_app.reporting.duplicates import list_pictured_groups
from lightning_app.reporting.mistakes import ImageGetter, encode_data_url, list_confident_mistakes
from lightning_app.reporting.suspects import Audit
from lightning_app.text import escape_control_characters

COMPARED_SECTION = re.compile(b"<!--compared-->.*<!--/compared-->", re.DOTALL)


def write_report(
    directory: Path,
    results: Results,
    model: SavedModel,
    accumulator: PredictionAccumulator,
    get_image: ImageGetter,
    settings: Mapping[str, object],
    samples: Samples,
    audit: Audit | None = None,
) -> None:
    """Write `report.html` into `directory`.

    Args:
        directory: The directory of the run or evaluation.
        results: Its results.
        model: The model that was scored.
        accumulator: The selected classifier's predictions.
        get_image: Gives the name and pixels of a row of `accumulator`.
        settings: The run's settings by dotted key; empty for an evaluation.
        samples: The images, for the pictures of duplicates.
        audit: A run's suspect labels and similar images; None for an evaluation.
    """
    manifest = model.manifest
    mistakes = list_confident_mistakes(accumulator, manifest.classes, get_image)
    page = _render_template(
        "page.html",
        results=results.to_dict(),
        manifest=manifest,
        name=directory.resolve().name,
        today=date.today(),
        settings=settings,
        compared={},
        targets=tables.build_target_table(model, results.selected, accumulator),
        coverage=charts.build_coverage_chart(accumulator),
        reliability=charts.build_reliability_chart(accumulator),
        curves=[] if results.evaluated else charts.build_curve_charts(manifest),
        per_class=tables.build_class_table(accumulator, manifest.classes),
        confusion=build_confusion_matrix(accumulator, manifest.classes),
        mistakes=mistakes,
        mistake_neighbors=audit.list_mistake_neighbors(mistakes) if audit else [],
        suspects=audit.list_suspects() if audit else None,
        duplicates=results.list_duplicate_groups(),
        pictured_groups=list_pictured_groups(results, samples),
    )
    write_bytes(directory / REPORT, page)


def add_comparisons_to_report(
    directory: Path, compared: Mapping[str, tuple[Results, Sequence[str]]]
) -> None:
    """Add each variant of `compared`, with its results and overrides, to the run's report."""
    if (file := directory / REPORT).exists():
        variants = {
            name: results.to_dict() | {"changes": overrides, "fallback": results.fallback}
            for name, (results, overrides) in compared.items()
        }
        section = _render_template("compared.html", compared=variants)
        write_bytes(file, COMPARED_SECTION.sub(lambda _: section, file.read_bytes()))


def _render_template(template: str, **values: object) -> bytes:
    return _get_environment().get_template(template).render(values).encode()


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("lightning_app.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": lambda value, digits=1: "-" if value is None else f"{value:.{digits}%}",
        "target": lambda value: f"{100 * value:g}%",
        "number": "{:,}".format,
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "data_url": encode_data_url,
    }
    descriptions = {SOFTMAX: "The network's own classifier", **list_choices("head")}
    environment.globals["descriptions"] = descriptions
    return environment
