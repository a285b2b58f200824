"""Turning a saved classifier into a verified ONNX model."""

import importlib
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from lightning_app.errors import ExportError, get_first_line
from lightning_app.export.graph import ExportedClassifier, build_graph
from lightning_app.inference.predictor import Predictor

MAX_REASON_LENGTH = 300


def export_classifier(predictor: Predictor, classifier: str | None) -> bytes:
    """Return `classifier` of `predictor`, which must be on the CPU, as a serialized ONNX model.

    Raises:
        ExportError: It cannot be traced, or onnxruntime does not give its probabilities.
    """
    from lightning_app.export.verification import verify_graph  # It imports onnxruntime.

    name = predictor.resolve_classifier(classifier)
    module = ExportedClassifier(predictor.pipeline, name, predictor.manifest)
    try:
        with _suppress_output():
            content: bytes = build_graph(module).SerializeToString()
            verify_graph(content, module)
    except Exception as error:  # torch, onnx and onnxruntime each have many exception types.
        reason = _format_root_cause(error)
        raise ExportError(f"Cannot export {name}, so nothing was written: {reason}") from error
    return content


def require_onnxruntime() -> None:
    """Raise `ExportError` if onnxruntime, which verifies every export, is not installed."""
    try:
        importlib.import_module("onnxruntime")
    except ImportError as error:
        raise ExportError(
            f"export needs onnxruntime, which cannot be imported ({_format_root_cause(error)}). "
            "Run `pip install onnxruntime`, or use Python 3.14 while it has no build for 3.15."
        ) from None


def _format_root_cause(error: BaseException) -> str:
    """The exporter wraps the real reason in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return get_first_line(error)[:MAX_REASON_LENGTH]


@contextmanager
def _suppress_output() -> Iterator[None]:
    """The exporter's warnings concern its own internals, and `verify_graph` checks the result."""
    disabled_level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled_level)
