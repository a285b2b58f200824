"""A run's exported model against `predict`, on the run's test images at their full size."""

import argparse
import csv
import io
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image, ImageCms, ImageOps

from benchmarks.common import measure_seconds, print_row
from datamodules.decoding.decoder import Pixels, resize_to_pixels
from heads.numerics.precision import exact_inference
from lightning_app.commands.export import run_export
from lightning_app.inference.predictor import Predictor


def list_test_images(run_directory: Path, root: Path) -> list[Path]:
    with (run_directory / "samples.csv").open(encoding="utf-8", newline="") as file:
        return [root / row["path"] for row in csv.DictReader(file) if row["split"] == "test"]


def load_full_size_image(path: Path, apply_profiles: bool) -> Pixels:
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    if apply_profiles and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # Image viewers ignore an incompatible profile.
            srgb = ImageCms.createProfile("sRGB")
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, inPlace=True)
    return np.asarray(image)


def compare_with_predictor(
    run_directory: Path, paths: list[Path], classifier: str | None, apply_profiles: bool
) -> None:
    predictor = Predictor(run_directory, "cpu")
    name, manifest = classifier or predictor.selected, predictor.manifest
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as temporary_directory:
        file = Path(temporary_directory, "model.onnx")
        export_seconds, _ = measure_seconds(lambda: run_export(run_directory, file, name))
        session, byte_count = onnxruntime.InferenceSession(file, options), file.stat().st_size

    # Both sides take one decoded image per call, as a server would, and resize it.
    def predict_with_onnxruntime(image: Pixels) -> torch.Tensor:
        return torch.from_numpy(session.run(None, {"images": image[None]})[0])

    def predict_with_torch(image: Pixels) -> torch.Tensor:
        pixels = resize_to_pixels(Image.fromarray(image), manifest.image_size, manifest.channels)
        with exact_inference():
            return predictor.pipeline.forward(torch.tensor(pixels[None]), name)

    timings = [
        (
            *measure_seconds(partial(predict_with_onnxruntime, image)),
            *measure_seconds(partial(predict_with_torch, image)),
        )
        for image in (load_full_size_image(path, apply_profiles) for path in paths)
    ]
    seconds, rows, torch_seconds, torch_rows = zip(*timings, strict=True)
    onnx_output, torch_output = torch.cat(rows).numpy(), torch.cat(torch_rows).numpy()
    predicted = predictor.predict_proba(paths, name)
    print_row(
        "export",
        network=manifest.network and manifest.network.kind,
        classifier=name,
        images=len(paths),
        profiles=apply_profiles,
        agreement=float((onnx_output.argmax(axis=1) == predicted.argmax(axis=1)).mean()),
        agreement_on_same_pixels=float(
            (onnx_output.argmax(axis=1) == torch_output.argmax(axis=1)).mean()
        ),
        largest_gap_on_same_pixels=float(np.abs(onnx_output - torch_output).max()),
        export_seconds=export_seconds,
        megabytes=byte_count / 1e6,
        threads=torch.get_num_threads(),
        seconds=sum(seconds),
        torch_seconds=sum(torch_seconds),
        ratio=sum(torch_seconds) / sum(seconds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--root", type=Path, required=True, help="base of samples.csv's paths")
    parser.add_argument("--classifier", nargs="+", default=[None], help="by default, the selected")
    parser.add_argument("--profiles", action="store_true", help="apply embedded color profiles")
    arguments = parser.parse_args()
    paths = list_test_images(arguments.run, arguments.root)
    for classifier in arguments.classifier:
        compare_with_predictor(arguments.run, paths, classifier, arguments.profiles)


if __name__ == "__main__":
    main()
