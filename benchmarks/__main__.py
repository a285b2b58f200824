"""Time Headway against its peers, and print one line of JSON for each row.

A ratio above 1 means that Headway is faster. Without a pattern, every row runs except those under
`long/`, which use real data sets and take minutes each.
"""

import json
import multiprocessing
import shlex
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import command_rows, data_rows, head_rows, network_rows, report_rows
from benchmarks.common import build_parser, print_row, run_python
from benchmarks.runner import BenchmarkContext, Job, Metrics, measure_matmul_row

ROW_MODULES = (command_rows, data_rows, network_rows, report_rows, head_rows)
ROWS: dict[str, Job] = {"machine/matmul": measure_matmul_row}
ROWS |= {name: row for module in ROW_MODULES for name, row in module.ROWS.items()}
LONG_ROWS = {
    f"long/{file.stem}": f"benchmarks.{file.stem}"
    for file in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if file.stem != "compare" and "\ndef main(" in file.read_text(encoding="utf-8")
}


def select_rows(pattern: str) -> list[str]:
    """Return the row names that `pattern` matches. Only `long...` matches `LONG_ROWS`."""
    names = LONG_ROWS if pattern.startswith("long") else ROWS
    return [name for name in names if fnmatchcase(f"{name}/", f"{pattern.rstrip('/')}/*")]


def measure_row(
    name: str, context: BenchmarkContext, forwarded_arguments: list[str]
) -> Iterator[Metrics]:
    """Yield the metrics of the row `name`, or its error. A long benchmark yields several."""
    try:
        if name in ROWS:
            yield {"benchmark": name} | ROWS[name](context)
            return
        usage, options = run_python("-m", LONG_ROWS[name], "--help").partition("\n\n")[0], []
        for option, value in (("--root", context.root), ("--device", context.device)):
            options += [option, value] if value and f"{option} " in usage else []
        for line in run_python("-m", LONG_ROWS[name], *forwarded_arguments, *options).splitlines():
            if line.startswith('{"benchmark"'):
                metrics = json.loads(line)
                yield metrics | {"benchmark": f"{name}/{metrics['benchmark']}"}
    except Exception as error:  # A failed row must not stop the remaining rows.
        yield {"benchmark": name, "error": f"{type(error).__name__}: {error}"}


def main(argv: list[str] | None = None) -> int:
    parser = build_parser(__doc__)
    parser.prog = "python -m benchmarks"
    parser.add_argument("patterns", nargs="*", metavar="NAME_PATTERN", help="such as 'head/*scn'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, metavar="FILE.json", help="also save the rows")
    parser.add_argument("--list", action="store_true", help="print the row names and exit")
    parser.add_argument("--pass", dest="forwarded", default="", help="a long benchmark's arguments")
    arguments = parser.parse_intermixed_args(argv)
    if unmatched := [pattern for pattern in arguments.patterns if not select_rows(pattern)]:
        parser.error(f"no row matches {unmatched[0]!r}; --list prints them all")
    selected_names = dict.fromkeys(
        name for pattern in arguments.patterns for name in select_rows(pattern)
    )
    if arguments.list:
        print(*selected_names or [*ROWS, *LONG_ROWS], sep="\n")
        return 0

    # Each job is forked from a server process that has only imported these modules.
    required_modules = [
        module
        for module in ROW_MODULES
        if not selected_names or selected_names.keys() & module.ROWS.keys()
    ]
    multiprocessing.set_forkserver_preload([module.__name__ for module in required_modules])
    rows: list[Metrics] = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        context = BenchmarkContext(arguments.device, Path(temporary_directory), arguments.root)
        for name in selected_names or ROWS:
            for metrics in measure_row(name, context, shlex.split(arguments.forwarded)):
                rows.append(print_row(**{"device": context.device} | metrics))
            if arguments.output:  # After every row, so an interrupted run keeps its results.
                arguments.output.write_text(json.dumps(rows, indent=1), encoding="utf-8")
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
