"""`headway evaluate`: a saved model's scores and report on new labelled images."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from datamodules.decoding.decoder import Pixels
from datamodules.errors import DataError, find_closest_name, format_names
from datamodules.samples import Skipped
from datamodules.sources.listing import DEFAULT_OPTIONS, Listing, ReadOptions
from datamodules.sources.reader import read_source
from lightning_app.commands.copier import assign_directory_names
from lightning_app.commands.evaluation_output import (
    create_guards,
    find_default_directory,
    stage_outputs,
)
from lightning_app.commands.process import reduce_garbage_collection
from lightning_app.evaluation.file_evaluation import FileEvaluation
from lightning_app.file_names import REPORT
from lightning_app.inference.predictor import Predictor
from lightning_app.log import log_info
from lightning_app.reporting.csv_writer import write_samples
from lightning_app.reporting.html import write_report
from lightning_app.reporting.summary import log_evaluation


@reduce_garbage_collection()
def run_evaluate(
    run: Path,
    source: Path,
    output: Path | None = None,
    classifier: str | None = None,
    target_accuracy: float | None = None,
    skip_unknown: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    trust_code: bool = False,
    page: int | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    image_directory: str | None = None,
    class_depth: int | None = None,
) -> None:
    """Score every classifier. The report goes into detail on `classifier`.

    The parameters are the options of `headway evaluate`.
    """
    guards = create_guards(output, source, overwrite) if output else []
    predictor = Predictor(run, device, trust_code, page=page)
    manifest, selected = predictor.manifest, predictor.resolve_classifier(classifier)
    options = ReadOptions(path_column, label_column, group_column, image_directory, class_depth)
    listing = read_labeled_images(source, manifest.classes, skip_unknown, options)
    if output is None:
        output = find_default_directory(run, source)
        guards = create_guards(output, source, overwrite)
    with stage_outputs(output, guards) as directory:
        evaluation = FileEvaluation(
            predictor, listing.root, listing.entries, listing.skipped, target_accuracy
        )
        evaluation.samples.notes += listing.notes
        results = evaluation.build_results(selected, run, source)

        def get_image(row: int) -> tuple[str, Pixels | None]:
            name = evaluation.samples.entries[row].name
            (outcome,), _ = next(predictor.decode_batches([listing.root / name]))
            return name, None if isinstance(outcome, str) else outcome.pixels

        results.write(directory)
        write_samples(directory, evaluation, evaluation.accumulators)
        accumulator = evaluation.accumulators[selected]
        write_report(
            directory, results, predictor.model, accumulator, get_image, {}, evaluation.samples
        )
    log_evaluation(results)
    log_info(f"Report: {output / REPORT}")


def read_labeled_images(
    source: Path, classes: list[str], skip_unknown: bool, options: ReadOptions = DEFAULT_OPTIONS
) -> Listing:
    """Return the images of `source`, a directory, an archive or a table.

    A label outside `classes` is an error, unless `skip_unknown` is set.
    """
    if not source.exists():
        raise DataError(f"{source} does not exist.")
    known = {name: name for name in classes}
    directories = {path: name for name, path in assign_directory_names(classes).items()} | known
    listing = read_source(source, replace(options, known_classes=directories))
    entries = listing.entries
    unknown = Counter(entry.label for entry in entries if entry.label not in known)
    if unknown.total() == len(entries):
        raise DataError(
            f"None of the classes in {source} is the model's. It has "
            f"{format_names(list(unknown))}, and the model {format_names(classes)}."
        )
    if unknown and not skip_unknown:
        first = next(iter(unknown))
        raise DataError(
            f"The model does not know {format_names(list(unknown))}; its nearest class to "
            f"{first!r} is {find_closest_name(first, classes)!r}. Correct the names, or "
            "leave those images out with --skip-unknown."
        )
    listing.skipped += [
        Skipped(entry.name, f"the model has no class {entry.label!r}")
        for entry in entries
        if entry.label not in known
    ]
    listing.entries = [entry for entry in entries if entry.label in known]
    return listing
