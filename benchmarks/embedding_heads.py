"""The searching heads on frozen embeddings, beside a tuned logistic regression and their baselines.

DIRECTORY holds the sets of `benchmarks.photo_sets`, of which `cub200` has the subdirectories
`train` and `test`. Embeddings are kept in --cache. A set named ROWSxWIDTHxCLASSES is generated.

    python -m benchmarks.embedding_heads DIRECTORY --cache CACHE
    python -m benchmarks.embedding_heads DIRECTORY --cache CACHE --sets cub200_all 10000x512x200

It prints each set's test accuracies, then each search's gain, paired by seed, over all those sets.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import ttest_rel
from sklearn.base import clone
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import measure_seconds, print_row
from benchmarks.embedding_sets import BACKBONES, Embeddings, load_embeddings
from benchmarks.inputs import generate_embeddings
from benchmarks.photo_sets import SET_NAMES
from heads import ELMLRFClassifier, SCNClassifier, SwarmMLPClassifier

HEADS = {
    "sca_scn": SCNClassifier(),
    "bbo_mlp": SwarmMLPClassifier(),
    "pso_elm_lrf": ELMLRFClassifier(),
    "sca_scn_half": SCNClassifier(max_nodes=300),
    "scn_unsearched": SCNClassifier(search=None),
    "scn_plain": SCNClassifier(search=None, prototypes=False, max_nodes=600),
    # On a feature vector, an ELM-LRF without a search is this same model.
    "mlp_unsearched": SwarmMLPClassifier(search=None),
}
# Each head with a search, and its baseline.
PAIRS = [
    ("sca_scn", "scn_unsearched"),
    ("sca_scn_half", "scn_unsearched"),
    ("sca_scn_half", "scn_plain"),
    ("bbo_mlp", "mlp_unsearched"),
    ("pso_elm_lrf", "mlp_unsearched"),
]
GENERATED_TEST_ROWS = 10_000


def load_sets(directory: Path, cache: Path, name: str) -> dict[str, Embeddings]:
    """Return the set `name` with each backbone, or the generated set of that shape."""
    if not name[0].isdigit():
        return {f"{name}, {key}": load_embeddings(directory, cache, key, name) for key in BACKBONES}
    row_count, *shape = map(int, name.split("x"))
    train = generate_embeddings(row_count, shape[0], shape[1], seed=0)
    test = generate_embeddings(GENERATED_TEST_ROWS, shape[0], shape[1], seed=1)
    return {name: Embeddings(*train, *test)}


def measure_model(model: Any, data: Embeddings) -> tuple[float, float]:
    """Return the test accuracy of `model` in percent, and the seconds that its fit takes."""
    seconds, _ = measure_seconds(partial(model.fit, data.train, data.train_labels))
    return 100 * np.mean(model.predict(data.test) == data.test_labels), seconds


def compare_heads(
    title: str, data: Embeddings, names: list[str], seed_count: int
) -> dict[str, NDArray[np.float64]]:
    """Print one row per classifier, and return each one's accuracies by seed."""
    regression = LogisticRegressionCV(
        alphas=np.logspace(3, -1, 9),
        cv=5 if len(data.train) < 2000 else 3,
        scoring="neg_log_loss",
        max_iter=500,
    )
    runs = {"logistic": [measure_model(make_pipeline(StandardScaler(), regression), data)]}
    for name in names:
        models = (clone(HEADS[name]).set_params(random_state=seed) for seed in range(seed_count))
        runs[name] = [measure_model(model, data) for model in models]
    for name, values in runs.items():
        accuracy, seconds = np.mean(values, axis=0)
        print_row(f"{title}, {name}", accuracy=accuracy, seconds=seconds)
    return {name: np.array(values)[:, 0] for name, values in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=SET_NAMES)
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=list(HEADS))
    parser.add_argument("--seed-count", type=int, default=10)
    arguments = parser.parse_args()
    results = [
        compare_heads(title, data, arguments.heads, arguments.seed_count)
        for name in arguments.sets
        for title, data in load_sets(arguments.directory, arguments.cache, name).items()
    ]
    means = {name: np.mean([result[name] for result in results], axis=0) for name in results[0]}
    print_row("all sets", **{name: values.mean() for name, values in means.items()})
    for name, baseline in PAIRS:
        if {name, baseline} <= means.keys() and arguments.seed_count > 1:
            low, high = ttest_rel(means[name], means[baseline]).confidence_interval()
            print_row(f"{name} over {baseline}", gain=(low + high) / 2, low=low, high=high)


if __name__ == "__main__":
    main()
