"""End-to-end timings of the commands.

`startup/COMMAND` runs a command on a minimal input, against importing the libraries that it needs.
`cli/...` runs the commands on Fashion-MNIST files.
"""

import csv
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.head_rows import HEADS
from benchmarks.inputs import write_fashion_images
from benchmarks.runner import BenchmarkContext, Job, Metrics, measure_command

HEADWAY = ("-m", "lightning_app")
PREDICT_LIBRARIES = "torch, PIL.Image, pydantic, safetensors.torch, rich.progress"
TRAIN_LIBRARIES = (
    f"{PREDICT_LIBRARIES}, pytorch_lightning, torch.utils.tensorboard, torch._dynamo, hydra, "
    "sklearn.svm"
)
LIBRARIES = {
    # argparse imports the last three itself, to print any help.
    "help": "argparse, pathlib, typing, locale, shutil, textwrap",
    "predict": PREDICT_LIBRARIES,
    "evaluate": f"{PREDICT_LIBRARIES}, jinja2",
    "export": f"{PREDICT_LIBRARIES}, torch.onnx, torch._dynamo, onnxscript, onnxruntime",
    "train": f"{TRAIN_LIBRARIES}, jinja2",
}
# One head for each kind of graph.
EXPORTED_CLASSIFIERS = ("softmax", "sca_scn", "elm_lrf", "shadowed_svm")
PEER_EXPORT_SCRIPT = """import sys, torch, lightning_app
network = lightning_app.load(sys.argv[1], "cpu").pipeline.network
example = torch.zeros(2, 32, 32, 1, dtype=torch.uint8)
torch.onnx.export(network, (example,), sys.argv[2], dynamic_shapes=[{0: "batch"}], verbose=False)"""
EXPORT_MODULES = (
    "lightning_app.cli, lightning_app.commands.export, lightning_app.export.verification"
)
TRAIN_FILE_COUNT, NEW_FILE_COUNT = 1500, 1000


def _measure_train(directory: Path, context: BenchmarkContext, *overrides: str) -> Metrics:
    accelerator = f"trainer.accelerator={context.device.partition(':')[0]}"
    return measure_command(*HEADWAY, "train", f"run_dir={directory}", accelerator, *overrides)


def _build_overrides(image_directory: Path) -> list[str]:
    return [
        "data=folder",
        f"data.root={image_directory}",
        "model=cnn",
        "data.channels=1",
        "heads=[]",
    ]


def train_network(context: BenchmarkContext) -> Metrics:
    image_directory = write_fashion_images(context.work_directory / "trained", 0, TRAIN_FILE_COUNT)
    return _measure_train(
        context.work_directory / "network",
        context,
        *_build_overrides(image_directory),
        "trainer.max_epochs=3",
    )


def _get_network_run(context: BenchmarkContext) -> Path:
    context.run_job(partial(train_network))
    return context.work_directory / "network"


def _write_new_images(context: BenchmarkContext) -> Path:
    return write_fashion_images(
        context.work_directory / "new", TRAIN_FILE_COUNT, TRAIN_FILE_COUNT + NEW_FILE_COUNT
    )


def _read_accuracy(directory: Path, name: str) -> object:
    results = json.loads((directory / "results.json").read_bytes())
    return results["classifiers"][name]["test_accuracy"]


def time_fit(network_run: Path, name: str, context: BenchmarkContext) -> Metrics:
    directory = context.work_directory / f"run_{name}"
    heads = "" if name == "softmax" else name
    metrics = _measure_train(directory, context, f"from_run={network_run}", f"heads=[{heads}]")
    return metrics | {"accuracy": _read_accuracy(directory, name)}


def time_predict(name: str, context: BenchmarkContext) -> Metrics:
    run_directory = context.work_directory / f"run_{name}"
    csv_path = context.work_directory / f"labels_{name}.csv"
    options = ("--classifier", name, "--output", csv_path, "--device", context.device)
    metrics = measure_command(
        *HEADWAY, "predict", run_directory, _write_new_images(context), *options
    )
    with csv_path.open(newline="", encoding="utf-8") as file:
        is_correct = [Path(row["path"]).parent.name == row["label"] for row in csv.DictReader(file)]
    return metrics | {"accuracy": sum(is_correct) / len(is_correct)}


def measure_fit_row(name: str, context: BenchmarkContext) -> Metrics:
    headway_job, peer_job = (
        partial(time_fit, _get_network_run(context), classifier) for classifier in (name, "softmax")
    )
    return context.compare_jobs(headway_job, "the same command with no head", peer_job)


def measure_predict_row(name: str, context: BenchmarkContext) -> Metrics:
    measure_fit_row(name, context)
    headway_job, peer_job = partial(time_predict, name), partial(time_predict, "softmax")
    return context.compare_jobs(headway_job, "the same command with softmax", peer_job)


def time_fastest_attempt(arguments: tuple[object, ...], context: BenchmarkContext) -> Metrics:
    """Return the fastest of 2 or 10 attempts, since one varies by more than 20%."""
    attempts = [measure_command(*arguments)]
    attempts += [
        measure_command(*arguments) for _ in range(9 if attempts[0]["seconds"] < 0.5 else 1)
    ]
    return min(attempts, key=lambda metrics: metrics["seconds"])


def time_minimal_training(context: BenchmarkContext) -> Metrics:
    overrides = [
        *_build_overrides(write_fashion_images(context.work_directory / "few", 0, 60)),
        "trainer.max_steps=1",
    ]
    attempts = [
        _measure_train(context.work_directory / f"minimal_{index}", context, *overrides)
        for index in range(2)
    ]
    return min(attempts, key=lambda metrics: metrics["seconds"])


def measure_startup_row(name: str, context: BenchmarkContext) -> Metrics:
    metrics: Metrics = {}
    imports = f"import {LIBRARIES[name]}"
    if name == "train":
        headway_job = partial(time_minimal_training)
    elif name == "help":
        headway_job = partial(time_fastest_attempt, (*HEADWAY, "--help"))
        trace_arguments = ("-X", "importtime", *HEADWAY)
        process = subprocess.run(
            [sys.executable, *trace_arguments, "--help"], capture_output=True, text=True
        )
        metrics["imports_torch"] = "torch" in process.stderr.split()
    elif name == "export":  # Imports only, since tracing any network takes seconds.
        headway_job = partial(time_fastest_attempt, ("-c", f"{imports}, {EXPORT_MODULES}"))
    else:
        image_directory = write_fashion_images(
            context.work_directory / "three", TRAIN_FILE_COUNT, TRAIN_FILE_COUNT + 3
        )
        arguments = (name, _get_network_run(context), image_directory, "--device", context.device)
        headway_job = partial(time_fastest_attempt, (*HEADWAY, *arguments))
    peer_job = partial(time_fastest_attempt, ("-c", imports))
    return context.compare_jobs(headway_job, imports, peer_job) | metrics


def time_evaluate(context: BenchmarkContext) -> Metrics:
    run_directory = context.work_directory / "run_softmax"
    output_directory = context.work_directory / "evaluation"
    options = ("--output", output_directory, "--device", context.device)
    metrics = measure_command(
        *HEADWAY, "evaluate", run_directory, _write_new_images(context), *options
    )
    return metrics | {"accuracy": _read_accuracy(output_directory, "softmax")}


def measure_evaluate_row(context: BenchmarkContext) -> Metrics:
    measure_fit_row("softmax", context)
    return context.compare_jobs(
        partial(time_evaluate), "predict, same files", partial(time_predict, "softmax")
    )


def time_single_attempt(arguments: tuple[object, ...], context: BenchmarkContext) -> Metrics:
    return measure_command(*arguments)


def measure_export_row(name: str, context: BenchmarkContext) -> Metrics:
    measure_fit_row(name, context)
    run_directory = context.work_directory / f"run_{name}"
    file = context.work_directory / f"model_{name}.onnx"
    # `export` does not replace another program's file.
    peer_file = context.work_directory / "peer.onnx"
    arguments = (*HEADWAY, "export", run_directory, "--classifier", name, "--output", file)
    peer_arguments = ("-c", PEER_EXPORT_SCRIPT, _get_network_run(context), peer_file)
    return context.compare_jobs(
        partial(time_single_attempt, arguments),
        "torch.onnx.export of the network alone, unchecked",
        partial(time_single_attempt, peer_arguments),
    )


ROWS: dict[str, Job] = {
    **{f"startup/{name}": partial(measure_startup_row, name) for name in LIBRARIES},
    **{f"cli/fit/{name}": partial(measure_fit_row, name) for name in HEADS},
    **{f"cli/predict/{name}": partial(measure_predict_row, name) for name in HEADS},
    "cli/evaluate": measure_evaluate_row,
    **{f"cli/export/{name}": partial(measure_export_row, name) for name in EXPORTED_CLASSIFIERS},
}
