"""`head/NAME/ROWSxWIDTHxCLASSES`: a head's default fit, and its predictions, from Python."""

from functools import partial
from typing import Any, NamedTuple

from benchmarks.head_peers import LOGISTIC, PEERS, build_peer
from benchmarks.inputs import generate_embeddings
from benchmarks.runner import BenchmarkContext, Job, Metrics, count_flop, measure_best_seconds
from lightning_app.config.compose import compose_settings
from lightning_app.config.groups import list_choices
from lightning_app.config.head_factory import build_head
from lightning_app.config.validation import validate_settings


class Shape(NamedTuple):
    row_count: int
    width: int
    class_count: int


DEFAULT_SHAPE = Shape(10_000, 512, 10)
SHAPES = (
    Shape(100, 512, 10),
    DEFAULT_SHAPE,
    Shape(10_000, 512, 2),
    Shape(10_000, 512, 200),
    Shape(2_000, 4096, 10),
    Shape(100_000, 512, 10),
    Shape(100_000, 512, 200),
)
HEADS = [name for name in list_choices("head") if name != "scn_pixels"]
TEST_ROW_COUNT = 4000
# Above this `row_count * class_count`, the peer is logistic regression: the others are too slow.
PEER_LIMIT = 100_000


def time_fit_and_predict(model: Any, shape: Shape) -> Metrics:
    test_features, test_labels = generate_embeddings(
        TEST_ROW_COUNT, shape.width, shape.class_count, seed=1
    )
    model.fit(*generate_embeddings(60, shape.width, 2, seed=2))  # Warm-up: lazy imports, CUDA.
    seconds, _ = measure_best_seconds(partial(model.fit, *generate_embeddings(*shape, seed=0)))
    predict_seconds, predicted = measure_best_seconds(partial(model.predict, test_features), 0.2)
    accuracy = float((predicted == test_labels).mean())
    return {"seconds": seconds, "predict_seconds": predict_seconds, "accuracy": accuracy}


def time_head(name: str, shape: Shape, context: BenchmarkContext) -> Metrics:
    overrides = ["head.shadowed_svm.stage_one=linear", "head.shadowed_svm.inputs=[embedding]"]
    config = validate_settings(compose_settings(overrides))
    head = build_head(config, name).set_params(device=context.device)
    metrics = time_fit_and_predict(head, shape)
    if shape == DEFAULT_SHAPE and context.device == "cpu":  # CUDA graph replays are not counted.
        metrics["flop"] = count_flop(partial(head.fit, *generate_embeddings(*shape, seed=0)))
    return metrics


def time_peer(name: str, shape: Shape, context: BenchmarkContext) -> Metrics:
    return time_fit_and_predict(build_peer(name, shape.row_count, shape.width), shape)


def measure_row(name: str, shape: Shape, context: BenchmarkContext) -> Metrics:
    peer_name = (
        PEERS.get(name, LOGISTIC) if shape.row_count * shape.class_count <= PEER_LIMIT else LOGISTIC
    )
    metrics = context.compare_jobs(
        partial(time_head, name, shape), peer_name, partial(time_peer, peer_name, shape)
    )
    metrics["logistic_accuracy"] = context.run_job(partial(time_peer, LOGISTIC, shape))["accuracy"]
    if (smaller_shape := shape._replace(row_count=shape.row_count // 10)) in SHAPES:
        smaller_metrics = context.run_job(partial(time_head, name, smaller_shape))
        metrics["times_a_tenth_of_the_rows"] = metrics["seconds"] / smaller_metrics["seconds"]
    return metrics


def is_measured(name: str, shape: Shape) -> bool:
    """Return whether the head `name` has a row for `shape`. The full grid takes too long.

    A PSO head runs only at the default width and class count; a similar head covers the others.
    """
    if shape == SHAPES[-1]:
        return name in ("sca_scn", "scn", "bbo_mlp", "linear")
    return shape[1:] == DEFAULT_SHAPE[1:] or not name.startswith("pso_")


ROWS: dict[str, Job] = {
    f"head/{name}/{'x'.join(map(str, shape))}": partial(measure_row, name, shape)
    for shape in SHAPES
    for name in HEADS
    if is_measured(name, shape)
}
