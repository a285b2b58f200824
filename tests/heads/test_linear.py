import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from heads import LinearClassifier
from tests.heads.digits import X, Y


def test_linear_matches_logistic_regression():
    actual = LinearClassifier(tol=1e-6).fit(X, Y).module_.scores(torch.tensor(X)).softmax(1)
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8)).fit(X, Y)
    np.testing.assert_allclose(actual, reference.predict_proba(X), atol=2e-3)
