"""What goes to TensorBoard, and to the user's loggers, after the heads are scored."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.results import Results
from lightning_app.reporting.confusion import build_confusion_matrix
from lightning_app.text import escape_control_characters


def log_run(
    loggers: Sequence[Logger],
    results: Results,
    accumulators: Mapping[str, PredictionAccumulator],
    curves: Mapping[str, Mapping[str, list[float]]],
    settings: Mapping[str, object],
) -> None:
    """Log the settings and the accuracies and, to TensorBoard, the curves and confusion matrices.

    Args:
        loggers: Lightning loggers, which are finalized afterwards.
        results: The run's results.
        accumulators: Each classifier's predictions on the test images.
        curves: By head and title, the value at each step of the head's search.
        settings: The run's settings, by dotted key.
    """
    parameters = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
    accuracies = {
        f"{name}/{key}": value
        for name, scores in results.classifiers.items()
        for key in ("val_accuracy", "test_accuracy")
        if (value := getattr(scores, key)) is not None
    }
    for logger in loggers:
        if isinstance(logger, TensorBoardLogger):
            _log_curves(logger, curves)
            _log_confusion_matrices(logger, accumulators, results.classes)
            logger.log_hyperparams(parameters, accuracies)
        else:
            logger.log_hyperparams(parameters)
            logger.log_metrics(accuracies, results.steps)
        logger.finalize("success")


def _log_curves(logger: TensorBoardLogger, curves: Mapping[str, Mapping[str, list[float]]]) -> None:
    for name, head_curves in curves.items():
        for title, values in head_curves.items():
            for step, value in enumerate(values):
                logger.experiment.add_scalar(f"{name}/{title}", value, step)


def _log_confusion_matrices(
    logger: TensorBoardLogger, accumulators: Mapping[str, PredictionAccumulator], classes: list[str]
) -> None:
    for name, accumulator in accumulators.items():
        matrix = build_confusion_matrix(accumulator, classes)
        cells = matrix.render_image()
        image = Image.alpha_composite(Image.new("RGBA", cells.size, "white"), cells).convert("RGB")
        logger.experiment.add_image(f"test_confusion/{name}", np.asarray(image), dataformats="HWC")
        # Indented lines are a Markdown code block, so the names stay text.
        lines = (f"    {escape_control_characters(text)}" for text in matrix.names)
        legend = "\n".join(
            ["Rows are true classes and columns predicted ones, in this order:\n", *lines]
        )
        logger.experiment.add_text(f"test_confusion/{name}", legend)
