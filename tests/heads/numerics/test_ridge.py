import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, RidgeCV

from heads.numerics.penalty_selection import STRENGTH_GRID
from heads.numerics.ridge import solve_batched_ridge, solve_ridge
from tests.heads.digits import TARGETS, X


@given(st.sampled_from([(5, 30), (40, 7), (300, 280), (270, 600), (4200, 3)]), st.floats(0.01, 100))
def test_ridge_matches_scikit_learn_in_primal_and_dual(shape, strength):
    rng = np.random.default_rng(0)
    design, targets = rng.normal(1000, 1, shape), rng.normal(size=(shape[0], 2))
    actual = solve_ridge(lambda rows: rows, torch.tensor(design), torch.tensor(targets), strength)
    reference = Ridge(strength).fit(design, targets)
    np.testing.assert_allclose(actual.weight.T, reference.coef_, atol=1e-7)
    np.testing.assert_allclose(actual.bias, reference.intercept_, atol=1e-4)


@pytest.mark.parametrize("shape", [(90, 30), (30, 90)])
def test_auto_ridge_matches_ridge_cv(shape):
    rng = np.random.default_rng(0)
    design = rng.normal(size=shape) * np.geomspace(3, 0.1, shape[1])
    targets = design[:, :2] + rng.normal(size=(shape[0], 2))
    unit = design.var(axis=0).sum() * shape[0] / min(shape[0] - 1, shape[1])
    reference = RidgeCV(unit * np.array(STRENGTH_GRID)).fit(design, targets)
    actual = solve_ridge(lambda rows: rows, torch.tensor(design), torch.tensor(targets), "auto")
    assert actual.strength == pytest.approx(reference.alpha_)


@pytest.mark.parametrize("row_count", [40, 90], ids=["dual", "primal"])
def test_held_out_outputs_and_scatter_match_refits(row_count):
    design, targets, rows = X[:row_count], TARGETS[:row_count], torch.tensor([7, 0, 31, 12])
    actual = solve_ridge(
        lambda block: block, torch.tensor(design), torch.tensor(targets), "auto", held_out_rows=rows
    )
    reference = Ridge(actual.strength)
    for row, outputs in zip(rows.tolist(), actual.held_out_outputs, strict=True):
        reference.fit(np.delete(design, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(outputs, reference.predict(design[[row]])[0], atol=1e-6)
    scatter = (targets - targets.mean(0)).T @ reference.fit(design, targets).predict(design)
    np.testing.assert_allclose(actual.explained_scatter, scatter, atol=1e-6)


@pytest.mark.parametrize("smallest", [0.1, 1e-4])
def test_auto_ridge_falls_back_to_float64_when_ill_conditioned(smallest):
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(400, 20, generator=generator)
    rotation = torch.linalg.qr(torch.randn(20, 20, generator=generator)).Q
    design = hidden * torch.tensor(np.geomspace(1, smallest, 20)).float() @ rotation
    float32_solution, float64_solution = (
        solve_ridge(lambda rows: rows, design, hidden, "auto", dtype)
        for dtype in (torch.float32, torch.float64)
    )
    assert (
        float32_solution.weight - float64_solution.weight
    ).norm() < 1e-3 * float64_solution.weight.norm()


@pytest.mark.parametrize(("count", "width"), [(600, 9), (20, 40)], ids=["primal", "dual"])
def test_batched_ridge_matches_generalized_cross_validation(count, width):
    designs = np.random.default_rng(0).normal(size=(2, count, width)) + X[:count, 20 : 20 + width]
    targets = TARGETS[:count]
    fit = solve_batched_ridge(torch.tensor(designs).float(), torch.tensor(targets).float(), 0.5)
    for design, weight, error in zip(designs, fit.weight, fit.cross_validation_error, strict=True):
        centered = design - design.mean(0)
        gram = centered.T @ centered
        solver = np.linalg.solve(gram + 0.5 * gram.trace() / width * np.eye(width), centered.T)
        hat = centered @ solver + 1 / count
        expected = ((targets - hat @ targets) ** 2).sum() / count / (1 - hat.trace() / count) ** 2
        assert error.item() == pytest.approx(expected, rel=1e-4)
        np.testing.assert_allclose(weight, solver @ targets, atol=1e-5)
