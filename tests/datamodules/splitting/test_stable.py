import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.folder import Folder
from datamodules.samples import Entry, Samples, hash_bytes
from datamodules.settings import DataSettings


def split_contents(contents, seed=0, get_name=str, get_group=lambda _: "", **settings):
    """Split images that `contents` identify as (class, number). Return the contents by split."""
    entries = [Entry(get_name(item), str(item[0]), group=get_group(item)) for item in contents]
    digests = [hash_bytes(repr(item).encode()) for item in contents]
    images, rows = np.zeros((1, 8, 8, 3), np.uint8), np.zeros(len(contents), np.int64)
    data = Folder(DataSettings(kind="folder", **settings), seed)
    data.set_samples(Samples(entries, images, rows, digests, file_digests=digests))
    return {split: {contents[i] for i in indices} for split, indices in data.splits.items()}


def list_contents(class_sizes):
    return [(label, number) for label, size in enumerate(class_sizes) for number in range(size)]


def test_three_percent_more_or_fewer_images_keep_the_splits():
    kept = []
    for seed in range(40):
        old, new = (split_contents(list_contents([size] * 5), seed) for size in (70, 72))
        kept.append([len(old[split] & new[split]) / len(old[split]) for split in old])
    assert np.mean(np.array(kept) >= 0.95) >= 0.95 and np.mean(kept) >= 0.99


@given(st.lists(st.integers(4, 80), min_size=2, max_size=6), st.integers(0, 10**6))
def test_splits_ignore_names_and_order_and_are_stratified(class_sizes, seed):
    contents = list_contents(class_sizes)
    splits = split_contents(contents, seed)
    assert splits == split_contents(contents[::-1], seed, get_name=lambda item: f"new {item[::-1]}")
    assert sorted(item for part in splits.values() for item in part) == contents
    for label, size in enumerate(class_sizes):
        count = sum(item[0] == label for item in splits["test"])
        assert max(1, np.floor(0.08 * size)) <= count <= np.ceil(0.22 * size)


def test_seed_changes_the_splits_and_counts_are_exact():
    contents = list_contents([50, 50])
    first, second = (split_contents(contents, seed, test_size=20, val_size=7) for seed in (0, 1))
    assert [len(part) for part in first.values()] == [73, 7, 20]
    assert len(first["test"] & second["test"]) < 10


def test_group_keeps_its_split_when_it_gains_images():
    def find_test_groups(size):
        splits = split_contents(list_contents([size] * 2), get_group=lambda item: f"{item[1] % 40}")
        return {number % 40 for _, number in splits["test"]}

    assert find_test_groups(80) == find_test_groups(200)


def test_per_class_sample_is_stable():
    old, new = (split_contents(list_contents([size] * 2), per_class=50) for size in (200, 204))
    assert len(set.union(*old.values()) & set.union(*new.values())) >= 96
