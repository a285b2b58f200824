"""Compare the `--output` files of `python -m benchmarks` for two versions.

For each row, it prints the minimum `seconds` of each version and their ratio, new over old, slowest
first. The same ratio of `peer_seconds` shows the machine's noise, since the peer is unchanged.
"""

import argparse
import json
from pathlib import Path
from typing import Any

Measurements = dict[str, list[dict[str, Any]]]  # The rows of one version, by benchmark name.


def read_measurements(paths: list[Path]) -> Measurements:
    """Group the rows in `paths` by name. Raise `ValueError` if a file has another format."""
    measurements: Measurements = {}
    for path in paths:
        try:
            for row in json.loads(path.read_bytes()):
                measurements.setdefault(row["benchmark"], []).append(row)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not an --output file of the benchmarks") from error
    return measurements


def get_values(measurements: Measurements, name: str, key: str) -> list[float]:
    """Return the distinct values of `key` in the rows called `name`, in ascending order."""
    return sorted({row[key] for row in measurements.get(name, []) if key in row})


def format_comparison(old: Measurements, new: Measurements) -> str:
    """Return the table of times, then the rows whose accuracy differs, failed or lack a time."""
    timings, accuracy_lines, incomplete_lines = [], [], []
    for name in old | new:
        old_times, new_times = (get_values(side, name, "seconds") for side in (old, new))
        old_peer, new_peer = (get_values(side, name, "peer_seconds") for side in (old, new))
        if old_times and new_times:
            ratio = new_times[0] / old_times[0]
            peer_ratio = f"{new_peer[0] / old_peer[0]:.2f}" if old_peer and new_peer else "-"
            cells = f"{old_times[0]:10.4g} {new_times[0]:10.4g} {ratio:8.2f} {peer_ratio:>8}"
            timings.append((ratio, f"{cells}  {name}"))
        for version, side, times in (("old", old, old_times), ("new", new, new_times)):
            errors = [row["error"] for row in side.get(name, []) if "error" in row]
            if errors or not times:
                incomplete_lines.append(f"{name} ({version}): {(errors or ['no seconds'])[0]}")
        old_accuracy, new_accuracy = (get_values(side, name, "accuracy") for side in (old, new))
        if old_accuracy and new_accuracy and old_accuracy != new_accuracy:
            accuracy_lines.append(f"{name}: {old_accuracy} -> {new_accuracy}")
    lines = [f"{'old s':>10} {'new s':>10} {'new/old':>8} {'peer':>8}  benchmark"]
    lines += [line for _, line in sorted(timings, reverse=True)]
    for title, section in (("Accuracy differs", accuracy_lines), ("Incomplete", incomplete_lines)):
        if section:
            lines += ["", f"{title}:", *section]
    return "\n".join(lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("pairs", type=Path, nargs="*", metavar="OLD.json NEW.json")
    for option in ("--old", "--new"):
        parser.add_argument(option, type=Path, nargs="+", default=[], metavar="FILE.json")
    arguments = parser.parse_args(argv)
    old_paths = arguments.pairs[::2] + arguments.old
    new_paths = arguments.pairs[1::2] + arguments.new
    if len(arguments.pairs) % 2 or not old_paths or not new_paths:
        parser.error("expected pairs of OLD.json NEW.json, or both --old and --new")
    try:
        old, new = read_measurements(old_paths), read_measurements(new_paths)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(format_comparison(old, new))


if __name__ == "__main__":
    main()
