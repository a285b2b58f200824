"""A one-versus-one RBF SVM, solved by libsvm on kernel matrices that torch computes."""

from functools import partial
from itertools import combinations
from multiprocessing.pool import ThreadPool

import numpy as np
import torch
from sklearn import config_context
from sklearn.svm import SVC
from torch import Tensor

from heads.shadowed_svm.fitted import compute_rbf_kernel

# Maximum number of rows of a kernel matrix: 1.2 GB in the float64 that libsvm takes.
MAX_KERNEL_ROWS = 12_000


def fit_svms(
    features: Tensor,
    labels: Tensor,
    gamma: float,
    costs: list[float],
    max_rows: int = MAX_KERNEL_ROWS,
) -> list[dict[str, Tensor]]:
    """Fit one SVM for each value of `C`.

    Each pair of classes is an independent problem, so a large set is solved a few classes at a
    time, with the same result.

    Args:
        features: `[row_count, feature_count]`.
        labels: Class indices, `[row_count]`. Every index from 0 to the largest must occur.
        gamma: The RBF kernel's coefficient.
        costs: The values of `C`.
        max_rows: Maximum number of rows of a precomputed kernel matrix.

    Returns:
        For each cost, the tensors that `compute_pairwise_margins` takes as `svm`.
    """
    labels, order = labels.cpu().sort(stable=True)
    features, class_sizes = features[order], labels.bincount()
    duals = torch.zeros(len(costs), len(labels), len(class_sizes))
    intercepts = torch.zeros(len(costs), len(class_sizes), len(class_sizes))
    for classes in _partition_classes(class_sizes.tolist(), max_rows):
        row_indices = torch.isin(labels, torch.tensor(classes)).nonzero()[:, 0]
        if len(row_indices) <= max_rows:
            kernel = "precomputed"
            solver_input = _compute_kernel_matrix(features[row_indices], gamma)
        else:  # Two very large classes: libsvm computes kernel rows on demand, in a bounded cache.
            kernel, solver_input = "rbf", features[row_indices].double().cpu()
        classifiers = [SVC(C=cost, kernel=kernel, gamma=gamma, cache_size=1000) for cost in costs]
        # libsvm uses one core and releases the GIL.
        with ThreadPool(min(len(costs), torch.get_num_threads())) as pool:
            pool.map(partial(_fit_svc, solver_input, labels[row_indices]), classifiers, chunksize=1)
        for svc, dual, intercept in zip(classifiers, duals, intercepts, strict=True):
            _copy_solution(svc, row_indices, dual, intercept)
        del solver_input  # Freed before the next one is allocated.
    return [
        {
            "support": features[is_support := dual.any(dim=1)],
            "support_sizes": labels[is_support]
            .bincount(minlength=len(class_sizes))
            .to(features.device),
            "dual": dual[is_support].to(features),
            "intercept": (intercept - intercept.T).to(features),
            "gamma": features.new_tensor(gamma),
        }
        for dual, intercept in zip(duals, intercepts, strict=True)
    ]


def _fit_svc(solver_input: Tensor, labels: Tensor, svc: SVC) -> None:
    with config_context(assume_finite=True):
        svc.fit(solver_input.numpy(), labels.numpy())


def _compute_kernel_matrix(features: Tensor, gamma: float) -> Tensor:
    matrix = torch.empty(len(features), len(features), dtype=torch.float64)
    for start in range(0, len(features), 512):  # The matrix is symmetric: compute one triangle.
        stop = start + 512
        panel = compute_rbf_kernel(features[start:stop], features[:stop], gamma).cpu()
        matrix[start:stop, :stop], matrix[:stop, start:stop] = panel, panel.T
    return matrix


def _partition_classes(class_sizes: list[int], max_rows: int) -> list[list[int]]:
    """Return class sets that cover every pair, within `max_rows` unless one pair exceeds it."""
    if sum(class_sizes) <= max_rows:
        return [list(range(len(class_sizes)))]
    groups: list[list[int]] = []
    for label, size in enumerate(class_sizes):
        if not groups or sum(class_sizes[member] for member in groups[-1]) + size > max_rows // 2:
            groups.append([])
        groups[-1].append(label)
    return [first + second for first, second in combinations(groups, 2)]


def _copy_solution(svc: SVC, row_indices: Tensor, dual: Tensor, intercept: Tensor) -> None:
    """Copy the solution of `svc` into `dual` and `intercept`.

    `dual[i, c]` is sample `i`'s multiplier against class `c`. libsvm omits a sample's own class.
    """
    classes = torch.from_numpy(svc.classes_)
    own_classes = torch.from_numpy(np.repeat(np.arange(len(classes)), svc.n_support_))
    column_indices = torch.arange(len(classes) - 1)
    opposing_classes = classes[column_indices + (column_indices >= own_classes[:, None])]
    multipliers = torch.from_numpy(np.abs(svc.dual_coef_.T)).float()
    dual[row_indices[:, None], classes] = 0
    dual[row_indices[svc.support_][:, None], opposing_classes] = multipliers
    first, second = classes[torch.triu_indices(len(classes), len(classes), 1)]
    sign = -1 if len(classes) == 2 else 1  # scikit-learn flips it for two classes.
    intercept[first, second] = sign * torch.from_numpy(svc.intercept_).float()
