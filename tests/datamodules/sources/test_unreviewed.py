"""A model's unreviewed predictions are never used as labels."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from datamodules.errors import DataError
from datamodules.sources.directories import read_directories
from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from datamodules.sources.unreviewed import MARKER_NAME, append_to_marker
from lightning_app.commands.copier import Copier
from tests.datamodules.layouts import create_files
from tests.helpers import (
    PROJECT,
    QUICK,
    get_error_line,
    read_results,
    read_rows,
    run_cli,
    save_image,
)

RUN = PROJECT / "tests/fixtures/v1/all_heads"
CLASS_NAMES = ["cat", "dog", "train", "deferred"]
HEADER = ["path", "label", "decision", "candidates"]


def read_evaluation_classes(root):
    listing = read_source(root, ReadOptions(known_classes={name: name for name in CLASS_NAMES}))
    return listing.entries, listing.skipped


def read_table(file):
    create_files(file.parent, [f"{stem}.png" for stem in "abcdef"])
    listing = read_source(file)
    return listing.entries, listing.skipped


def write_table(path, rows, header=HEADER):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def create_row(name, label, decision, *candidates):
    return [name, label, decision, json.dumps(candidates)]


@pytest.fixture(params=[read_directories, read_evaluation_classes])
def read_directory(request):
    return request.param


@pytest.mark.parametrize("prefix", ["", "wrapper/", "train/", "deferred/"])
@pytest.mark.parametrize(
    ("labeled", "deferred"),
    [
        (["cat/a.png", "dog/a.png"], ["cat/deferred/a.png", "dog/deferred/x/a.png"]),
        (["cat/a.png", "dog/x/a.png"], ["dog/deferred/a.png", "dog/x/deferred/a.png"]),
        (["cat/a.png", "deferred/a.png"], ["cat/deferred/a.png", "deferred/deferred/a.png"]),
        (
            ["cat/a.png", "dog/a.png", "train/a.png"],
            [f"train/deferred/{stem}.png" for stem in "abc"],
        ),
    ],
)
def test_deferred_directories_are_skipped(tmp_path, read_directory, prefix, labeled, deferred):
    create_files(tmp_path / prefix, labeled + deferred)
    entries, skipped = read_directory(tmp_path)
    expected = {prefix + name: name.split("/")[0] for name in labeled}
    assert {entry.name: entry.label for entry in entries} == expected
    assert [item.name for item in skipped] == [prefix + name for name in deferred]
    assert all("unreviewed guess" in item.cause for item in skipped)


def test_class_named_deferred_may_be_only_class_in_split(tmp_path, read_directory):
    names = ["train/cat/a.png", "train/dog/a.png", "train/deferred/a.png", "test/deferred/a.png"]
    create_files(tmp_path, [*names, "train/cat/deferred/a.png"])
    entries, skipped = read_directory(tmp_path)
    assert {entry.name: entry.label for entry in entries} == {
        name: name.split("/")[1] for name in names
    }
    assert [item.name for item in skipped] == ["train/cat/deferred/a.png"]


def test_mostly_deferred_class_is_not_wrapper_directory(tmp_path, read_directory):
    create_files(tmp_path, ["cat/a.png", "cat/deferred/a.png", "cat/deferred/b.png"])
    entries, skipped = read_directory(tmp_path)
    assert [entry.label for entry in entries] == ["cat"] and len(skipped) == 2


def test_only_deferred_images_raise(tmp_path, read_directory):
    create_files(tmp_path, ["cat/deferred/a.png", "dog/deferred/a.png"])
    with pytest.raises(DataError, match="no labelled image"):
        read_directory(tmp_path)


@pytest.mark.parametrize("root", ["data", "data/sorted", "data/sorted/cat", "linked"])
def test_markers_are_found_at_below_and_above_root(tmp_path, read_directory, root):
    copier = Copier(tmp_path / "data/sorted", CLASS_NAMES)
    for name in ("a.png", 'b"\n猫\udcff.png'):
        copier.copy_image(save_image(tmp_path / "in" / name, 0), "cat", deferred=False)
    copier.copy_image(tmp_path / "in/a.png", "cat", deferred=True)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/dog").symlink_to(tmp_path / "data/sorted/cat")
    with pytest.raises(DataError, match=rf"2 images are .* guesses.*sorted/{MARKER_NAME}"):
        read_directory(tmp_path / root)


def test_marker_covers_only_unmoved_copies_within_root(tmp_path, read_directory):
    create_files(tmp_path, ["own/cat/a.png", "own/dog/a.png", "dog/own.png"])
    copy = Copier(tmp_path, CLASS_NAMES).copy_image(
        tmp_path / "own/cat/a.png", "cat", deferred=False
    )
    assert len(read_directory(tmp_path / "own")[0]) == 2
    shutil.rmtree(tmp_path / "own")
    copy.rename(tmp_path / "dog/a.png")
    assert [entry.name for entry in read_directory(tmp_path)[0]] == ["dog/a.png", "dog/own.png"]


def test_marker_identifies_deferred_copies_at_class_level(tmp_path, read_directory):
    Copier(tmp_path, CLASS_NAMES).copy_image(
        save_image(tmp_path / "a.png", 0), "cat", deferred=True
    )
    with pytest.raises(DataError, match="no labelled image"):
        read_directory(tmp_path / "cat")


def test_truncated_or_resaved_marker_is_extended(tmp_path):
    create_files(tmp_path, ["cat/a.png", "dog/b.png"])
    append_to_marker(tmp_path, tmp_path / "cat/a.png")
    marker = tmp_path / MARKER_NAME
    marker.write_text(marker.read_text() + '"cat/tr', encoding="utf-8-sig", newline="\r\n")
    append_to_marker(tmp_path, tmp_path / "dog/b.png")
    assert marker.read_text(encoding="utf-8").count("Delete this file") == 1
    with pytest.raises(DataError, match="2 images"):
        read_directories(tmp_path)


def test_commands_refuse_predictions_until_they_are_reviewed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed in range(6):
        save_image(Path(f"in/{seed}.png"), seed)
    options = ("--output", "a.csv", "--copy-to", "sorted", "--target-accuracy", 0.01)
    assert run_cli("predict", RUN, "in", *options) == 0
    rows = read_rows("a.csv")
    accepted_count = sum(row["decision"] == "accept" for row in rows)
    assert 0 < accepted_count < 6
    for source, advice in (("sorted", MARKER_NAME), ("a.csv", "delete the decision column")):
        assert advice in get_error_line(capsys, "evaluate", RUN, source, "--output", "out")
        assert advice in get_error_line(
            capsys, "train", *QUICK, f"data.root={source}", "run_dir=run"
        )

    Path("sorted", MARKER_NAME).unlink()
    header = [name for name in rows[0] if name != "decision"]
    write_table(Path("a.csv"), [[row[name] for name in header] for row in rows], header)
    for source, labeled_count in (("sorted", accepted_count), ("a.csv", 6)):
        assert run_cli("evaluate", RUN, source, "--output", "out") == 0
        assert len(read_rows("out/samples.csv")) == labeled_count
        assert len(read_results(Path("out"))["skipped"]) == 6 - labeled_count


UNCHANGED_ROWS = [
    create_row("a.png", "cat", "accept", "cat"),
    create_row("b.png", "'=x", "Defer.", "=x", "cat"),
    create_row("c.png", "7", "\uff21ccept.", "007"),
    create_row("d.png", "'@y", "accept", "'@y"),
    create_row("e.png", "'-z", "accept", "-z"),
    ["unreadable.png", "", "", ""],
]


def test_unchanged_predictions_table_is_rejected(tmp_path):
    with pytest.raises(DataError, match="delete the decision column"):
        read_table(write_table(tmp_path / "a.csv", UNCHANGED_ROWS))


@pytest.mark.parametrize(
    ("changed_row", "expected_label"),
    [
        (create_row("f.png", "dog", "accept", "cat"), "dog"),
        (create_row("f.png", "'=x", "defer", "cat", "=x"), "=x"),
        (create_row("f.png", "Q", "defer", "q", "Q"), "Q"),
        (create_row("f.png", "cat", "", "cat", "dog"), "cat"),
        (create_row("f.png", "cat", "checked", "cat", "dog"), "cat"),
        (create_row("f.png", "", "accept", "cat"), None),
    ],
)
def test_corrected_table_skips_unchanged_deferred_rows(tmp_path, changed_row, expected_label):
    entries, skipped = read_table(write_table(tmp_path / "a.csv", [*UNCHANGED_ROWS, changed_row]))
    labels = {entry.name: entry.label for entry in entries}
    assert labels.pop("f.png", None) == expected_label
    assert labels == {"a.png": "cat", "c.png": "7", "d.png": "'@y", "e.png": "-z"}
    assert "unreviewed guess" in dict(skipped)["b.png"]


def test_deleting_decision_column_confirms_every_label(tmp_path):
    header, *rows = ([*row[:2], row[3]] for row in (HEADER, *UNCHANGED_ROWS))
    entries, _ = read_table(write_table(tmp_path / "a.csv", rows, header))
    assert [entry.label for entry in entries] == ["cat", "=x", "7", "'@y", "-z"]


@pytest.mark.parametrize("candidates", ["", "cat", "[1]", '{"cat": 1}'])
def test_invalid_candidates_error_names_line(tmp_path, candidates):
    with pytest.raises(DataError, match="line 2: candidates"):
        read_table(write_table(tmp_path / "a.csv", [["a.png", "cat", "defer", candidates]]))


def test_unrelated_decision_and_candidates_columns_are_ignored(tmp_path):
    table = write_table(tmp_path / "a.csv", [["a.png", "cat", "keep,\nfor now", "3"]])
    assert [entry.label for entry in read_table(table)[0]] == ["cat"]
