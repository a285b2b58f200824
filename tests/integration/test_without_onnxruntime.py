"""Only `headway export` needs onnxruntime, which has no build for Python 3.15."""

import json

from tests.helpers import QUICK, start_process

EXPORT_SCRIPT = """
import sys
sys.modules["onnxruntime"] = None  # Makes the import raise ModuleNotFoundError.
from lightning_app.cli import run_and_exit
run_and_exit()
"""
COMMANDS_SCRIPT = """
import json, sys
from lightning_app.cli import main
for arguments in json.loads(sys.argv[1]):
    assert main(arguments) == 0, arguments
    assert "onnxruntime" not in sys.modules, arguments
"""


def test_export_names_the_missing_package_before_it_reads_the_run(tmp_path):
    process = start_process(
        "-c", EXPORT_SCRIPT, "export", "absent", "--output", "a.onnx", cwd=tmp_path
    )
    [line] = process.communicate()[0].splitlines()
    assert process.returncode == 1 and not list(tmp_path.iterdir())
    assert line.startswith("headway: error: export needs onnxruntime")
    assert "pip install onnxruntime" in line and "Python 3.14" in line


def test_other_commands_do_not_import_onnxruntime(photos, tmp_path):
    commands = [
        ["train", *QUICK, f"data.root={photos}", "run_dir=run", "heads=[linear]"],
        ["predict", "run", str(photos), "--output", "a.csv"],
        ["evaluate", "run", str(photos)],
    ]
    process = start_process("-c", COMMANDS_SCRIPT, json.dumps(commands), cwd=tmp_path)
    output = process.communicate()[0]
    assert process.returncode == 0, output
