import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heads.search import BBO, OPTIMIZERS, PSO, SCA, RandomSearch, uniform
from heads.search.base import Swarm


# Shifted, because SCA drifts to the origin whatever the function.
def compute_sphere(x):
    return (x - 1).square().sum(-1)


def compute_rastrigin(x):
    return ((x - 1).square() + 10 - 10 * torch.cos(2 * math.pi * (x - 1))).sum(-1)


def compute_rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1].square()).square() + (1 - x[..., :-1]).square()).sum(-1)


def run_search(optimizer, cost, shape=(8, 40, 6), device="cpu", seed=0):
    generator = torch.Generator(device).manual_seed(seed)
    return optimizer.minimise(cost, uniform(shape, 5, generator), 5, generator)


@pytest.mark.parametrize("cost", [compute_sphere, compute_rastrigin, compute_rosenbrock])
@pytest.mark.parametrize("optimizer_class", [SCA, PSO, BBO])
def test_optimizer_converges_and_outperforms_random_search(optimizer_class, cost, device):
    result = run_search(optimizer_class(iterations=300), cost, device=device)
    baseline = run_search(RandomSearch(iterations=300), cost, device=device)
    assert result.cost.mean() < 0.8 * baseline.cost.mean()
    assert result.cost.mean() < 0.35 * result.curve[0].mean()


@given(st.sampled_from(list(OPTIMIZERS)), st.integers(2, 9), st.integers(1, 7), st.integers(0, 99))
def test_optimizer_is_bounded_monotonic_and_deterministic(name, population, dimension, seed):
    evaluated = []

    def record_cost(x):
        evaluated.append(x.clone())
        return compute_sphere(x)

    optimizer = OPTIMIZERS[name](iterations=6)
    result = run_search(optimizer, record_cost, (population, dimension), seed=seed)
    visited = torch.stack(evaluated)
    assert visited.shape == (7, population, dimension)
    assert visited.abs().max() <= 5
    assert result.cost == compute_sphere(visited).min() == compute_sphere(result.best)
    assert (result.curve.diff() <= 0).all()
    assert torch.equal(
        run_search(optimizer, compute_sphere, (population, dimension), seed=seed).best, result.best
    )


def test_search_stops_on_patience_or_max_seconds():
    assert len(run_search(PSO(patience=4), lambda x: x[..., 0] * 0).curve) == 5
    assert len(run_search(PSO(max_seconds=1e-9), compute_sphere).curve) == 2


def test_nan_cost_is_never_selected():
    assert (run_search(SCA(iterations=5), lambda x: x[..., 0].sqrt()).best[:, 0] >= 0).all()


def test_sca_step_distribution_matches_paper():
    generator = torch.Generator().manual_seed(0)
    x = torch.full((2, 100_000), 0.5)
    x[0] = 2
    step = next(SCA().moves(Swarm.from_positions(x, torch.tensor([0.0, 1])), 9, generator))[1] - 0.5
    r2, r3, r4 = torch.rand(3, 100_000, generator=generator)
    wave = torch.where(r4 < 0.5, (2 * math.pi * r2).sin(), (2 * math.pi * r2).cos())
    levels = torch.linspace(0.05, 0.95, 10)
    expected = (2 * wave * (2 * r3 * 2 - 0.5).abs()).quantile(levels)
    torch.testing.assert_close(step.quantile(levels), expected, atol=0.08, rtol=0)


def test_bbo_migration_and_mutation_match_documented_rates():
    habitats = torch.arange(5.0)[:, None].repeat(1, 50_000)
    swarm, generator = (
        Swarm.from_positions(habitats, torch.arange(5.0)),
        torch.Generator().manual_seed(0),
    )
    migrated = next(BBO(mutation=0, elites=1).moves(swarm, 9, generator))
    immigration = torch.tensor([0, 0.4, 0.6, 0.8, 1])[:, None]
    expected = immigration * torch.tensor([0.4, 0.3, 0.2, 0.1, 0]) + (1 - immigration) * torch.eye(
        5
    )
    fractions = (migrated[:, :, None] == torch.arange(5)).float().mean(1)
    torch.testing.assert_close(fractions, expected, atol=0.01, rtol=0)

    mutated = next(BBO(mutation=0.05, elites=0).moves(swarm, 9, generator))
    odds = torch.tensor([math.comb(5, species) for species in (4, 3, 2, 1, 0)])
    rates = (mutated % 1 != 0).float().mean(1)
    torch.testing.assert_close(rates, 0.05 * (1 - odds / odds.max()), atol=0.003, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_cuda_graph_search_matches_eager_search(name):
    eager, replayed = (
        run_search(OPTIMIZERS[name](iterations=30, replay=replay), compute_rastrigin, device="cuda")
        for replay in (False, True)
    )
    torch.testing.assert_close(replayed.curve, eager.curve)
    torch.testing.assert_close(replayed.best, eager.best)
