"""The ways to run the network of `photos_fast` on a CPU, on random images.

Each row gives the images per second, the start-up time, and the lowest cosine between its features
and those of eager float32.

    python -m benchmarks.photo_backbone
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from benchmarks.common import measure_seconds, print_row
from lightning_app.commands.process import keep_freed_memory
from models.layered_transformer import LayeredTransformer

Runner = Callable[[Tensor], Tensor]
BATCH_SIZE, IMAGE_SIZE = 64, 112


class LayerExtractor(nn.Module):
    """`LayeredTransformer.compute_layers` as a module's `forward`."""

    def __init__(self) -> None:
        super().__init__()
        name = "vit_small_patch14_dinov2.lvd142m"
        self.network = LayeredTransformer(2, 3, IMAGE_SIZE, name, IMAGE_SIZE, pretrained=True)

    def forward(self, images: Tensor) -> Tensor:
        return self.network.compute_layers(images)


def build_onnx_runner(module: nn.Module, images: Tensor, is_quantized: bool) -> Runner:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "model.onnx")
        program = torch.onnx.export(module, (images,), input_names=["images"], verbose=False)
        assert program is not None
        program.save(file)
        if is_quantized:  # Without VNNI, sums of 8-bit products overflow.
            quantize_dynamic(file, file, ["MatMul"], per_channel=True, reduce_range=True)
        session = onnxruntime.InferenceSession(file)
    return lambda batch: torch.from_numpy(session.run(None, {"images": batch.numpy()})[0])


@torch.no_grad()
def main() -> None:
    module, images = LayerExtractor().eval(), 255 * torch.rand(BATCH_SIZE, 28, 28, 3)
    images = images.repeat_interleave(4, dim=1).repeat_interleave(4, dim=2)
    builders: dict[str, Callable[[], Runner]] = {
        "eager": lambda: module,
        "bfloat16": lambda: torch.autocast("cpu", torch.bfloat16)(module),
        "compiled": lambda: torch.compile(module),
        "onnxruntime": partial(build_onnx_runner, module, images, False),
        "onnxruntime_int8": partial(build_onnx_runner, module, images, True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=builders, default=builders)
    keep_freed_memory()
    expected = module(images)
    for name in parser.parse_args().rows:
        build_seconds, runner = measure_seconds(builders[name])
        first_seconds, features = measure_seconds(partial(runner, images))
        seconds, _ = measure_seconds(partial(runner, images), 1 if name == "bfloat16" else 3)
        print_row(
            f"backbone, {name}",
            images_per_second=BATCH_SIZE / seconds,
            startup_seconds=max(0.0, build_seconds + first_seconds - seconds),
            lowest_cosine=float(torch.cosine_similarity(features.float(), expected, dim=3).min()),
        )


if __name__ == "__main__":
    main()
