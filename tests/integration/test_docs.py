"""The Python examples in the README and the docs run as written."""

import re
import shutil
import textwrap

import pytest

from tests.helpers import PROJECT, run_cli, save_image

DOCUMENTS = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def extract_examples(document):
    """Return each block's first line number and source."""
    text = document.read_text(encoding="utf-8")
    return [
        (text.count("\n", 0, match.start(1)) + 1, textwrap.dedent(match[1]))
        for match in PYTHON_BLOCK.finditer(text)
    ]


EXAMPLES = [
    pytest.param(document, line_number, source, id=f"{document.name}:{line_number}")
    for document in DOCUMENTS
    for line_number, source in extract_examples(document)
]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    run = shutil.copytree(PROJECT / "tests/fixtures/v1/all_heads", directory / "runs/first")
    for seed, name in enumerate(("a.jpg", "b.png", "photo.jpg")):
        save_image(directory / name, seed)
    assert run_cli("export", run, "--output", directory / "model.onnx") == 0
    return directory


def test_every_python_block_is_extracted():
    texts = [document.read_text(encoding="utf-8") for document in DOCUMENTS]
    assert len(EXAMPLES) == sum(text.count("```py") for text in texts) > 0


@pytest.mark.parametrize(("document", "line_number", "source"), EXAMPLES)
def test_example_runs(
    document, line_number, source, example_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "example"))
    # The padding gives a traceback the document's line numbers.
    exec(compile("\n" * (line_number - 1) + source, document, "exec"), {"__name__": "__main__"})
    assert bool(capsys.readouterr().out) == ("print(" in source)
