"""PSO-ELM-LRF's search at the paper's size, in units of one literal dense ELM-LRF fit."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from benchmarks.common import build_parser, get_split_arrays, load_data, measure_seconds, print_row
from heads.elm_lrf.estimator import apply_augmentation
from heads.elm_lrf.filters import orthogonalize
from lightning_app.config.compose import compose_settings
from lightning_app.config.head_factory import build_head
from lightning_app.config.validation import validate_settings

PRESET = "experiment=pso_elm_lrf_paper"


def fit_dense_elm(images: NDArray[Any], labels: NDArray[Any], seed: int, device: str) -> Any:
    """Fit the paper's unmodified formulas in float32, and return a prediction function."""
    random_filters = torch.randn(48, 16, generator=torch.Generator().manual_seed(seed))
    filters = orthogonalize(random_filters).view(48, 1, 4, 4).to(device)

    def convert_to_tensor(pixels: NDArray[Any]) -> Tensor:
        return torch.tensor(pixels, device=device).permute(0, 3, 1, 2) / 255

    def compute_hidden(batch: Tensor) -> Tensor:
        squares = conv2d(batch, filters).square()
        return avg_pool2d(squares, 7, 1, 3, divisor_override=1).sqrt().flatten(1)

    design = torch.cat(
        [compute_hidden(apply_augmentation(convert_to_tensor(images), view)) for view in range(10)]
    )
    targets = torch.eye(10, device=device)[np.tile(labels, 10)]
    kernel = (design @ design.T).double() + torch.eye(len(design), device=device) / 0.01
    weights = design.T @ torch.linalg.solve(kernel, targets.double()).float()
    return lambda pixels: (
        (compute_hidden(convert_to_tensor(pixels)) @ weights).argmax(dim=1).cpu().numpy()
    )


def measure_search(root: str | None, seed: int, device: str) -> None:
    data = load_data(root, PRESET, f"seed={seed}")
    train_arrays, (images, labels) = get_split_arrays(data, "train"), get_split_arrays(data, "test")
    head = build_head(validate_settings(compose_settings([PRESET, f"seed={seed}"])), "pso_elm_lrf")
    seconds, _ = measure_seconds(lambda: head.set_params(device=device).fit(*train_arrays))
    dense_seconds, predict = measure_seconds(lambda: fit_dense_elm(*train_arrays, seed, device))
    print_row(
        "pso_elm_lrf, 20 particles, 7,000 images, K = 48",
        seed=seed,
        iterations=head.details_["iterations"],
        seconds=seconds,
        accuracy=head.score(images, labels),
        dense_seconds=dense_seconds,
        dense_accuracy=float((predict(images) == labels).mean()),
        cost_in_dense_fits=seconds / dense_seconds,
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        measure_search(arguments.root, seed, arguments.device)


if __name__ == "__main__":
    main()
