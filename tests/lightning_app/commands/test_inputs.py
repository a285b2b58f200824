"""Archives, tables and unreadable directories as arguments of `predict` and `evaluate`."""

import csv
import shutil
from pathlib import Path

import pytest

from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from tests.datamodules.layouts import deny_listing
from tests.helpers import CLASSES, create_photos, get_error_line, read_rows, run_cli


@pytest.mark.parametrize("source", ["=new", "=new.zip"])
def test_predictions_in_another_directory_read_back(trained, tmp_path, monkeypatch, source):
    create_photos(tmp_path / "project/=new", 2, first_seed=5)
    monkeypatch.chdir(tmp_path / "project")
    shutil.make_archive("=new", "zip", "=new")
    table = tmp_path / "output/predictions.csv"
    assert run_cli("predict", trained, source, "--output", table) == 0
    rows = read_rows(table)
    assert rows[0]["path"] == f"./{source}/{CLASSES[0]}/0.png"
    with table.open("w", encoding="utf-8", newline="") as file:
        header = [name for name in rows[0] if name != "decision"]
        writer = csv.DictWriter(file, header, extrasaction="ignore")
        writer.writeheader()
        writer.writerows([rows[0] | {"label": f"'{CLASSES[0]}"}, *rows[1:]])
    listing = read_source(table)
    assert listing.entries[0].label == CLASSES[0]
    assert all((listing.root / entry.name).is_file() for entry in listing.entries)
    assert run_cli("evaluate", trained, table, "--output", "scores") == 0
    assert len(read_rows("scores/samples.csv")) == 6
    monkeypatch.chdir(table.parent)
    assert read_source(table, ReadOptions(image_directory="../project")).entries == listing.entries


def test_predict_skips_unreadable_subdirectory(trained, tmp_path, monkeypatch, capsys):
    deny_listing(monkeypatch, create_photos(tmp_path, 1) / "lost+found")
    assert run_cli("predict", trained, tmp_path) == 0
    output = capsys.readouterr()
    assert len(output.out.splitlines()) == 4
    assert f"Skipped {tmp_path / 'lost+found'}: cannot be listed" in output.err


def test_evaluate_takes_table_options(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    create_photos(Path("images"), 4, ["x"])
    rows = [f"{index},{CLASSES[index % 2]},{CLASSES[index // 2]}" for index in range(4)]
    Path("a.csv").write_text("\n".join(["key,first,second", *rows]))
    arguments = ("evaluate", trained, "a.csv", "--output", "scores")
    assert "--path-column and --label-column" in get_error_line(capsys, *arguments)
    options = ("--path-column", "key", "--label-column", "second", "--image-directory", "images/x")
    assert run_cli(*arguments, *options) == 0
    labels = [row["label"].removeprefix("'") for row in read_rows("scores/samples.csv")]
    assert labels == [CLASSES[index // 2] for index in range(4)]
