import json

import pytest

from benchmarks import __main__ as suite

ROW = "head/linear/100x512x10"


def test_row_is_measured_and_saved_after_failed_row(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(suite.ROWS, "broken", lambda context: 1 / 0)
    assert suite.main(["broken", ROW, "--output", str(tmp_path / "rows.json")]) == 1
    broken, row = saved = json.loads((tmp_path / "rows.json").read_bytes())
    assert saved == [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert "ZeroDivisionError" in broken["error"]
    assert row["benchmark"] == ROW
    assert row["ratio"] == pytest.approx(row["peer_seconds"] / row["seconds"], rel=1e-3)
    assert 0.2 < row["accuracy"] < 0.9
    assert row["accuracy"] == pytest.approx(row["peer_accuracy"], abs=0.02)
    assert 0.05 < row["peak_gb"] < 8


def test_patterns_match_whole_segments_and_exclude_long_rows_by_default():
    assert suite.select_rows("*/scn/100x*") == ["head/scn/100x512x10"]
    assert suite.select_rows("head/scn/10000x512x2") == ["head/scn/10000x512x2"]
    assert not any(name.startswith("long") for name in suite.select_rows("*"))
    assert {"long/scn", "long/scale", "long/bbo"} <= set(suite.select_rows("long"))
    with pytest.raises(SystemExit):
        suite.main(["heads"])


def test_compare_is_not_a_long_row():
    assert "long/compare" not in suite.select_rows("long")


@pytest.mark.parametrize("name", ["report/100x10", "train/cnn"])
def test_rows_that_patch_the_application_are_measured(name, capsys):
    assert suite.main([name]) == 0
    row = json.loads(capsys.readouterr().out)
    assert row["seconds"] > 0
    assert row["peer_seconds"] > 0
