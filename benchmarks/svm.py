"""The SVM against scikit-learn's, and the descriptors against scikit-image, on Caltech-101."""

import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from skimage import feature
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.common import (
    build_parser,
    get_split_arrays,
    load_data,
    load_saved_features,
    measure_seconds,
    print_row,
    run_train_command,
)
from heads.descriptors import compute_descriptor
from heads.shadowed_svm.fitted import compute_svm_scores
from heads.shadowed_svm.solver import fit_svms

DESCRIPTORS = ("colour_histogram", "lbp", "hog")
FROZEN_OVERRIDES = ("experiment=shadowed_svm_frozen", "repeats=1")


def compute_peer_descriptors(image: NDArray[np.uint8]) -> NDArray[Any]:
    peer: Any = feature
    gray = np.asarray(Image.fromarray(image).convert("L"))
    patterns = peer.local_binary_pattern(gray, 8, 1, "nri_uniform").astype(int)
    counts = [np.bincount(plane.ravel() >> 3, minlength=32) for plane in image.transpose(2, 0, 1)]
    frequencies = np.concatenate([*counts, np.bincount(patterns.ravel(), minlength=59)]) / gray.size
    return np.concatenate([frequencies, peer.hog(gray, 9, (len(gray) // 5,) * 2, (2, 2))])


def compare_descriptors(root: str | None, device: str) -> None:
    images = get_split_arrays(load_data(root, *FROZEN_OVERRIDES), "val")[0]

    def compute_descriptors() -> NDArray[Any]:
        batch = torch.from_numpy(images).to(device)
        descriptors = [compute_descriptor(name, batch) for name in DESCRIPTORS]
        return torch.cat(descriptors, dim=1).cpu().numpy()

    seconds, values = measure_seconds(compute_descriptors, 3)
    peer_seconds, expected = measure_seconds(
        lambda: np.stack([compute_peer_descriptors(image) for image in images])
    )
    errors = np.split(np.abs(values - expected), [96, 155], axis=1)
    print_row(
        "descriptors",
        images=len(images),
        seconds=seconds,
        peer_seconds=peer_seconds,
        ratio=peer_seconds / seconds,
        **{
            f"{name}_mean_error": float(error.mean())
            for name, error in zip(DESCRIPTORS, errors, strict=True)
        },
    )


def compare_svm(root: str | None, device: str) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_train_command(
            Path(temporary_directory),
            *FROZEN_OVERRIDES,
            f"data.root={root or 'null'}",
            "save_features=true",
        )
        train_split, test_split = (
            load_saved_features(Path(temporary_directory), split) for split in ("train", "test")
        )
    train_features, test_features = (
        np.hstack([split[key] for key in ("embedding", *DESCRIPTORS)])
        for split in (train_split, test_split)
    )
    scaler = StandardScaler().fit(train_features)
    train_features, test_features, gamma = (
        scaler.transform(train_features),
        scaler.transform(test_features),
        1 / train_features.shape[1],
    )

    def fit_and_predict() -> NDArray[Any]:
        [svm] = fit_svms(
            torch.tensor(train_features, device=device),
            torch.tensor(train_split["labels"]),
            gamma,
            [1],
        )
        [votes] = compute_svm_scores(torch.tensor(test_features, device=device), svm, 0)
        return votes.argmax(dim=1).cpu().numpy()

    seconds, predicted = measure_seconds(fit_and_predict, 3)
    peer = SVC(kernel="rbf", gamma=gamma, cache_size=2000)
    peer_seconds, expected = measure_seconds(
        lambda: peer.fit(train_features, train_split["labels"]).predict(test_features)
    )
    print_row(
        "svm fit and predict",
        seconds=seconds,
        peer_seconds=peer_seconds,
        ratio=peer_seconds / seconds,
        same_answers=float((predicted == expected).mean()),
    )


def measure_large_fit(device: str) -> None:
    """Fit 50,000 rows, whose full float64 kernel matrix would take 20 GB."""
    torch.manual_seed(0)
    labels = torch.arange(50_000) % 10
    features = (torch.randn(50_000, 512) + 0.3 * torch.randn(10, 512)[labels]).to(device)
    seconds, _ = measure_seconds(lambda: fit_svms(features, labels, 1 / 512, [1]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_row("svm on 50,000 x 512", seconds=seconds, process_peak_gb=peak)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    measure_large_fit(arguments.device)
    compare_descriptors(arguments.root, arguments.device)
    compare_svm(arguments.root, arguments.device)


if __name__ == "__main__":
    main()
