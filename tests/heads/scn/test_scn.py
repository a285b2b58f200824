import numpy as np
import pytest
import torch
from scipy.special import expit

from heads import SCNClassifier
from heads.numerics.nodes import NodeInputs
from heads.scn.basis import Basis
from heads.scn.candidates import POOLS_PER_PRODUCT, DrawnNodes
from heads.search import uniform
from tests.heads.digits import TARGETS, X, Y, predict_least_squares


@pytest.mark.parametrize("search", [None, "sca"])
def test_scn_matches_full_refit_after_every_node(search):
    head = SCNClassifier(max_nodes=40, search=search, ridge=0, random_state=0).fit(X, Y)
    state = {name: tensor.numpy() for name, tensor in head.module_.state_dict().items()}
    hidden = expit((X - state["mean"]) @ state["hidden_weight"] + state["hidden_bias"])
    errors = [
        np.sqrt(((TARGETS - predict_least_squares(hidden[:, :n])) ** 2).sum() / 600)
        for n in range(41)
    ]
    np.testing.assert_allclose(head.curves_["training_rmse"], errors, rtol=1e-3)
    np.testing.assert_allclose(
        head.module_.scores(torch.tensor(X)), predict_least_squares(hidden), atol=1e-6
    )


def test_output_weights_use_all_rows_with_growth_rows():
    head = SCNClassifier(search=None, growth_rows=60, ridge=0, random_state=0).fit(X, Y)
    hidden = head.module_.expand_features(torch.tensor(X) - head.module_.mean).numpy()
    assert 25 < head.n_nodes_ < 40  # About half of growth_rows.
    np.testing.assert_allclose(
        head.module_.scores(torch.tensor(X)), predict_least_squares(hidden), atol=1e-6
    )


def test_drawn_node_maximizes_xi_among_candidates():
    inputs, r = NodeInputs.from_features(torch.tensor(X)).values, 0.9999
    basis = Basis(torch.tensor(TARGETS).float(), 5, r)
    source = DrawnNodes(inputs, torch.Generator().manual_seed(1), 20)
    pools = uniform((POOLS_PER_PRODUCT, 20, 65), 0.5, torch.Generator().manual_seed(1)).numpy()
    hidden = np.empty((600, 0))
    for node in range(1, 6):
        e, mu = TARGETS - predict_least_squares(hidden), (1 - r) / (node + 1)
        outputs = expit(pools[node - 1] @ inputs.numpy().T)
        xi = [sum((q @ h) ** 2 / (h @ h) - (1 - r - mu) * (q @ q) for q in e.T) for h in outputs]
        selected, output = source.propose_nodes(basis, 0.5, 1)
        assert max(xi) >= 0 and basis.add_nodes(output) == [0]
        np.testing.assert_array_equal(selected[0], pools[node - 1][np.argmax(xi)])
        hidden = np.c_[hidden, outputs[np.argmax(xi)]]


@pytest.mark.parametrize("search", [None, "sca"])
def test_growth_stops_when_no_node_satisfies_inequality(search):
    head = SCNClassifier(search=search, contraction=0.97, random_state=0).fit(X, Y)
    energy, node = np.square(head.curves_["training_rmse"]), np.arange(1, head.n_nodes_ + 1)
    assert 2 < head.n_nodes_ < 300
    assert (energy[1:] <= (0.97 + 0.03 / (node + 1)) * energy[:-1] * 1.0001).all()


@pytest.mark.parametrize("use_paper_settings", [False, True])
def test_searched_nodes_have_lower_residual_than_drawn_nodes(use_paper_settings):
    paper = {"nodes_per_round": 1, "search_rows": None, "components": None, "orthogonal": False}
    options = paper | {"iterations": 100} if use_paper_settings else {"search_rows": 300}
    searched = SCNClassifier(max_nodes=15, random_state=0, **options).fit(X, Y)
    drawn = SCNClassifier(max_nodes=15, search=None, random_state=0).fit(X, Y)
    assert searched.curves_["training_rmse"][-1] < drawn.curves_["training_rmse"][-1]


@pytest.mark.parametrize("block_size", [1, 15])
def test_basis_stays_orthonormal_on_nearly_dependent_nodes(block_size):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2, 600, generator=generator)
    basis = Basis(torch.tensor(TARGETS).float(), 150, 0.999999)
    for nodes in torch.randn(150, 2, generator=generator).split(block_size):
        basis.add_nodes((nodes @ inputs + nodes[:, :1]).sigmoid())
    assert 20 < basis.node_count < 150
    identity = torch.eye(basis.node_count + 1)
    torch.testing.assert_close(basis.vectors @ basis.vectors.T, identity, atol=1e-3, rtol=0)


def test_basis_rejects_duplicate_node():
    output = torch.rand(1, 600, generator=torch.Generator().manual_seed(0))
    assert Basis(torch.tensor(TARGETS).float(), 3, 0.999999).add_nodes(output.repeat(2, 1)) == [0]
