import json

import pytest

from benchmarks import compare


@pytest.fixture
def write_rows(tmp_path):
    def write_file(file_name, **metrics_by_name):
        rows = [{"benchmark": name, **metrics} for name, metrics in metrics_by_name.items()]
        (path := tmp_path / file_name).write_text(json.dumps(rows))
        return str(path)

    return write_file


def test_minimum_times_are_compared_slowest_first(write_rows, capsys):
    old_a = write_rows("a", faster={"seconds": 4}, slower={"seconds": 3, "peer_seconds": 10})
    old_b = write_rows("b", faster={"seconds": 5}, slower={"seconds": 2, "peer_seconds": 20})
    new_c = write_rows("c", faster={"seconds": 2}, slower={"seconds": 6, "peer_seconds": 12})
    new_d = write_rows("d", faster={"seconds": 1}, slower={"seconds": 7, "peer_seconds": 11})
    compare.main(["--old", old_a, old_b, "--new", new_c, new_d])
    output = capsys.readouterr().out
    assert [line.split() for line in output.splitlines()[1:]] == [
        ["2", "6", "3.00", "1.10", "slower"],
        ["4", "1", "0.25", "-", "faster"],
    ]
    compare.main([old_a, new_c, old_b, new_d])
    assert capsys.readouterr().out == output


def test_changed_failed_and_missing_rows_are_listed(write_rows, capsys):
    row = {"seconds": 1, "accuracy": 0.5}
    old = write_rows("old", same=row, changed=row, failed=row, removed=row)
    new = write_rows("new", same=row, changed=row | {"accuracy": 0.4}, failed={"error": "OSError"})
    compare.main([old, new])
    _, accuracy_section, incomplete_section = capsys.readouterr().out.split("\n\n")
    assert accuracy_section.splitlines()[1:] == ["changed: [0.5] -> [0.4]"]
    assert incomplete_section.splitlines()[1:] == [
        "failed (new): OSError",
        "removed (new): no seconds",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["valid"], "expected pairs"),
        (["--old", "valid"], "expected pairs"),
        (["valid", "missing"], "No such file"),
        (["valid", "invalid"], "invalid is not an --output file"),
    ],
)
def test_invalid_arguments_are_usage_errors(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "valid").write_text("[]")
    (tmp_path / "invalid").write_text('{"classifiers": {}}')
    with pytest.raises(SystemExit, match="2"):
        compare.main(arguments)
    assert message in capsys.readouterr().err
