"""One BBO generation (200 habitats, a 16-33-5 MLP, 150 samples) against mealpy's BBOs.

mealpy pins an old NumPy, so it runs in a separate environment:

    python -m venv /tmp/mealpy && /tmp/mealpy/bin/pip install mealpy
    python -m benchmarks long/bbo --pass /tmp/mealpy/bin/python
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import measure_seconds, print_row
from heads import SwarmMLPClassifier
from heads.search import BBO, uniform
from heads.task import Task

GENERATION_COUNT = 250


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", metavar="PYTHON", help="an interpreter that has mealpy")
    peer_python = parser.parse_args().peer_python
    generator, labels = torch.Generator().manual_seed(0), torch.arange(150) % 5
    features = torch.randn(150, 17, generator=generator) + torch.eye(5, 17)[labels]
    features[:, -1] = 1
    task = Task(features, labels, 5, generator, lambda *_: None)
    cost_function = SwarmMLPClassifier(readout="searched", loss="mse").build_cost_function(task, 33)
    positions = uniform((200, 33 * 17 + 5 * 34), 10, generator)
    seconds, _ = measure_seconds(
        lambda: BBO(iterations=GENERATION_COUNT).minimise(cost_function, positions, 10, generator),
        5,
    )

    with tempfile.TemporaryDirectory() as temporary_directory:
        problem_path = Path(temporary_directory, "problem.npz")
        np.savez(
            problem_path,
            features=features,
            targets=task.targets,
            start=positions,
            costs=cost_function(positions),
        )
        command = [peer_python, str(Path(__file__).with_name("bbo_peer.py")), str(problem_path)]
        peer_seconds = json.loads(subprocess.check_output(command))
    generation_seconds = seconds / GENERATION_COUNT
    print_row(
        "bbo generation",
        seconds=generation_seconds,
        **peer_seconds,
        ratio=min(peer_seconds.values()) / generation_seconds,
    )


if __name__ == "__main__":
    main()
