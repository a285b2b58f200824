"""Draw the bundled sample from Fashion-MNIST's official training file.

python scripts/draw_fashion_sample.py [DIRECTORY_WITH_THE_OFFICIAL_FILES]
"""

import sys
from pathlib import Path

import numpy as np

from datamodules.fashion_mnist import CLASSES, FashionMNIST, read_split

PER_CLASS = 700
TEST_PER_CLASS = 100
DESTINATION = Path(__file__).parents[1] / "datamodules/sample/fashion.npz"


def main() -> None:
    """Write `PER_CLASS` random images of each class to `DESTINATION`."""
    directory = FashionMNIST.source.resolve_directory(Path(sys.argv[1]) if sys.argv[1:] else None)
    images, labels = read_split(directory, "train")
    rng = np.random.default_rng(0)
    class_samples = np.stack(
        [
            rng.permutation(np.flatnonzero(labels == label))[:PER_CLASS]
            for label in range(len(CLASSES))
        ]
    )
    indices = np.sort(class_samples.ravel())
    np.savez_compressed(
        DESTINATION,
        images=images[indices],
        labels=labels[indices],
        indices=indices.astype(np.uint16),
        is_test=np.isin(indices, class_samples[:, :TEST_PER_CLASS]),
    )


if __name__ == "__main__":
    main()
