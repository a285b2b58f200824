"""The typed content of `results.json` and `summary.json`. `docs/runs.md` explains each field.

A field that does not apply is left unset, and is then absent from the file.
"""

import json
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from datamodules.storage import write_json
from lightning_app.errors import RunDirectoryError
from lightning_app.file_names import RESULTS
from lightning_app.inference.deferral import Policy
from lightning_app.inference.manifest import Fallback


class Record(BaseModel):
    """`record.key` is typed. `record["key"]` is the value as the JSON file holds it."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(exclude_unset=True, include={key})[key]


class PairedTest(Record):
    against: str
    wins: int
    losses: int
    p_value: float


class RegionScores(Record):
    count: int
    accuracy_before: float | None
    accuracy_after: float | None


class ClassifierScores(Record):
    """One classifier's scores. What its fit chose, such as `nodes`, are further attributes."""

    model_config = ConfigDict(extra="allow")

    val_accuracy: float | None = None
    val_interval: list[float] | None = None
    val_balanced_accuracy: float | None = None
    val_precision: float | None = None
    val_recall: float | None = None
    val_f1: float | None = None
    fit_seconds: float | None = None
    comparison_only: bool = False
    uses_test_data: bool = False
    test_accuracy: float
    test_interval: list[float]
    test_balanced_accuracy: float
    test_precision: float
    test_recall: float
    test_f1: float
    test_log_loss: float | None = None
    test_ece: float | None = None
    test_coverage: float | None = None
    test_out_of_distribution: float | None = None
    test_accepted_accuracy: float | None = None
    test_accepted_interval: list[float] | None = None
    test_candidates: float | None = None
    test_candidate_accuracy: float | None = None
    test_regions: dict[str, RegionScores] = {}
    test_gain: float | None = None
    test_paired: PairedTest | None = None
    unseen_accuracy: float | None = None
    unseen_interval: list[float] | None = None
    deferral: Policy | None = None
    predict_seconds: float


class SkippedFile(Record):
    path: str
    cause: str


class DuplicateGroup(Record):
    paths: list[str]
    splits: list[str]
    labels: list[str]


class DataSummary(Record):
    """What a user should know about the data before trusting a score."""

    counts: dict[str, int]
    distinct_counts: dict[str, int] = {}
    seen_counts: dict[str, int] = {}
    classes: list[str]
    untested_classes: list[str]
    skipped: list[SkippedFile]
    duplicates: list[DuplicateGroup]
    near_duplicates: list[DuplicateGroup] | None = None  # None if they were not searched for
    notes: list[str] = []

    def list_duplicate_groups(self) -> list[DuplicateGroup]:
        """Return the near-duplicates, and the exact duplicates that are not part of those."""
        near_duplicates = self.near_duplicates or []
        paths = {path for group in near_duplicates for path in group.paths}
        return near_duplicates + [group for group in self.duplicates if group.paths[0] not in paths]


class EvaluationSource(Record):
    """Which model `headway evaluate` scored on which images, and how many it had seen."""

    run: str
    folder: str
    seen: dict[str, int] | None
    seen_by_file: bool = False
    seen_by_content: bool = False


class Leaderboard(Record):
    """The classifiers of one run."""

    network: str | None
    steps: int = 0
    fallback: Fallback | None = None
    selected: str
    classifiers: dict[str, ClassifierScores]
    failed: dict[str, str]


class Results(DataSummary, Leaderboard):
    """The content of the `results.json` of a run or of an evaluation."""

    seed: int | None = None
    label_issue_count: int | None = None
    evaluated: EvaluationSource | None = None
    compared: dict[str, Leaderboard] = {}

    @classmethod
    def read(cls, directory: Path) -> Self:
        try:
            return cls.model_validate(json.loads((directory / RESULTS).read_bytes()))
        except ValueError:
            raise RunDirectoryError(
                f"{directory / RESULTS} is damaged. Delete it, and resume=true will write it again."
            ) from None

    def write(self, directory: Path) -> None:
        write_json(directory / RESULTS, self.to_dict())

    def add_comparison(self, variant: str, results: "Results") -> None:
        """Record the leaderboard of the compared run `variant`."""
        keys = [key for key in Leaderboard.model_fields if key in results.model_fields_set]
        leaderboard = Leaderboard(**{key: getattr(results, key) for key in keys})
        self.compared = self.compared | {variant: leaderboard}

    def collect_classifiers(self) -> dict[str, ClassifierScores]:
        """Return the run's own classifiers, then those of compared runs as `VARIANT/NAME`."""
        return self.classifiers | {
            f"{variant}/{name}": scores
            for variant, leaderboard in self.compared.items()
            for name, scores in leaderboard.classifiers.items()
        }


class Statistic(Record):
    mean: float
    std: float | None  # the sample standard deviation, if there are two values
    values: list[float]


class RepeatSummary(Record):
    """The content of `summary.json`: each classifier's numeric scores over the seeds."""

    seeds: list[int | None]
    selected: list[str]
    classifiers: dict[str, dict[str, Statistic]]

    @classmethod
    def from_results(cls, runs: list[Results]) -> Self:
        series: dict[str, dict[str, list[float]]] = {}
        for results in runs:
            for name, scores in results.collect_classifiers().items():
                for key, value in scores.to_dict().items():
                    if isinstance(value, int | float):
                        series.setdefault(name, {}).setdefault(key, []).append(value)
        return cls(
            seeds=[results.seed for results in runs],
            selected=[results.selected for results in runs],
            classifiers={
                name: {key: _summarize_values(values) for key, values in scores.items()}
                for name, scores in series.items()
            },
        )


def _summarize_values(values: list[float]) -> Statistic:
    return Statistic(mean=fmean(values), std=stdev(values) if values[1:] else None, values=values)
