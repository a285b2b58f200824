"""SCN against a NumPy SCN, and SCA-SCN against the paper's literal search.

Each builds 300 nodes on MCCNN's embedding of 8,000 Fashion-MNIST images, and is scored on the
10,000 official test images.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.common import (
    build_parser,
    load_saved_features,
    measure_seconds,
    print_row,
    run_train_command,
)
from heads import SCNClassifier

Array = NDArray[Any]
NODE_COUNT = 300
PAPER_OPTIONS: dict[str, Any] = {
    "population": 30,
    "iterations": 100,
    "nodes_per_round": 1,
    "search_rows": None,
    "components": None,
    "orthogonal": False,
}


def fit_numpy_scn(features: Array, labels: Array) -> Callable[[Array], Array]:
    """Fit Wang and Li's SCN, vectorized over the candidates, with Headway's input scaling."""
    rng, targets = np.random.default_rng(0), np.eye(labels.max() + 1)[labels]
    mean, deviation = features.mean(0), features.std(0) * np.sqrt(features.shape[1] / 32) + 1e-12

    def scale_inputs(rows: Array) -> Array:
        return np.column_stack([(rows - mean) / deviation, np.ones(len(rows))])

    inputs, residual, nodes = scale_inputs(features), targets, []
    hidden = np.empty((len(inputs), NODE_COUNT), order="F")
    for node_count in range(1, NODE_COUNT + 1):
        for scale in (0.5, 1, 5, 10, 30, 50, 100):
            candidates = rng.uniform(-scale, scale, (inputs.shape[1], 20))
            outputs = expit(inputs @ candidates)
            gains = ((residual.T @ outputs) ** 2).sum(0) / (outputs**2).sum(0)
            if gains.max() >= 1e-6 * node_count / (node_count + 1) * (residual**2).sum():
                break
        nodes.append(candidates[:, gains.argmax()])
        hidden[:, node_count - 1] = outputs[:, gains.argmax()]
        weights = np.linalg.pinv(hidden[:, :node_count]) @ targets
        residual = targets - hidden[:, :node_count] @ weights
    return lambda rows: (expit(scale_inputs(rows) @ np.transpose(nodes)) @ weights).argmax(1)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        data = ("data=fashion_mnist", f"data.root={arguments.root or 'null'}", "data.per_class=800")
        run_train_command(
            Path(temporary_directory), *data, "data.val_size=0", "heads=[]", "save_features=true"
        )
        train_split, test_split = (
            load_saved_features(Path(temporary_directory), split) for split in ("train", "test")
        )
    train_arrays = (train_split["embedding"], train_split["labels"])

    seconds, predict = measure_seconds(lambda: fit_numpy_scn(*train_arrays))
    peers = {
        "scn": (seconds, float((predict(test_split["embedding"]) == test_split["labels"]).mean()))
    }
    variants = {"literal sca_scn": PAPER_OPTIONS, "scn": {"search": None}, "sca_scn": {}}
    for name, options in variants.items():
        head = SCNClassifier(
            prototypes=False,
            max_nodes=NODE_COUNT,
            random_state=0,
            device=arguments.device,
            **options,
        )
        seconds, _ = measure_seconds(
            partial(head.fit, *train_arrays), 1 if options is PAPER_OPTIONS else 5
        )
        accuracy = head.score(test_split["embedding"], test_split["labels"])
        peers.setdefault("sca_scn", (seconds, accuracy))
        peer_seconds, peer_accuracy = peers.get(name, (seconds, accuracy))
        print_row(
            name,
            device=str(torch.device(arguments.device)),
            nodes=head.n_nodes_,
            seconds=seconds,
            accuracy=accuracy,
            training_rmse=head.curves_["training_rmse"][-1],
            peer_seconds=peer_seconds,
            peer_accuracy=peer_accuracy,
            ratio=peer_seconds / seconds,
        )


if __name__ == "__main__":
    main()
