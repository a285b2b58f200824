import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from datamodules import storage
from datamodules.errors import DataError
from tests.datamodules.layouts import create_layout
from tests.helpers import load_data


def test_threads_write_one_file_with_longest_name(tmp_path):
    path, barrier = tmp_path / ("n" * 255), threading.Barrier(4)

    def write(index):
        with storage.write_atomically(path) as temporary_path:
            temporary_path.write_text(str(index))
            barrier.wait(timeout=30)
            return temporary_path.read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(4))) == ["0", "1", "2", "3"]
    assert list(tmp_path.iterdir()) == [path]


def test_read_only_home_error_names_environment_variable(tmp_path, monkeypatch):
    root, mkdir = create_layout(tmp_path / "photos", "."), os.mkdir

    def mkdir_or_raise(path, *arguments):
        if str(path) == str(tmp_path / ".cache"):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        mkdir(path, *arguments)

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HEADWAY_HOME")
    monkeypatch.setattr(os, "mkdir", mkdir_or_raise)
    (tmp_path / "a.zip").touch()
    for source in (root, tmp_path / "a.zip"):
        with pytest.raises(DataError, match=r"Read-only file system.*Set HEADWAY_HOME"):
            load_data(source)
    with pytest.raises(FileNotFoundError), storage.translate_cache_errors():
        (root / "absent").read_bytes()
