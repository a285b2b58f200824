"""`report/IMAGESxCLASSES`: writing `report.html`, against the rest of a minimal run."""

from functools import partial
from typing import Any
from unittest.mock import patch

import lightning_app
from benchmarks.common import measure_seconds
from benchmarks.inputs import write_fashion_images
from benchmarks.runner import BenchmarkContext, Job, Metrics
from lightning_app.commands.process import keep_freed_memory, print_log_messages
from lightning_app.config.compose import compose_settings
from lightning_app.file_names import REPORT
from lightning_app.reporting.html import write_report
from lightning_app.runs import outputs, runner


def time_report(image_count: int, class_count: int, context: BenchmarkContext) -> Metrics:
    image_directory = write_fashion_images(
        context.work_directory / f"reported_{image_count}", 0, image_count, class_count // 10
    )
    run_directory, durations = image_directory.with_suffix(".run"), []

    def write_timed_report(*arguments: Any) -> None:
        durations.append(measure_seconds(partial(write_report, *arguments))[0])

    data_overrides = [
        "data=folder",
        f"data.root={image_directory}",
        "data.channels=1",
        "data.test_size=0.5",
    ]
    overrides = [*data_overrides, "model=none", "heads=[linear]", f"run_dir={run_directory}"]
    settings = compose_settings(overrides)  # Excluded from the time of the run.
    keep_freed_memory()  # As `headway train` does.
    with (
        patch.object(runner, "compose_settings", return_value=settings),
        patch.object(outputs, "write_report", write_timed_report),
        print_log_messages(),
    ):
        total_seconds, _ = measure_seconds(partial(lightning_app.train, overrides))
    [seconds] = durations
    return {
        "seconds": seconds,
        "megabytes": (run_directory / REPORT).stat().st_size / 1e6,
        "ratio": (total_seconds - seconds) / seconds,
        "peer": "the rest of a run with no network and a linear head",
        "peer_seconds": total_seconds - seconds,
    }


def measure_row(image_count: int, class_count: int, context: BenchmarkContext) -> Metrics:
    return context.run_job(partial(time_report, image_count, class_count))


ROWS: dict[str, Job] = {
    f"report/{image_count}x{class_count}": partial(measure_row, image_count, class_count)
    for image_count, class_count in ((100, 10), (5000, 200))
}
