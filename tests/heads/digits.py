"""A small labeled data set and a reference solver that several test modules share."""

import numpy as np
from sklearn.datasets import load_digits

X, Y = (array[:600] for array in load_digits(return_X_y=True))
TARGETS = np.eye(10)[Y]


def predict_least_squares(hidden):
    design = np.c_[np.ones(len(hidden)), hidden]
    return design @ np.linalg.pinv(design) @ TARGETS
