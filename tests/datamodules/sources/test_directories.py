import pytest

from datamodules.errors import DataError
from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from lightning_app.evaluation.data_summary import summarize_data
from tests.datamodules.layouts import (
    CLASS_NAMES,
    create_files,
    create_layout,
    deny_listing,
    get_labels,
)
from tests.helpers import create_photos, get_names_by_split, load_data, save_image


@pytest.mark.parametrize(
    ("directories", "expected_counts", "test_directory"),
    [
        (["."], [14, 3, 3], ""),
        (["wrapper"], [14, 3, 3], "wrapper"),
        (["train"], [14, 3, 3], "train"),
        (["Training", "VALID", "Test"], [20, 20, 20], "Test"),
        (["TrainData", "TestData"], [17, 3, 20], "TestData"),
        (["w/train", "w/validation"], [17, 3, 20], "w/validation"),
        (["seg_train/seg_train", "seg_test/seg_test"], [17, 3, 20], "seg_test"),
    ],
)
def test_splits_are_inferred_from_layout(tmp_path, directories, expected_counts, test_directory):
    data = load_data(create_layout(tmp_path, *directories), val_size=3, test_size=3)
    assert data.classes == list(CLASS_NAMES)
    assert list(summarize_data(data)["counts"].values()) == expected_counts
    assert all(name.startswith(test_directory) for name in get_names_by_split(data)["test"])


def test_class_may_be_named_train_and_have_subdirectories(tmp_path):
    create_layout(tmp_path, ".", classes=("bus/red", "bus/blue", "train", "test tube/red"))
    assert load_data(tmp_path).classes == ["bus", "test tube", "train"]


def test_system_files_are_ignored_and_unusable_images_are_reported(tmp_path):
    create_layout(tmp_path, ".")
    for ignored_name in (
        ".ipynb_checkpoints/a.png",
        "__MACOSX/cat/a.png",
        "cat/._a.png",
        "dog/.x/a.png",
    ):
        save_image(tmp_path / ignored_name, 0)
    for empty_name in (
        "cat/.DS_Store",
        "cat/Thumbs.db",
        "cat/notes.txt",
        "cat/empty.JPG",
        "dog/raw.CR2",
    ):
        (tmp_path / empty_name).touch()
    save_image(tmp_path / "loose.png", 1)
    save_image(tmp_path / "cat/download.png", 2).rename(tmp_path / "cat/download")
    (tmp_path / "dog/cycle").symlink_to(tmp_path)
    (tmp_path / "dog/broken.jpg").symlink_to(tmp_path / "nowhere")
    data = load_data(tmp_path)
    assert data.classes == list(CLASS_NAMES) and len(data.labels) == 21
    skipped = {item.name for item in data.samples.skipped}
    assert skipped == {"cat/empty.JPG", "dog/raw.CR2", "dog/broken.jpg", "loose.png"}


def test_classes_match_across_splits_by_normalized_name(tmp_path):
    create_photos(tmp_path / "train", 5, ("ant", "bee", "caf\u00e9"))
    create_photos(tmp_path / "test", 2, ("cafe\u0301",), 1)
    data = load_data(tmp_path)
    assert data.labels[data.splits["test"]].tolist() == [2, 2]
    assert summarize_data(data)["untested_classes"] == ["ant", "bee"]


def test_unlabeled_test_directory_is_skipped(tmp_path):
    save_image(create_layout(tmp_path, "train") / "test/1.png", 9)
    data = load_data(tmp_path, test_size=3)
    assert [item.name for item in data.samples.skipped] == ["test/1.png"]
    assert len(data.splits["test"]) == 3


@pytest.mark.parametrize(
    ("directories", "cause"),
    [
        ([], "contains no images"),
        (["."], "not sorted into a directory per class"),
        (["cat"], "requires at least two classes"),
        (["cat", "dog"], "held out for testing"),
        (["train/cat", "train/dog", "test/fox"], "no readable training image: 'fox'"),
        (["training_set/cat", "training_set/dog", "predict"], "could be a split or a class"),
        (["cat", "dog", "test/cat", "test/dog"], "classes to a train directory"),
        (["images/cat", "images/dog", "val/cat", "val/dog"], "classes to a train directory"),
        (["train", "test"], "no train directory with a directory per class"),
        (["train/cat", "train/dog", "extra"], "could be a split or a class"),
    ],
)
def test_invalid_layout_error_states_cause(tmp_path, directories, cause):
    for seed, directory in enumerate(directories):
        save_image(tmp_path / directory / "a.png", seed)
    with pytest.raises(DataError, match=cause):
        load_data(tmp_path)


@pytest.mark.parametrize("prefix", ["", "wrapper/", "train/"])
def test_class_depth_makes_merged_subdirectories_classes(tmp_path, prefix):
    names = [prefix + name for name in ("a/airfield/1.png", "a/alley/1.png", "b/bakery/1.png")]
    merged = read_source(create_files(tmp_path, names))
    assert list(get_labels(merged).values()) == ["a", "a", "b"]
    assert "'airfield', 'alley' into 'a'" in merged.notes[0] and "class_depth=2" in merged.notes[0]
    expected = {name: name.split("/")[-2] for name in names}
    classes = {label: label for label in expected.values()}
    for options in (
        ReadOptions(class_depth=2),
        ReadOptions(known_classes=classes),
        ReadOptions(class_depth=2, known_classes=classes),
    ):
        listing = read_source(tmp_path, options)
        assert get_labels(listing) == expected and not listing.notes
    with pytest.raises(DataError, match="class_depth is 3"):
        read_source(tmp_path, ReadOptions(class_depth=3))


@pytest.mark.parametrize("variant", ["glass", "Glass "])
def test_variant_directory_names_raise_unless_model_has_both(tmp_path, variant):
    create_files(tmp_path, ["Glass/1.png", f"{variant}/2.png", "paper/3.png"])
    for known_classes in (None, {"Glass": "Glass"}):
        with pytest.raises(DataError, match=f"the label '{variant}' is a variant of 'Glass'"):
            read_source(tmp_path, ReadOptions(known_classes=known_classes))
    both = {"Glass": "Glass", variant: variant}
    for options in (ReadOptions(known_classes=both), ReadOptions(is_legacy=True)):
        assert len(read_source(tmp_path, options).entries) == 3


@pytest.mark.parametrize("known_classes", [None, {"cat": "cat"}])
def test_unreadable_subdirectory_is_skipped(tmp_path, monkeypatch, known_classes):
    deny_listing(monkeypatch, create_files(tmp_path, ["cat/1.png", "dog/1.png"]) / "lost+found")
    listing = read_source(tmp_path, ReadOptions(known_classes=known_classes))
    assert len(listing.entries) == 2
    assert listing.skipped == [("lost+found", "cannot be listed: Permission denied")]


def test_table_option_with_class_directories_raises(tmp_path):
    with pytest.raises(DataError, match="group_column applies to a table"):
        read_source(create_files(tmp_path, ["cat/1.png"]), ReadOptions(group_column="patient"))
