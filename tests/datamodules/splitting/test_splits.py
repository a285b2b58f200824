import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.splitting.splits import split_stratified_groups
from lightning_app.evaluation.data_summary import summarize_data
from tests.datamodules.layouts import create_layout
from tests.helpers import create_photos, get_names_by_split, load_data


@given(
    st.lists(st.integers(5, 60), min_size=2, max_size=6), st.floats(0.05, 0.7), st.integers(0, 99)
)
def test_holdout_is_exact_and_stratified(class_sizes, holdout_fraction, seed):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    indices, holdout_count = np.arange(len(labels)), round(holdout_fraction * len(labels))
    train_indices, holdout_indices = split_stratified_groups(
        indices, labels, indices, holdout_count, np.random.default_rng(seed)
    )
    assert (
        len(holdout_indices) == holdout_count
        and sorted([*train_indices, *holdout_indices]) == indices.tolist()
    )
    expected = np.array(class_sizes) * holdout_count / len(labels)
    assert (
        np.abs(np.bincount(labels[holdout_indices], minlength=len(class_sizes)) - expected) < 1
    ).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2), st.integers(0, 99))
def test_holdout_keeps_groups_whole_and_every_class_in_training(samples, seed):
    labels, groups = np.array(samples).T
    indices = np.arange(len(labels))
    train_indices, holdout_indices = split_stratified_groups(
        indices, labels, groups, len(indices) // 2, np.random.default_rng(seed)
    )
    assert not set(groups[train_indices]) & set(groups[holdout_indices])
    assert set(labels[train_indices]) == set(labels)


def test_tiny_and_imbalanced_classes_stay_in_training(tmp_path):
    for seed, (name, count) in enumerate({"one": 1, "two": 2, "many": 100}.items()):
        create_photos(tmp_path, count, [name], seed)
    data = load_data(tmp_path)
    assert set(data.labels[data.splits["train"]]) == {0, 1, 2}


def test_duplicates_stay_in_one_generated_split(tmp_path):
    for file in list(create_layout(tmp_path, ".").glob("*/*.png")):
        shutil.copy(file, file.with_suffix(".copy.png"))
    for seed in range(4):
        for names in get_names_by_split(load_data(tmp_path, seed=seed)).values():
            assert len(names) == 2 * len({name.split(".")[0] for name in names}) > 0


def test_duplicates_across_given_splits_and_labels_are_reported(tmp_path):
    create_layout(tmp_path, "train", "val", "test")
    shutil.copy(tmp_path / "train/cat/0.png", tmp_path / "test/dog/copy.png")
    [duplicate] = summarize_data(load_data(tmp_path))["duplicates"]
    assert (duplicate["splits"], duplicate["labels"]) == (["test", "train"], ["cat", "dog"])
