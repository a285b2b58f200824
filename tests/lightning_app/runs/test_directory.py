from lightning_app.runs.directory import create_run_directory, lock_run_directory
from tests.helpers import (
    get_error_line,
)


def test_occupied_or_locked_directory_is_refused(trained, tmp_path, capsys, monkeypatch):
    assert "is not empty" in get_error_line(capsys, "train", f"run_dir={trained}")
    monkeypatch.chdir(tmp_path)
    assert len({create_run_directory("same") for _ in range(3)}) == 3
    with lock_run_directory(tmp_path / "busy", resume=False):
        assert "still running" in get_error_line(capsys, "train", "run_dir=busy", "resume=true")
