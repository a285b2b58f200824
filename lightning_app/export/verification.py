"""Comparing an exported model, as onnxruntime runs it, with the saved one."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch import Tensor

from datamodules.decoding.decoder import Pixels, resize_to_pixels
from lightning_app.errors import ExportError
from lightning_app.export.graph import INPUT, ExportedClassifier
from lightning_app.export.resize import build_resize_graph

# Logarithms are compared: on generated images most probabilities are too near 0 or 1 to differ.
TOLERANCE, FLOOR = 0.01, 1e-30
FATAL_ONLY = 4


def verify_graph(content: bytes, module: ExportedClassifier) -> None:
    """Raise `ExportError` if the serialized ONNX model `content` differs from `module`."""
    size = module.manifest.image_size
    batches = list(_generate_images(size))
    resized = _verify_resize(batches, size)
    for replaced in _list_branch_overrides(module):
        session = _create_session(content, replaced)
        actual = torch.cat([_run_session(session, batch) for batch in batches])
        expected = torch.func.functional_call(module, replaced, resized)
        logs, expected_logs = (values.clamp(min=FLOOR).log() for values in (actual, expected))
        close = logs.isclose(expected_logs, atol=TOLERANCE, rtol=TOLERANCE / 10)
        mismatch_count = int((~close).any(dim=1).sum())
        # Rounding can move one image across a threshold, or change one SVM vote.
        if mismatch_count > 1:
            raise ExportError(
                f"in onnxruntime, {mismatch_count} of {len(actual)} trial images get other "
                "probabilities than from the saved model, by "
                f"up to {(actual - expected).abs().max():.2g}."
            )


def _generate_images(size: int) -> Iterator[Pixels]:
    """Yield color patterns at sizes that are kept, box-reduced, enlarged and shrunk."""
    random = np.random.default_rng(0)
    shapes = [
        (1, size, size),
        (1, 6 * size + 1, 9 * size + 2),
        (3, size // 2 + 1, size - 1 or 1),
        (5, 2 * size + 1, size + 3),
    ]
    for count, height, width in shapes:
        grids = [
            random.integers(256, size=(n, n, 3), dtype=np.uint8)
            for n in 2 ** random.integers(1, 6, count)
        ]
        yield np.stack(
            [np.asarray(Image.fromarray(grid).resize((width, height))) for grid in grids]
        )


def _verify_resize(batches: list[Pixels], size: int) -> Tensor:
    """Return the graph's own pixels. Versions of Pillow differ by a gray level on tall images."""
    session = _create_session(build_resize_graph(size), {})
    actual = torch.cat([_run_session(session, batch) for batch in batches])
    expected = [
        resize_to_pixels(Image.fromarray(image), size, 3) for batch in batches for image in batch
    ]
    if (difference := np.abs(actual.numpy().astype(int) - expected).max()) > 1:
        raise ExportError(f"its resize differs from Pillow's by up to {difference} grey levels.")
    return actual


def _list_branch_overrides(module: ExportedClassifier) -> list[dict[str, Tensor]]:
    """Return buffers to replace in both models, so that each branch of the head is tested."""
    prefix, head = f"pipeline.heads.{module.name}.", module.pipeline.get_head(module.name)
    branches = [{}, *head.get_branch_overrides()]
    return [{prefix + name: tensor for name, tensor in branch.items()} for branch in branches]


def _create_session(content: bytes, replaced: Mapping[str, Tensor]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    values = [
        onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy()) for tensor in replaced.values()
    ]
    for name, value in zip(replaced, values, strict=True):
        options.add_initializer(name, value)
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    session.initializers = values  # onnxruntime does not copy them.
    return session


def _run_session(session: onnxruntime.InferenceSession, images: Pixels) -> Tensor:
    return torch.from_numpy(session.run(None, {INPUT: images})[0])
