"""The `headway` command. Each subcommand imports what it needs only once it runs."""

import argparse
import atexit
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from datamodules.errors import DataError
from datamodules.storage import translate_cache_errors
from lightning_app import __version__
from lightning_app.config.groups import format_groups
from lightning_app.errors import HeadwayError
from lightning_app.text import escape_control_characters

EXAMPLES = """\
examples:
  headway train                                   MCCNN and its heads on the bundled sample
  headway train data=folder data.root=photos      your own images
  headway train experiment=mccnn_sca_scn          a paper's task, with our best recipe
  headway train model=none 'heads=[sca_scn]' head.sca_scn.max_nodes=500
  headway train from_run=runs/first 'heads=[rvfl]' repeats=5
  headway train run_dir=runs/first resume=true
  headway predict runs/first new_photos --output predictions.csv
  headway evaluate runs/first labelled_photos
  headway export runs/first --output model.onnx

other settings:
  seed, run_dir, resume, repeats, from_run, select, target_accuracy, save_features, data.*, model.*,
  head.NAME.*, optimizer.*, loss.*, early_stopping.* and trainer.* (Lightning's names).
  `headway train --show` prints them all."""


def build_parser() -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    epilog = f"{format_groups()}\n\n{EXAMPLES}"
    parser = argparse.ArgumentParser(
        prog="headway",
        description="Train an image classifier, and compare gradient-free heads on its features.",
        epilog=epilog,
        formatter_class=formatter,
    )
    parser.add_argument("--version", action="version", version=f"headway {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train", help="train, compare and save", epilog=epilog, formatter_class=formatter
    )
    train.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    train.add_argument("--config", type=Path, metavar="FILE", help="start from a run's config.yaml")
    train.add_argument("--show", action="store_true", help="print the resolved config and stop")

    saved = argparse.ArgumentParser(add_help=False)
    saved.add_argument("run", type=Path, metavar="RUN", help="a run directory")
    saved.add_argument("--classifier", metavar="NAME", help="by default, the selected one")
    saved.add_argument(
        "--overwrite",
        action="store_true",
        help="replace --output even if it was modified or Headway did not write it",
    )
    predicting = argparse.ArgumentParser(add_help=False, parents=[saved])
    predicting.add_argument(
        "--target-accuracy",
        type=float,
        metavar="FRACTION",
        help="of accepted answers, such as 0.99; by default, the run's",
    )
    predicting.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 ...")
    predicting.add_argument(
        "--page",
        type=_parse_positive_integer,
        metavar="N",
        help="the page to read in files with several, counted from 1",
    )

    predict = commands.add_parser(
        "predict", parents=[predicting], help="label images with a saved model"
    )
    predict.add_argument(
        "sources",
        type=Path,
        nargs="+",
        metavar="IMAGE_OR_FOLDER",
        help="an image, a directory or an archive",
    )
    predict.add_argument("--output", type=Path, metavar="FILE.csv", help="by default, print it")
    predict.add_argument("--top-k", type=int, default=1, metavar="K", help="the K best classes")
    predict.add_argument(
        "--copy-to", type=Path, metavar="DIR", help="copy to DIR/CLASS, or DIR/CLASS/deferred"
    )

    evaluate = commands.add_parser(
        "evaluate", parents=[predicting], help="score a saved model on new labelled images"
    )
    evaluate.add_argument(
        "source",
        type=Path,
        metavar="LABELLED_FOLDER",
        help="a directory per class, an archive or a table",
    )
    evaluate.add_argument(
        "--output", type=Path, metavar="DIR", help="by default, a new directory in RUN/evaluations"
    )
    evaluate.add_argument(
        "--skip-unknown", action="store_true", help="leave out classes that the model lacks"
    )
    for name, description in (
        ("path", "the table's column of image paths or ids"),
        ("label", "the table's column of labels"),
        ("group", "the table's column of groups, or none"),
    ):
        evaluate.add_argument(f"--{name}-column", metavar="NAME", help=description)
    evaluate.add_argument("--image-directory", metavar="DIR", help="where the table's images are")
    evaluate.add_argument(
        "--class-depth",
        type=_parse_positive_integer,
        metavar="N",
        help="the level of the class directories, counted from 1",
    )

    export = commands.add_parser("export", parents=[saved], help="write a saved model as ONNX")
    export.add_argument("--output", type=Path, metavar="FILE.onnx", required=True)
    for command in (train, predict, evaluate, export):
        command.add_argument(
            "--trust-code",
            action="store_true",
            help="run user-defined code that a stored run names",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return its exit status."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (
        arguments.command != "train" or any(argument.startswith("-") for argument in rest)
    ):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse takes only the first run of overrides around an option.
        arguments.overrides += rest
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a class name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _run_subcommand(vars(arguments).pop("command"), vars(arguments))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (HeadwayError, DataError, OSError) as error:
        print(f"headway: error: {escape_control_characters(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def run_and_exit(argv: Sequence[str] | None = None) -> NoReturn:
    """Run `main` as the whole process, and exit without tearing the interpreter down.

    Collecting torch's objects at shutdown takes up to a second. Exit handlers run in reverse order
    of registration, so those of the libraries that the command imports still run.
    """
    exit_status: int | None = None

    @atexit.register
    def exit_immediately() -> None:
        if exit_status is not None:
            os._exit(exit_status)

    # Unwind on SIGTERM too, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Libraries try optional imports, so any file there could run. It is last, to shadow none.
    if _may_name_user_code(argv) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    exit_status = main(argv)
    sys.exit(exit_status)


def _may_name_user_code(argv: Sequence[str] | None) -> bool:
    """Return whether the command can import a `_target_`, which may be in the working directory."""
    arguments, rest = build_parser().parse_known_args(argv)
    options = vars(arguments)
    has_target = any("_target_" in override for override in (*options.get("overrides", ()), *rest))
    return bool(has_target or options["trust_code"] or options.get("config"))


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1; got {text!r}")
    return int(text)


def _run_subcommand(name: str, options: dict[str, Any]) -> None:
    """Call `run_NAME` of the module `commands.NAME`."""
    from lightning_app.commands import process

    process.keep_freed_memory()
    with process.reduce_garbage_collection():
        if name == "evaluate":
            process.preload_metrics()
        module = import_module(f"lightning_app.commands.{name}")
    # The standard output of `predict` is its CSV file.
    with process.print_log_messages(use_stderr=name == "predict"), translate_cache_errors():
        getattr(module, f"run_{name}")(**options)
