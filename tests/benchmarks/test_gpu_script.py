import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu"


@pytest.fixture
def run_script(tmp_path):
    """Run the script with a stub `python` that prints its arguments and fails for pytest."""
    (stub := tmp_path / "python").write_text('#!/bin/sh\necho "$@"\ntest "$2" != pytest\n')
    stub.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "HEADWAY_GPU_OUTPUT": "output",
    }
    return lambda *parts: subprocess.run(
        [SCRIPT, *parts], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_all_parts_run_after_a_failure(run_script, tmp_path):
    process, prefix = run_script(), f"-m benchmarks --device cuda --output {tmp_path}/output"
    assert process.returncode == 1
    assert process.stdout.splitlines() == [
        "-m pytest -m gpu",
        f"{prefix}/rows.json train/* extract/* head/*/10000x512x10",
        f"{prefix}/long.json long/gpu",
    ]
    assert (tmp_path / "output").is_dir()


@pytest.mark.parametrize(
    ("parts", "status", "command_count"), [(["long", "papers"], 0, 2), (["rows", "unknown"], 2, 0)]
)
def test_arguments_select_parts(run_script, parts, status, command_count):
    process = run_script(*parts)
    assert (process.returncode, len(process.stdout.splitlines())) == (status, command_count)
