import re

import pytest

from lightning_app.config.groups import GROUPS, list_choices
from tests.helpers import (
    PROJECT,
    get_error_line,
    start_process,
)


def test_help_lists_all_choices_without_importing_torch():
    printed = start_process("-X", "importtime", PROJECT / "train.py", "--help").communicate()[0]
    assert all(f"  {name} " in printed for group in GROUPS for name in list_choices(group))
    imported = set(re.findall(r"\| +(\S+)$", printed, re.MULTILINE))
    assert "examples:" in printed and imported & {"argparse", "torch", "numpy"} == {"argparse"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("predict run images", False),
        ("train data=folder data.root=.", False),
        ("predict run images --trust-code", True),
        ("train --config config.yaml", True),
        ("train seed=1 --show model._target_=my_code.Network", True),
    ],
)
def test_working_directory_is_importable_only_for_named_code(command, expected, tmp_path):
    (tmp_path / "optional_library.py").touch()
    script = (
        "import importlib.util, lightning_app.cli as cli\n"
        "cli.main = lambda _: print(bool(importlib.util.find_spec('optional_library')))\n"
        "cli.run_and_exit()"
    )
    process = start_process("-P", "-c", script, *command.split(), cwd=tmp_path)
    assert process.communicate()[0].strip() == str(expected)


def test_export_command_forwards_options(trained, tmp_path, capsys):
    command = ("export", trained, "--output")
    assert "a.txt" in get_error_line(capsys, *command, tmp_path / "a.txt")
    assert "'linear'?" in get_error_line(
        capsys, *command, tmp_path / "a.onnx", "--classifier", "lin"
    )
