"""A saved classifier as an ONNX graph."""

import json

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn

from heads.descriptors.planes import convert_to_gray
from lightning_app.export.resize import OPSET, build_resize_graph
from lightning_app.inference.manifest import Manifest
from lightning_app.inference.pipeline import Pipeline

INPUT, OUTPUT = "images", "probabilities"


class ExportedClassifier(nn.Module):
    """All that follows the resize: from uint8 `[N, size, size, 3]` to `[N, class_count]`.

    Args:
        pipeline: The network and the heads.
        name: The classifier to export.
        manifest: Gives the classes, the image size and the channel count.
    """

    def __init__(self, pipeline: Pipeline, name: str, manifest: Manifest) -> None:
        super().__init__()
        self.pipeline, self.name, self.manifest = pipeline, name, manifest
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.manifest.channels == 1:
            pixels = convert_to_gray(pixels).to(torch.uint8)[..., None]
        probabilities: Tensor = self.pipeline(pixels, self.name)
        return probabilities


def build_graph(module: ExportedClassifier) -> onnx.ModelProto:
    """Return the ONNX model that resizes images of any size and then runs `module`."""
    model = _trace_module(module)
    resize = onnx.load_from_string(build_resize_graph(module.manifest.image_size))
    _prepend_graph(ir.from_proto(resize).graph, model.graph)
    passes.NameFixPass()(model)
    # The exporter notes each node's stack trace, with local paths.
    passes.ClearMetadataAndDocStringPass()(model)
    model.metadata_props.update(classes=json.dumps(module.manifest.classes), classifier=module.name)
    if (ranges := module.manifest.intensity_ranges) is None:
        ranges = {"integer": (0, 65535)}  # Formats 1 and 2 scale floats by each image's maximum.
    model.metadata_props["intensity_ranges"] = json.dumps(ranges)
    if module.manifest.page is not None:
        model.metadata_props["page"] = str(module.manifest.page)
    return ir.to_proto(model)


def _trace_module(module: ExportedClassifier) -> ir.Model:
    size = module.manifest.image_size
    # Two images, because the exporter takes a size of one for a constant.
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    program = torch.onnx.export(
        module,
        (example,),
        output_names=[OUTPUT],
        opset_version=OPSET,
        dynamic_shapes=({0: "batch"},),
        verbose=False,
        optimize=False,  # Its rewrites take a third of the time, and runtimes make their own.
    )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return program.model


def _prepend_graph(first: ir.Graph, graph: ir.Graph) -> None:
    """Move `first` into `graph`, to feed its input. `onnx.compose` breaks nested branches."""
    images, resized, nodes = first.inputs.pop(), first.outputs.pop(), list(first)
    first.remove(nodes)
    graph.insert_before(graph[0], nodes)
    for name in list(first.initializers):
        value = first.initializers.pop(name)
        value.name = f"resize.{name}"
        graph.register_initializer(value)
    ir.convenience.replace_all_uses_with(graph.inputs[0], resized)
    graph.inputs[0] = images
