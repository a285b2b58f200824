import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.splitting.splits import assign_folds
from heads import LinearClassifier
from lightning_app.head_fitting.cross_validation import compute_out_of_fold_scores
from tests.helpers import (
    get_error_line,
)


def test_cross_validation_of_trained_network_is_refused(capsys):
    assert "needs model=none" in get_error_line(capsys, "train", "cross_validation=5")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3)), min_size=1, max_size=40))
def test_folds_keep_groups_and_balance_classes(members):
    kinds, sizes = np.array(members).T
    groups = np.arange(len(sizes)).repeat(sizes)
    folds = assign_folds(kinds[groups], groups, 5, np.random.default_rng(0))
    by_group = folds[np.unique(groups, return_index=True)[1]]
    assert (by_group[groups] == folds).all()
    assert all(np.ptp(np.bincount(by_group[kinds == c], minlength=5)) <= 1 for c in kinds)


def test_class_missing_from_fold_keeps_column_order():
    labels = torch.tensor([0, 1, 1, 1, 2, 2, 2])
    folds = np.array([0, 0, 1, 2, 0, 1, 2])
    scores = compute_out_of_fold_scores(LinearClassifier(C=10), torch.eye(3)[labels], labels, folds)
    assert scores[0].argmax() != 0 and torch.equal(scores.argmax(1)[1:], labels[1:])
