import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from lightning_app.evaluation.metrics import compute_classification_metrics


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stride", [1, 500], ids=["one block", "several blocks"])
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_metrics_match_scikit_learn(stride, pairs):
    labels, answers = stride * np.array(pairs).T
    actual = compute_classification_metrics(answers, labels, 5 * stride + 1)._asdict()
    macro = metrics.precision_recall_fscore_support(labels, answers, average="macro")[:3]
    assert [actual["precision"], actual["recall"], actual["f1"]] == pytest.approx(macro)
    assert actual["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, answers)
    )
    interval = binomtest(int((labels == answers).sum()), len(pairs)).proportion_ci(method="wilson")
    assert actual["interval"] == pytest.approx(tuple(interval))
