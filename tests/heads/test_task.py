import torch
from hypothesis import given
from hypothesis import strategies as st

from heads.task import Task


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(1, 40))
def test_task_splits_are_disjoint_and_keep_every_class(sizes, rows):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    task = Task(torch.arange(len(labels)), labels, len(sizes), torch.Generator(), print)
    train, holdout = task.split_holdout(0.25)
    assert len(train.labels.unique()) == len(task.sample_rows(rows).labels.unique()) == len(sizes)
    if max(sizes) >= 4:
        assert sorted([*train.features, *holdout.features]) == list(range(len(labels)))
