import pytest
import torch

from lightning_app.evaluation import label_issues
from lightning_app.evaluation.label_issues import find_label_issues


def generate_probabilities(count):
    """Exact posteriors of four Gaussian classes, and the true classes."""
    labels = torch.arange(count) % 4
    points = torch.randn(count, 4, generator=torch.Generator().manual_seed(0))
    return (4 * (points + 4 * torch.eye(4)[labels])).softmax(dim=1), labels


def test_flipped_labels_are_found_and_their_scores_follow_bayes_rule(monkeypatch):
    probabilities, truth = generate_probabilities(4000)
    labels = torch.cat([(truth[:200] + 1) % 4, truth[200:]])
    issues = find_label_issues(probabilities, labels, torch.arange(4000))
    rows = [issue.row for issue in issues]
    assert sum(row < 200 for row in rows) >= 0.95 * max(200, len(rows))
    assert all(issue.suggested_label == probabilities[issue.row].argmax() for issue in issues)
    assert [issue.score for issue in issues] == sorted((i.score for i in issues), reverse=True)
    monkeypatch.setattr(label_issues, "SHARPENING_FACTORS", [1])
    issues = find_label_issues(probabilities, labels, torch.arange(4000))
    own = torch.stack([probabilities[issue.row, labels[issue.row]] for issue in issues])
    expected = 0.05 / 3 * (1 - own) / (0.05 / 3 * (1 - own) + 0.95 * own)
    assert [issue.score for issue in issues] == pytest.approx(expected.tolist(), abs=1e-4)


def test_clean_labels_are_seldom_flagged():
    assert len(find_label_issues(*generate_probabilities(2000), torch.arange(2000))) <= 2


def test_copies_outvote_a_label_but_agreeing_copies_count_once():
    probabilities, labels = generate_probabilities(400)
    probabilities[:4], labels[:4] = 0.25, torch.tensor([0, 0, 0, 1])
    probabilities[4:8], labels[4:8] = torch.tensor([1, 1e-6, 1e-6, 1e-6]), 2
    groups = torch.cat([torch.arange(8) // 4, torch.arange(8, 400)])
    issues = find_label_issues(probabilities, labels, groups)
    assert sorted(issue[:2] for issue in issues if issue.row < 8) == [(i, 0) for i in range(3, 8)]
