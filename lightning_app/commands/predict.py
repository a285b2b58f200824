"""`headway predict`."""

import csv
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from datamodules.errors import DataError
from datamodules.progress import track_progress
from datamodules.sources.files import IMAGE_SUFFIXES
from lightning_app.commands.copier import Copier
from lightning_app.commands.overwrite_guard import OverwriteGuard
from lightning_app.commands.prediction_inputs import PredictionInputs
from lightning_app.commands.process import reduce_garbage_collection
from lightning_app.errors import ConfigError, OutputError
from lightning_app.inference.deferral import Policy
from lightning_app.inference.predictor import Answer, Predictor
from lightning_app.reporting.csv_writer import WriteRow, open_csv_writer
from lightning_app.text import escape_cell, escape_control_characters, escape_path_cell

COLUMNS = ("path", "label", "confidence", "error", "decision", "candidates")


@reduce_garbage_collection()
def run_predict(
    run: Path,
    sources: Sequence[Path],
    classifier: str | None = None,
    output: Path | None = None,
    device: str = "auto",
    target_accuracy: float | None = None,
    top_k: int = 1,
    copy_to: Path | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    page: int | None = None,
) -> None:
    """Write one CSV row per image. An unreadable file gets a row too, and fails the command.

    The parameters are the options of `headway predict`.
    """
    if copy_to and copy_to.is_file():
        raise ConfigError(f"--copy-to takes a directory, but {copy_to} is a file.")
    if top_k < 1:
        raise ConfigError(f"--top-k must be at least 1; got {top_k}.")
    inputs = PredictionInputs(sources)
    paths = inputs.paths
    guard = _create_guard(output, [*map(str, sources), *paths], overwrite) if output else None
    predictor = Predictor(run, device, trust_code, page=page)
    policy, top_k = (
        predictor.policy(classifier, target_accuracy),
        min(top_k, len(predictor.classes)),
    )
    copier = Copier(copy_to, predictor.classes) if copy_to else None
    if copier:
        copier.check_sources(sources)
    for name, cause in inputs.unreadable:
        print(escape_control_characters(f"Skipped {name}: {cause}"), file=sys.stderr)
    outcomes = predictor.stream_predictions(paths, classifier)
    if output or not sys.stdout.isatty():  # Rows on the screen show the progress themselves.
        outcomes = track_progress(outcomes, "Predicting", len(paths))
    header = list(COLUMNS)
    header += [f"{key}_{rank}" for rank in range(2, top_k + 1) for key in ("label", "confidence")]
    header += ["copy"] * bool(copier) + ["reason"]
    counts: Counter[str] = Counter()
    first_failure = ""
    with _open_output(guard) if guard else _open_stdout() as write_row:
        write_row(header)
        for path, name, outcome in zip(paths, inputs.iterate_names(), outcomes, strict=True):
            if isinstance(outcome, str):
                counts["failed"] += 1
                first_failure = first_failure or f"{name}: {outcome}"
                write_row([escape_path_cell(name), "", "", outcome, *[""] * (len(header) - 4)])
                continue
            answer = predictor.build_answer(outcome, policy, top_k)
            counts.update([answer.decision, answer.reason])
            row = [escape_path_cell(name), *_format_cells(answer)]
            if copier:
                copy = copier.copy_image(Path(path), answer.label, answer.decision == "defer")
                row.append(escape_path_cell(str(copy)))
            write_row([*row, answer.reason])
    if first_failure:
        raise DataError(
            f"{counts['failed']} of {len(paths)} files could not be read; the error column says "
            f"why. The first is {first_failure}"
        )
    sys.stdout.flush()
    print(_format_summary(counts, policy), file=sys.stderr)


def _create_guard(output: Path, image_paths: Sequence[str], overwrite: bool) -> OverwriteGuard:
    """Return the guard of `output`. `overwrite` never covers one of `image_paths`."""
    if output.suffix.lower() in IMAGE_SUFFIXES or (output.exists() and not output.is_file()):
        raise ConfigError(f"--output takes the name of a CSV file; got {output}.")
    if output.exists() and any(
        os.path.exists(path) and output.samefile(path) for path in image_paths
    ):
        raise OutputError(f"{output} is an input image or archive. Choose another --output.")
    return OverwriteGuard(output, overwrite)


@contextmanager
def _open_output(guard: OverwriteGuard) -> Iterator[WriteRow]:
    with guard.write_atomically() as temporary_path, open_csv_writer(temporary_path) as write_row:
        yield write_row


def _format_cells(answer: Answer) -> list[str]:
    best, *others = ([escape_cell(name), f"{value:.4f}"] for name, value in answer.top.items())
    # As JSON, because a class name may hold any separator.
    candidates = json.dumps(answer.candidates, ensure_ascii=False)
    return [*best, "", answer.decision, candidates, *(text for pair in others for text in pair)]


def _format_summary(counts: Counter[str], policy: Policy) -> str:
    caveat = "" if policy.verified else ", which is not verified on held-out images"
    if policy.threshold is None:
        caveat = ", which held-out images do not reach"
    foreign_count = counts["out_of_distribution"]
    foreign = f" {foreign_count:,} are unlike the training images." if foreign_count else ""
    return (
        f"{counts['accept']:,} accepted and {counts['defer']:,} deferred, "
        f"for a target accuracy of {100 * policy.target_accuracy:g}%{caveat}.{foreign}"
    )


@contextmanager
def _open_stdout() -> Iterator[WriteRow]:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    yield lambda row: writer.writerow(map(escape_control_characters, row))
