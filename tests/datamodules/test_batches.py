import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batches import Batches, ImageStore

CPU = torch.device("cpu")


def create_store(sample_count, device=CPU):
    indices = np.arange(sample_count)
    return ImageStore(
        indices[::-1].astype(np.uint8).reshape(-1, 1, 1, 1), indices[::-1], indices, device
    )


@given(st.integers(1, 60), st.integers(2, 9), st.integers(1, 4), st.booleans())
def test_ranks_have_equal_batch_counts_and_disjoint_samples(
    sample_count, batch_size, world_size, shuffle
):
    get_seed = (lambda: [0, 1]) if shuffle else None
    loaders = [
        Batches(
            create_store(sample_count),
            np.arange(sample_count),
            batch_size,
            get_seed,
            rank,
            world_size,
        )
        for rank in range(world_size)
    ]
    shards = [list(loader) for loader in loaders]
    assert (
        {len(shard) for shard in shards} == {len(loader) for loader in loaders} == {len(shards[0])}
    )
    batches = [batch for shard in shards for batch in shard]
    yielded_labels = [label for _, labels in batches for label in labels.tolist()]
    assert all(images.flatten().tolist() == labels.tolist() for images, labels in batches)
    if shuffle:
        assert len(set(yielded_labels)) == len(yielded_labels) > sample_count - 2 * world_size
        assert all(len(labels) > 1 for _, labels in batches)
    else:
        assert yielded_labels == list(range(sample_count))


@pytest.mark.gpu
@pytest.mark.parametrize("memory_fraction", [0, 0.3])
def test_gpu_resident_and_streamed_images_match_labels(memory_fraction, monkeypatch):
    monkeypatch.setattr("datamodules.batches.MAX_GPU_MEMORY_FRACTION", memory_fraction)
    store = create_store(50, torch.device("cuda"))
    assert (store.device_images is not None) == bool(memory_fraction)
    for images, labels in Batches(store, np.arange(50), 8, lambda: [0]):
        assert images.is_cuda and images.flatten().tolist() == labels.tolist()
