"""What `lightning_app.train` returns."""

from dataclasses import dataclass
from pathlib import Path

from lightning_app.evaluation.results import RepeatSummary, Results
from lightning_app.inference.predictor import Predictor


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a training command.

    Attributes:
        run_directory: The command's `run_dir`.
        runs: Each seed's results, by its run directory. Without `repeats`, there is one.
        summary: With `repeats`, the mean and standard deviation over the seeds.
        trust_code: Whether `load_predictor` may run user-defined code.
    """

    run_directory: Path
    runs: dict[Path, Results]
    summary: RepeatSummary | None
    trust_code: bool

    @property
    def results(self) -> Results:
        """The content of `results.json`; with `repeats`, that of the first seed."""
        return next(iter(self.runs.values()))

    def load_predictor(self, device: str = "auto") -> Predictor:
        """Open the saved model that `results` describes, on `device`."""
        return Predictor(next(iter(self.runs)), device, self.trust_code)
