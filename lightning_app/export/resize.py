"""The resize of `decoder.resize_to_pixels` as an ONNX graph, with Pillow's own arithmetic.

ONNX's `Resize` lacks Pillow's first box reduction and its rounding after each axis, and texture
descriptors notice a single grey level. Doubles hold Pillow's fixed-point sums exactly.

onnxscript compiles these functions: they are never run as Python. Each step works along axis 1,
where whole lines are contiguous, and swaps the two image axes for the next.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

import onnx
from onnx import TensorProto
from onnxscript import opset18, optimizer, script

OPSET = 18
REDUCING_GAP = 3
WEIGHT_UNIT, MEAN_UNIT = 2.0**22, 2.0**24  # Pillow's fixed-point 1, in a filter and in a box mean
UINT8, INT32, INT64 = TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64
FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE

# To a type checker, onnxscript's operators and values are opaque.
op: Any = opset18
if TYPE_CHECKING:
    Value = Any
else:
    from onnxscript.onnx_types import TensorType as Value


@cache
def build_resize_graph(size: int) -> bytes:
    """Return a serialized model from uint8 `[N, H, W, 3]`, to uint8 `[N, size, size, 3]`."""

    @script()
    def resize(images: Value) -> Value:
        side = op.Constant(value_int=size)
        height, width = op.Gather(op.Shape(images), 1), op.Gather(op.Shape(images), 2)
        y_factor = op.Max(height / (side * REDUCING_GAP), 1)
        x_factor = op.Max(width / (side * REDUCING_GAP), 1)
        if y_factor * x_factor > 1:
            reduced = _average_boxes(images, y_factor, x_factor)
        else:
            reduced = op.Identity(images)
        excess = op.Shape(reduced) - side
        # Pillow starts with the height of a tall image. The order decides the rounding.
        if op.Gather(excess, 1) > op.Max(op.Gather(excess, 2) * 2, 0):
            lower = _resample_bilinear(reduced, height, y_factor, side)
            resized = _swap_axes(_resample_bilinear(_swap_axes(lower), width, x_factor, side))
        else:
            narrower = _swap_axes(_resample_bilinear(_swap_axes(reduced), width, x_factor, side))
            resized = _resample_bilinear(narrower, height, y_factor, side)
        return resized

    model = resize.to_model_proto(ir_version=10)  # type: ignore[no-untyped-call]
    graph, declare = model.graph, onnx.helper.make_tensor_value_info
    graph.input[0].CopyFrom(declare("images", UINT8, ["batch", "height", "width", 3]))
    graph.output[0].CopyFrom(declare(graph.output[0].name, UINT8, ["batch", size, size, 3]))
    model = optimizer.optimize(model)
    del model.opset_import[:]
    model.opset_import.add(version=OPSET)
    return bytes(model.SerializeToString())


@script()
def _swap_axes(images: Value) -> Value:
    return op.Transpose(images, perm=[0, 2, 1, 3])


@script()
def _sum_boxes(images: Value, factor: Value) -> tuple[Value, Value]:
    """Return the sum and the line count of each `factor` lines. The last box may be short."""
    length = op.Gather(op.Shape(images), 1)
    counts = op.Min(length - op.Range(0, length, factor), factor)
    padding = op.Unsqueeze(op.Mod(-length, factor), [0]) * [0, 0, 0, 0, 0, 1, 0, 0]
    boxes = op.Concat([0, -1], op.Unsqueeze(factor, [0]), op.Shape(images, start=2), axis=0)
    lines = op.Cast(op.Reshape(op.Pad(images, padding), boxes), to=INT32)
    return op.ReduceSum(lines, [2], keepdims=0), counts


@script()
def _average_boxes(images: Value, y_factor: Value, x_factor: Value) -> Value:
    """Do what `Image.reduce` does."""
    strips, heights = _sum_boxes(images, y_factor)
    sums, widths = _sum_boxes(_swap_axes(strips), x_factor)
    counts = op.Unsqueeze(widths, [1, 2]) * op.Unsqueeze(heights, [1])
    box_area = y_factor * x_factor
    areas = op.Cast(counts, to=DOUBLE)
    # Whole boxes of 1 x 3, 3 x 3 and 5 x 5 are divided in fixed point, and all others exactly.
    special = (box_area == 3) | ((y_factor == x_factor) & ((y_factor == 3) | (y_factor == 5)))
    divisors = op.Where(
        special & (counts == box_area), MEAN_UNIT / op.Floor(MEAN_UNIT / areas), areas
    )
    rounded_up = op.Cast(sums, to=DOUBLE) + op.Floor(areas / 2.0)
    return _swap_axes(op.Cast(rounded_up / divisors, to=UINT8))


@script()
def _resample_bilinear(images: Value, original: Value, factor: Value, side: Value) -> Value:
    """Resize axis 1 to `side`. It had the length `original` before its reduction by `factor`."""
    length = op.Gather(op.Shape(images), 1)
    extent = op.Cast(original, to=FLOAT) / op.Cast(factor, to=FLOAT)
    scale = op.Cast(extent, to=DOUBLE) / op.Cast(side, to=DOUBLE)
    support = op.Max(scale, 1.0)
    centers = (op.Unsqueeze(op.Cast(op.Range(0, side, 1), to=DOUBLE), [1]) + 0.5) * scale
    first = op.Cast(op.Max(centers - support + 0.5, 0.0), to=INT64)
    taps = first + op.Range(0, op.Cast(op.Ceil(support * 2.0), to=INT64), 1)  # [side, taps]
    distances = op.Abs(op.Cast(taps, to=DOUBLE) - centers + 0.5) / support
    weights = op.Max(1.0 - distances, 0.0) * op.Cast(taps < length, to=DOUBLE)
    weights = op.Floor(weights / op.ReduceSum(weights, [1]) * WEIGHT_UNIT + 0.5) / WEIGHT_UNIT
    lines = op.Gather(op.Reshape(images, [0, 0, -1]), op.Min(taps, length - 1), axis=1)
    mixed = op.MatMul(op.Unsqueeze(weights, [1]), op.Cast(lines, to=DOUBLE))
    return op.Reshape(op.Cast(mixed + 0.5, to=UINT8), [0, 0, -1, 3])
