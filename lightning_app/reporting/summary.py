"""The text summaries that the commands log. Names in them are never read as markup."""

import io

from rich.box import Box
from rich.console import Console
from rich.table import Table

from datamodules.errors import format_names
from lightning_app.evaluation.results import (
    ClassifierScores,
    DataSummary,
    RepeatSummary,
    Results,
    Statistic,
)
from lightning_app.file_names import LABEL_ISSUES
from lightning_app.log import log_info, log_warning

MAX_LISTED_ITEMS = 5
# Only a rule under the header, in ASCII, which every log file and terminal can hold.
HEADER_RULE = Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
TEST_COLUMNS = {
    "balanced": "test_balanced_accuracy",
    "precision": "test_precision",
    "recall": "test_recall",
    "F1": "test_f1",
}


def log_data_summary(summary: DataSummary, is_cross_validated: bool) -> None:
    """Log the classes, the size of each split, and the problems found in the data."""
    log_info(f"{len(summary.classes)} classes: {format_names(summary.classes, 10)}")
    log_info(f"Images: {_format_counts(summary.counts)}")
    if summary.distinct_counts != summary.counts:
        log_info(f"Distinct pictures: {_format_counts(summary.distinct_counts)}")
    if is_cross_validated and not summary.counts["val"]:
        log_info("Validation scores come from cross-validation on the training images.")
    elif not summary.counts["val"]:
        log_info(
            "No validation images: the last weights are kept, and no classifier is chosen by score."
        )
    elif seen_count := summary.seen_counts["val"]:
        log_warning(
            f"{seen_count:,} validation images are copies of training images, and count for "
            "neither the choice of a classifier nor the deferral rule."
        )
    _log_data_problems(summary)


def log_evaluation(results: Results) -> None:
    """Log the results of `headway evaluate`, and which images the model had seen."""
    count, distinct_count = results.counts["test"], results.distinct_counts["test"]
    log_info(f"Images: {count:,}" + (f" ({distinct_count:,} distinct)" * (distinct_count < count)))
    _log_data_problems(results)
    log_leaderboard(results)
    if results.evaluated is None or (seen := results.evaluated.seen) is None:
        log_warning(
            "This model keeps no record of its training images, so some may be among these."
        )
        return
    if any(seen.values()):
        accuracy = results.classifiers[results.selected].unseen_accuracy
        log_warning(
            f"Of these images, the model was trained on {seen['train']:,} and validated on "
            f"{seen['val']:,}, or on copies of them, which inflates the scores."
            + (
                ""
                if accuracy is None
                else f" On the others, the accuracy of {results.selected} is {accuracy:.2%}."
            )
        )
    if results.near_duplicates is not None and not results.evaluated.seen_by_content:
        log_info(
            "Edited copies of training images were not all checked for: that needs the run's "
            "splits.json, and those images at their original path."
        )
    if not results.evaluated.seen_by_file:
        log_warning(
            "This model identifies its training images only by their decoded pixels, so under "
            "another version of Pillow some may go unrecognised."
        )


def log_leaderboard(results: Results) -> None:
    """Log a table of every classifier in `results`, those of compared runs included."""
    classifiers, selected = results.collect_classifiers(), results.selected
    splits = ["test"] if results.evaluated else ["val", "test"]
    time_digits = {"predict": 3} if results.evaluated else {"fit": 2, "predict": 3}
    rows = [
        [
            f"{name} *" if name == selected else name,
            *(_format_accuracy(scores, split) for split in splits),
            *(f"{100 * scores[key]:.2f}" for key in TEST_COLUMNS.values()),
            *(f"{scores[f'{key}_seconds']:.{digits}f}" for key, digits in time_digits.items()),
        ]
        for name, scores in classifiers.items()
    ]
    titles = [*(f"{split} % (95%)" for split in splits), *TEST_COLUMNS]
    _log_table([*titles, *(f"{key} s" for key in time_digits)], rows)
    log_info("* selected. Precision, recall and F1 are macro averages over the test images.")
    if not results.evaluated and (seen_count := results.seen_counts.get("test")):
        unseen = _format_accuracy(classifiers[selected], "unseen")
        log_warning(
            f"{seen_count:,} test images are copies of training or validation images, which "
            "inflates the scores. "
            + (
                "No other test image exists."
                if seen_count == results.counts["test"]
                else f"Without them, {selected} scores {unseen}."
            )
        )
    _log_deferral(selected, classifiers[selected])
    if fraction := classifiers[selected].test_out_of_distribution:
        log_info(f"{fraction:.1%} are unlike the training images, and are always deferred.")
    if results.label_issue_count:
        log_info(f"Labels that may be wrong: {results.label_issue_count:,} (see {LABEL_ISSUES})")
    for name, scores in classifiers.items():
        if scores.comparison_only:
            log_info(f"{name} is fitted for comparison only, and is neither saved nor selected.")
        for region, outcome in scores.test_regions.items():
            if outcome.count:
                log_info(
                    f"{name}: {outcome.count:,} {region} test images, "
                    f"accuracy {outcome.accuracy_before:.2%} after stage one "
                    f"and {outcome.accuracy_after:.2%} after both"
                )


def log_repeat_summary(summary: RepeatSummary) -> None:
    """Log a table of each classifier's mean and standard deviation over the seeds."""
    columns = {"val %": "val_accuracy", "test %": "test_accuracy", **TEST_COLUMNS}
    rows = [
        [
            name,
            *(_format_statistic(statistics.get(key), 100) for key in columns.values()),
            _format_statistic(statistics["fit_seconds"], 1),
        ]
        for name, statistics in summary.classifiers.items()
    ]
    _log_table([*columns, "fit s"], rows)
    log_info(f"Mean and standard deviation over {len(summary.seeds)} seeds.")
    for name, statistics in summary.classifiers.items():
        if gain := statistics.get("test_gain"):
            log_info(f"{name} gains {_format_statistic(gain, 100)} points over stage one.")


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _log_data_problems(summary: DataSummary) -> None:
    for note in summary.notes:
        log_info(note)
    if summary.untested_classes:
        log_warning(f"Classes with no test image: {format_names(summary.untested_classes)}")
    _log_list("Skipped files", [f"{file.path}: {file.cause}" for file in summary.skipped])
    groups = summary.list_duplicate_groups()
    _log_list(
        "Duplicates across splits, which inflate the scores",
        [format_names(group.paths, 3) for group in groups if group.splits[1:]],
    )
    _log_list(
        "Duplicates under different labels",
        [format_names(group.paths, 3) for group in groups if group.labels[1:]],
    )
    if harmless_count := sum(not group.splits[1:] and not group.labels[1:] for group in groups):
        log_info(f"Duplicates within one split and class: {harmless_count:,}")


def _log_list(title: str, lines: list[str]) -> None:
    if lines:
        note = " (results.json lists all)" if len(lines) > MAX_LISTED_ITEMS else ""
        log_warning(f"{title}: {len(lines):,}{note}")
    for line in lines[:MAX_LISTED_ITEMS]:
        log_warning(f"  {line}")


def _log_deferral(name: str, scores: ClassifierScores) -> None:
    if (policy := scores.deferral) is None:
        return
    target, accuracy = f"{100 * policy.target_accuracy:g}%", scores.test_accepted_accuracy
    if policy.threshold is None:
        log_info(
            f"{name} defers every image: held-out images do not reach the target accuracy of "
            f"{target}."
        )
        return
    outcome = "" if accuracy is None else f", with an accuracy of {accuracy:.2%}"
    caveat = "" if policy.verified else ", not verified on held-out images"
    log_info(
        f"{name} accepts {scores.test_coverage:.1%} of the test images{outcome} "
        f"(target {target}{caveat})."
    )


def _format_accuracy(scores: ClassifierScores, split: str) -> str:
    if (accuracy := scores[f"{split}_accuracy"]) is None:
        return "-"
    low, high = scores[f"{split}_interval"]
    return f"{100 * accuracy:.2f} ({100 * low:.1f}-{100 * high:.1f})"


def _format_statistic(statistic: Statistic | None, factor: float) -> str:
    if statistic is None:
        return "-"
    spread = "" if statistic.std is None else f" +- {factor * statistic.std:.2f}"
    return f"{factor * statistic.mean:.2f}{spread}"


def _log_table(titles: list[str], rows: list[list[str]]) -> None:
    table = Table("classifier", box=HEADER_RULE, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(*row)
    # Wider than any table, because rich would truncate digits to fit a narrow terminal.
    stream = io.StringIO()
    console = Console(file=stream, width=200, markup=False, color_system=None, force_jupyter=False)
    console.print(table)
    for line in stream.getvalue().splitlines():
        log_info(line.rstrip())
