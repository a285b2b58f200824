"""Rerun each paper's comparison from the presets, and write the tables of `docs/results.md`.

Finished runs are kept and interrupted runs resume. Without a GPU, the slowest runs, which
`GPU_ONLY` lists, are skipped.
"""

import json
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch
from scipy.stats import ttest_rel

from benchmarks.common import build_parser, run_python
from benchmarks.reproduce_plan import CLAIMS, GAINS, GPU_ONLY, RUNS, SEARCHES
from datamodules.storage import write_json
from lightning_app.evaluation.results import Results


def run_experiment(name: str, output_directory: Path, root: str | None) -> None:
    overrides = shlex.split(RUNS[name])
    if root and "data=fashion_sample" not in overrides:
        overrides.append(f"data.root={root}")
    print(f"{name}: headway train {shlex.join(overrides)}", flush=True)
    run_python(
        "-m",
        "lightning_app",
        "train",
        *overrides,
        f"run_dir={output_directory / name}",
        "resume=true",
    )
    hardware = f"CPU x {torch.get_num_threads()}"
    write_json(
        output_directory / f"{name}.json",
        torch.cuda.get_device_name() if torch.cuda.is_available() else hardware,
    )


def read_seeds(run_directory: Path) -> list[dict[str, Any]]:
    """Return each seed's scores, by classifier."""
    directories = sorted(run_directory.glob("seed-*")) or [run_directory]
    return [Results.read(directory).collect_classifiers() for directory in directories]


def format_gain(output_directory: Path, *references: str) -> list[str]:
    """Format the mean test accuracy of two `references`, and their paired difference."""
    scores = []
    for name, classifier in (reference.split(":") for reference in references):
        if not (output_directory / f"{name}.json").exists():
            return ["not run"] * 3
        seeds = read_seeds(output_directory / name)
        scores.append([100 * seed[classifier].test_accuracy for seed in seeds])
    low, high = ttest_rel(*scores).confidence_interval()
    means = [fmean(values) for values in scores]
    difference = f"{means[0] - means[1]:+.2f} ({low:+.2f} to {high:+.2f})"
    return [*(f"{mean:.2f}" for mean in means), difference]


def format_cell(output_directory: Path, reference: str | None) -> str:
    """Format the test accuracy and total fit time of `reference`, which is "RUN:CLASSIFIER"."""
    if reference is None:
        return ""
    name, classifier = reference.split(":")
    if not (output_directory / f"{name}.json").exists():
        return "needs a GPU" if name in GPU_ONLY else "not run"
    seeds = read_seeds(output_directory / name)
    scores = [100 * seed[classifier].test_accuracy for seed in seeds]
    variant = classifier[: classifier.rfind("/") + 1]
    parts = {classifier, f"{variant}softmax"} & set(seeds[0])
    seconds = fmean(sum(seed[part]["fit_seconds"] for part in parts) for seed in seeds)
    deviation = f" +- {stdev(scores):.2f} ({len(scores)} seeds)" if scores[1:] else " (1 seed)"
    duration = f"{seconds / 60:.0f} min" if seconds > 120 else f"{seconds:.3g} s"
    hardware = json.loads((output_directory / f"{name}.json").read_bytes())
    return f"{fmean(scores):.2f}{deviation}, {duration}, {hardware}"


def format_tables(output_directory: Path) -> str:
    rows = [["Task", "The paper's claim", "Ours, its protocol", "Ours, our recipe"], ["---"] * 4]
    for task, claim, *references in CLAIMS:
        rows.append(
            [task, claim, *(format_cell(output_directory, reference) for reference in references)]
        )
    searches = [["Head", *SEARCHES], ["---"] * (1 + len(SEARCHES))]
    for head in ("sca_scn", "pso_elm_lrf", "bbo_mlp"):
        references = [
            f"search_{head}:{'' if head.startswith(search) else f'{search}/'}{head}"
            for search in SEARCHES
        ]
        searches.append(
            [head, *(format_cell(output_directory, reference) for reference in references)]
        )
    gains = [["Comparison", "With the search", "Without", "Gain (95% interval)"], ["---"] * 4]
    gains += [[title, *format_gain(output_directory, *references)] for title, *references in GAINS]
    return "\n".join(
        "".join(f"| {' | '.join(row)} |\n" for row in table) for table in (rows, searches, gains)
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {', '.join(RUNS)}")
    parser.add_argument("--output-directory", type=Path, default=Path("runs/reproduce"))
    arguments = parser.parse_args()
    for name in RUNS:
        is_selected = any(fnmatchcase(name, pattern) for pattern in arguments.patterns)
        is_runnable = torch.cuda.is_available() or name not in GPU_ONLY
        if (
            is_selected
            and is_runnable
            and not (arguments.output_directory / f"{name}.json").exists()
        ):
            run_experiment(name, arguments.output_directory.absolute(), arguments.root)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    (arguments.output_directory / "tables.md").write_text(
        text := format_tables(arguments.output_directory), encoding="utf-8"
    )
    print(text)


if __name__ == "__main__":
    main()
