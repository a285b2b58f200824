import numpy as np
import torch
from torch.nn.functional import nll_loss

from heads import KernelELMClassifier
from lightning_app.head_fitting.label_model import LabelModel
from tests.heads.test_layered_kernel import generate_layers


def test_probabilities_fit_the_true_labels_better_than_those_of_the_head(device):
    (features, clean_labels), (test_features, test_labels) = (
        generate_layers(300, 0),
        generate_layers(1000, 1),
    )
    labels = torch.cat([(clean_labels[:45] + 1) % 3, clean_labels[45:]])
    head = KernelELMClassifier(C=10, layer_shape=(2, 3, 8), random_state=0, device=device)
    expected = head.fit(features, labels).predict_proba(test_features)
    model = LabelModel(head.module_, 10, features, labels, None, torch.arange(300))
    np.testing.assert_array_equal(head.predict_proba(test_features), expected)
    for actual, baseline, true_labels in (
        (model.held_out_probabilities, head.held_out_scores_.softmax(dim=1).cpu(), clean_labels),
        (model.predict_probabilities(test_features), torch.tensor(expected), test_labels),
    ):
        assert nll_loss(actual.log(), true_labels) < 0.9 * nll_loss(baseline.log(), true_labels)


def test_class_with_one_row_is_kept():
    features, labels = generate_layers(100, 0)
    labels[0] = 3
    head = KernelELMClassifier(C=100, layer_shape=(2, 3, 8)).fit(features, labels)
    model = LabelModel(head.module_, 100, features, labels, None, torch.arange(100))
    assert model.predict_probabilities(features[:1]).argmax() == 3


def test_similar_rows_with_conflicting_labels_do_not_confirm_each_other():
    features, labels = generate_layers(200, 0)
    features[:10], labels[:10] = features[10:20] + 0.01, (labels[10:20] + 1) % 3
    head = KernelELMClassifier(C=100, layer_shape=(2, 3, 8)).fit(features, labels)
    model = LabelModel(head.module_, 100, features, labels, None, torch.arange(200))
    assert (model.held_out_probabilities[:10].argmax(dim=1) == labels[10:20]).sum() >= 9
