"""Runs each side of a row in a separate process, which isolates its peak memory."""

import io
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import measure_seconds

Metrics = dict[str, Any]
Job = Callable[["BenchmarkContext"], Metrics]

GB_PER_RSS_UNIT = 1e-9 if sys.platform == "darwin" else 1024e-9
# A child inherits its parent's `ru_maxrss`, so this small launcher process starts each command.
LAUNCHER = """import json, resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([time.perf_counter() - started, peak]))
sys.exit(status)"""


@dataclass
class BenchmarkContext:
    """The options of a benchmark run, and the cached results of its jobs."""

    device: str
    work_directory: Path  # Shared by all jobs, so that inputs are written once.
    root: str | None = None
    _results: dict[object, Metrics] = field(default_factory=dict)

    def run_job(self, job: partial[Metrics]) -> Metrics:
        """Run `job` in a new process. The result is cached by function and arguments."""
        key = job.func, job.args
        if key not in self._results:
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                self._results[key] = pool.submit(self._run_in_worker, job).result()
        return dict(self._results[key])

    def compare_jobs(
        self, headway_job: partial[Metrics], peer_name: str, peer_job: partial[Metrics]
    ) -> Metrics:
        """Return the row for `headway_job` and `peer_job`. Above 1, `ratio` favors Headway."""
        row, peer_metrics = self.run_job(headway_job), self.run_job(peer_job)
        for key in [key for key in row if key.endswith("seconds") and key in peer_metrics]:
            row[key.replace("seconds", "ratio")] = peer_metrics[key] / row[key]
        if flop := row.pop("flop", 0) + peer_metrics.pop("flop", 0):
            row["share_of_peak"] = flop / row["seconds"] / 1e9 / measure_matmul_row(self)["gflops"]
        return (
            row
            | {"peer": peer_name}
            | {f"peer_{key}": value for key, value in peer_metrics.items()}
        )

    def _run_in_worker(self, job: Job) -> Metrics:
        multiprocessing.set_start_method(None, force=True)  # The default, for a peer's workers.
        os.environ["HEADWAY_HOME"] = str(self.work_directory / "home")
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            metrics = job(self)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        metrics.setdefault("peak_gb", peak * GB_PER_RSS_UNIT)
        if torch.cuda.is_initialized():
            metrics["peak_gpu_gb"] = torch.cuda.max_memory_allocated(self.device) / 1e9
        return metrics


def measure_best_seconds[Value](
    function: Callable[[], Value], time_budget: float = 0.4
) -> tuple[float, Value]:
    """Return the minimum duration of `function` in seconds, and its first result.

    It repeats up to 9 times within `time_budget` seconds, and at least once unless the first call
    takes `10 * time_budget` or longer.
    """
    seconds, result = measure_seconds(function)
    repeat_count = min(9, max(seconds < 10 * time_budget, int(time_budget / seconds)))
    return min([seconds, *(measure_seconds(function)[0] for _ in range(repeat_count))]), result


def measure_command(*arguments: object) -> Metrics:
    """Return the duration and peak memory of a new interpreter that runs `arguments`."""
    command_line = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    process = subprocess.run(command_line, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}: {process.stderr[-300:].strip()}")
    seconds, peak = json.loads(process.stdout)
    return {"seconds": seconds, "peak_gb": peak * GB_PER_RSS_UNIT}


def count_flop(function: Callable[[], object]) -> int:
    """Count the FLOP of matrix products and convolutions in `function`. Counting slows it."""

    def count_addmm(_: object, left: torch.Size, right: torch.Size, **__: object) -> int:
        return 2 * left.numel() * right[1]

    def count_convolution_backward(output: torch.Size, *rest: Any, **_: object) -> int:
        """Count like torch's formula, but account for `groups`, which it ignores."""
        weight, output_mask = rest[1], rest[-1]
        return int(2 * output.numel() * weight[1:].numel() * sum(output_mask[:2]))

    aten = torch.ops.aten
    formulas = {aten.addmm_: count_addmm, aten.convolution_backward: count_convolution_backward}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return int(counter.get_total_flops())


def time_matmul(context: BenchmarkContext) -> Metrics:
    size = 2048 if context.device == "cpu" else 8192
    left, right, out = torch.randn(3, size, size, device=context.device)
    seconds = min(measure_seconds(partial(torch.mm, left, right, out=out))[0] for _ in range(8))
    return {"seconds": seconds, "gflops": 2 * size**3 / seconds / 1e9}


def measure_matmul_row(context: BenchmarkContext) -> Metrics:
    """Return the peak float32 throughput. Mixed precision on a GPU can exceed it."""
    return context.run_job(partial(time_matmul))
