import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from heads import KernelELMClassifier
from heads.numerics.leave_one_out import list_group_blocks, solve_exact, solve_nystrom


def predict_with_ridge(kernel, center_count, targets, train, penalty):
    """The same model as scikit-learn's ridge regression on the Nystrom feature map."""
    values, vectors = np.linalg.eigh(kernel[:center_count, :center_count])
    features = kernel[:, :center_count] @ vectors / np.sqrt(values)
    return Ridge(penalty).fit(features[train], targets[train]).predict(features)


@given(st.integers(0, 10**6), st.sampled_from([12, 30]), st.sampled_from([0.03, 1.0]))
def test_held_out_scores_match_refitting_without_each_group(seed, center_count, penalty):
    rng = np.random.default_rng(seed)
    kernel, targets = rbf_kernel(rng.normal(size=(30, 8))), np.eye(3)[rng.integers(3, size=30)]
    groups = rng.integers(14, size=30)
    arguments = (torch.tensor(targets), penalty, list_group_blocks(torch.tensor(groups)))
    values = torch.tensor(kernel[:, :center_count])
    if center_count == 30:
        fit = solve_exact(values.clone(), *arguments)
    else:
        fit = solve_nystrom(values.clone(), values[:center_count], *arguments)
    expected = predict_with_ridge(kernel, center_count, targets, slice(None), penalty)
    np.testing.assert_allclose(values @ fit.weight + fit.bias, expected, atol=2e-3)
    for group in set(groups):
        expected = predict_with_ridge(kernel, center_count, targets, groups != group, penalty)
        rows = groups == group
        np.testing.assert_allclose(fit.held_out_scores[rows], expected[rows], atol=2e-3)


def generate_layers(count, seed, class_weights=(1, 1, 1)):
    """Two passes of three groups. Only the middle group has a signal, stronger in pass two."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.tensor(class_weights).float().multinomial(count, True, generator=generator)
    layers = torch.randn(count, 2, 3, 8, generator=generator)
    layers[:, :, 1] += torch.eye(8)[labels][:, None] * torch.tensor([2.0, 3.5])[:, None]
    return layers.flatten(1), labels


@pytest.mark.parametrize("max_centres", [3000, 100])
def test_stages_select_the_informative_group_and_predict_their_accuracy(max_centres, device):
    features, labels = generate_layers(300, 0)
    head = KernelELMClassifier(C="auto", layer_shape=(2, 3, 8), max_centres=max_centres)
    head.set_params(random_state=0).fit(features.to(device), labels)
    module, (fresh, fresh_labels) = head.module_.cpu(), generate_layers(2000, 1)
    assert module.group_weights[0, 0, 1] > module.group_weights[0, 0, 0]  # It starts at a third.
    accuracy = head.score(fresh, fresh_labels)
    held_out = (head.held_out_scores_.argmax(dim=1).cpu() == labels).float().mean()
    assert accuracy > 0.95 and held_out == pytest.approx(accuracy, abs=0.025)
    first_labels, is_uncertain = module.predict_first_stage(fresh)
    assert (first_labels == fresh_labels).float().mean() < 0.9
    assert 0.2 < is_uncertain.float().mean() < 0.8
    skipped = fresh.clone()
    skipped[~module.select_descriptor_rows(fresh[:, :24]), 24:] = 0
    assert torch.equal(module(skipped), module(fresh))


def test_copies_do_not_raise_the_held_out_accuracy():
    generator = torch.Generator().manual_seed(0)
    features, labels = torch.randn(100, 20, generator=generator), torch.arange(100) % 2
    arguments = (features.repeat(3, 1), labels.repeat(3))
    for groups, low, high in ((torch.arange(100).repeat(3), 0.3, 0.65), (None, 0.95, 1)):
        scores = KernelELMClassifier(C="auto").fit(*arguments, groups=groups).held_out_scores_
        assert low <= (scores.argmax(dim=1) == arguments[1]).float().mean() <= high


def test_rare_class_is_still_predicted():
    features, labels = generate_layers(600, 0, (50, 49, 1))
    head = KernelELMClassifier(C="auto", layer_shape=(2, 3, 8), random_state=0).fit(
        features, labels
    )
    fresh, fresh_labels = generate_layers(900, 1)
    assert (head.predict(fresh)[fresh_labels == 2] == 2).mean() > 0.5


def test_one_row_per_class_keeps_usable_probabilities():
    features = torch.eye(4)
    head = KernelELMClassifier(C="auto").fit(features, torch.arange(4))
    assert head.held_out_scores_ is None and head.predict_proba(features).diagonal().min() > 0.6


def test_search_with_many_classes_uses_whole_classes():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(1200) % 400
    layers = torch.randn(1200, 2, 16, generator=generator)
    layers[:, 1] += 2 * torch.randn(400, 16, generator=generator)[labels]
    head = KernelELMClassifier(C="auto", layer_shape=(1, 2, 16), random_state=0)
    weights = head.fit(layers.flatten(1), labels).module_.group_weights.flatten()
    assert weights[1] > 3 * weights[0]
