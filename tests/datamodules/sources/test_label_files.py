import json

import pytest

from datamodules.errors import DataError
from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from tests.datamodules.layouts import create_files, get_labels

EXPECTED = [
    ("test/part_0/a.png", "dog", "test", ""),
    ("train/part_0/a.png", "cat", "train", ""),
    ("train/part_1/b.png", "dog", "train", ""),
]


@pytest.mark.parametrize("file_name", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("directories", [[""], ["train/", "test/"]])
def test_metadata_gives_labels_and_directories_give_splits(tmp_path, file_name, directories):
    create_files(tmp_path, [*(entry[0] for entry in EXPECTED), "train/part_1/unlisted.png"])
    for directory in directories:
        records = [
            {"file_name": name.removeprefix(directory), "label": label}
            for name, label, *_ in EXPECTED
            if name.startswith(directory)
        ]
        lines = ["file_name,label", *(",".join(record.values()) for record in records)]
        text = "\n".join(lines if file_name.endswith("csv") else map(json.dumps, records))
        (tmp_path / directory / file_name).write_text(text)
    listing = read_source(tmp_path)
    assert sorted(listing.entries) == EXPECTED
    assert [item.name for item in listing.skipped] == ["train/part_1/unlisted.png"]
    assert listing.notes == [f"Using the labels in {file_name}."]


def test_metadata_without_label_column_leaves_class_directories(tmp_path):
    create_files(tmp_path, ["cat/a.png", "dog/b.png"])
    (tmp_path / "metadata.csv").write_text("file_name,mood\ncat/a.png,calm\ndog/b.png,wild\n")
    listing = read_source(tmp_path)
    assert list(get_labels(listing).values()) == ["cat", "dog"]
    assert "data.label_column" in listing.notes[0]
    listing = read_source(tmp_path, ReadOptions(label_column="mood"))
    assert list(get_labels(listing).values()) == ["calm", "wild"]
    (tmp_path / "metadata.csv").write_text("file_name,label\ncat/a.png,0\ndog/b.png,1\n")
    for options in (ReadOptions(class_depth=1), ReadOptions(is_legacy=True)):
        assert list(get_labels(read_source(tmp_path, options)).values()) == ["cat", "dog"]
    (tmp_path / "metadata.csv").write_text("")
    with pytest.raises(DataError, match=r"is empty.*class_depth=1"):
        read_source(tmp_path)


def test_one_hot_columns_are_classes_whatever_their_names(tmp_path):
    create_files(tmp_path, ["train/a.png", "train/b.png", "train/c.png", "valid/a.png"])
    header = "filename, label, set\n"
    (tmp_path / "train/_classes.csv").write_text(f"{header}a.png, 1, 0\nb.png, 0, 1\nc.png, 0, 0")
    (tmp_path / "valid/_classes.csv").write_text(f"{header}a.png, 0, 1\n")
    listing = read_source(tmp_path)
    assert [entry[:3] for entry in listing.entries] == [
        ("train/a.png", "label", "train"),
        ("train/b.png", "set", "train"),
        ("valid/a.png", "set", "val"),
    ]
    assert listing.skipped == [("train/c.png", "no label")]
    (tmp_path / "valid/_classes.csv").write_text(f"{header}a.png, 1, 1\n")
    with pytest.raises(DataError, match="line 2: the image has several labels: 'label', 'set'"):
        read_source(tmp_path)


@pytest.mark.parametrize("known_classes", [None, {"n01": "n01", "n02": "n02"}])
def test_tiny_imagenet_validation_labels_come_from_annotations(tmp_path, known_classes):
    expected = {f"tiny/train/{label}/images/0.JPEG": label for label in ("n01", "n02")}
    unlabeled = ["tiny/test/images/test_0.JPEG", "tiny/val/images/val_0.JPEG"]
    options = ReadOptions(known_classes=known_classes)
    listing = read_source(create_files(tmp_path, [*expected, *unlabeled]), options)
    assert get_labels(listing) == expected and list(dict(listing.skipped)) == unlabeled
    (tmp_path / "tiny/val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t32\t44\t62\n")
    listing = read_source(tmp_path, options)
    assert get_labels(listing) == {**expected, unlabeled[1]: "n02"}
    assert [entry.split for entry in listing.entries] == ["val", "train", "train"]
    assert list(dict(listing.skipped)) == unlabeled[:1]
