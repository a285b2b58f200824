"""`headway export`."""

from pathlib import Path

from lightning_app.commands.overwrite_guard import OverwriteGuard
from lightning_app.commands.process import reduce_garbage_collection
from lightning_app.errors import ConfigError
from lightning_app.export.exporter import export_classifier, require_onnxruntime
from lightning_app.inference.predictor import Predictor
from lightning_app.log import log_info


@reduce_garbage_collection()
def run_export(
    run: Path,
    output: Path,
    classifier: str | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> None:
    """Write `classifier` of the model in `run` to `output`, if onnxruntime reproduces it."""
    require_onnxruntime()
    if output.is_dir() or output.suffix.lower() != ".onnx":
        raise ConfigError(f"--output takes the name of a .onnx file; got {output}.")
    guard = OverwriteGuard(output, overwrite)
    content = export_classifier(Predictor(run, "cpu", trust_code), classifier)
    with guard.write_atomically() as temporary_path:
        temporary_path.write_bytes(content)
    log_info(f"Saved {output}")
