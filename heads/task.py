"""The data that a head is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Progress = Callable[[int, int], None]  # completed steps, total steps


@dataclass(frozen=True)
class Task:
    """Training data and the context of one fit.

    Args:
        features: `[row_count, feature_count]`.
        labels: Class indices from 0 to `classes - 1`, `[row_count]`.
        classes: Number of classes.
        generator: Source of all random numbers, on the device of `features`.
        progress: Called with the completed and the total number of steps.
        validation: Held-out data, if any. Scores on it must stay unbiased, so a head that selects
            hyperparameters on it must cross-fit `val_answers_`.
        groups: Rows with the same index are held out together, `[row_count]`.
    """

    features: Tensor
    labels: Tensor
    classes: int
    generator: torch.Generator
    progress: Progress
    validation: "Task | None" = None
    groups: Tensor | None = None

    @property
    def targets(self) -> Tensor:
        """One-hot labels in float32, `[row_count, classes]`."""
        return (
            self.labels[:, None].eq(torch.arange(self.classes, device=self.labels.device)).float()
        )

    def replace_features(self, features: Tensor) -> "Task":
        """Return a copy of this task with other features for the same rows.

        Args:
            features: `[row_count, column_count]`.
        """
        return replace(self, features=features)

    def split_holdout(self, fraction: float) -> tuple["Task", "Task"]:
        """Split off a stratified random holdout set.

        Args:
            fraction: Fraction of each class to hold out, rounded down. No group is divided.

        Returns:
            The training and the holdout task. If no row is held out, both are this task.
        """
        is_held_out = self._draw_class_quantiles()[self._find_first_rows()] >= 1 - fraction
        is_held_out &= torch.isin(self.labels, self.labels[~is_held_out])
        return (
            (self._select_rows(~is_held_out), self._select_rows(is_held_out))
            if is_held_out.any()
            else (self, self)
        )

    def sample_rows(self, row_count: int | None) -> "Task":
        """Draw a stratified random sample with at least one row of each class.

        Args:
            row_count: Approximate sample size. None selects all rows.

        Returns:
            The sample, or this task if it has at most `row_count` rows.
        """
        if row_count is None or row_count >= len(self.labels):
            return self
        return self._select_rows(self._draw_class_quantiles() < row_count / len(self.labels))

    def draw_rows(self, row_count: int) -> Tensor:
        """Return the indices of a stratified random sample of at most `row_count` rows."""
        # Shuffled first, because classes of equal size have equal quantiles.
        rows = torch.randperm(len(self.labels), generator=self.generator, device=self.labels.device)
        return rows[self._draw_class_quantiles()[rows].argsort(stable=True)[:row_count]]

    def fork_generator(self) -> "Task":
        """Return a copy of this task whose draws leave this task's generator unchanged."""
        generator = torch.Generator(self.generator.device).set_state(self.generator.get_state())
        return replace(self, generator=generator)

    def sample_classes(self, class_count: int) -> "Task":
        """Return the rows of at most `class_count` random classes, which are renumbered."""
        if class_count >= self.classes:
            return self
        ranks = torch.randperm(self.classes, generator=self.generator, device=self.labels.device)
        renumbered = replace(self, labels=ranks[self.labels], classes=class_count)
        return renumbered._select_rows(renumbered.labels < class_count)

    def select_distinct_rows(self) -> "Task":
        """Return a task with the first row of each label in each group. It keeps every class."""
        if self.groups is None:
            return self
        pairs = (self.groups * self.classes + self.labels).unique(return_inverse=True)[1]
        first_rows = replace(self, groups=pairs)._find_first_rows()
        is_first = first_rows == torch.arange(len(first_rows), device=first_rows.device)
        return self if is_first.all() else self._select_rows(is_first)

    def _find_first_rows(self) -> Tensor:
        """Return, for each row, the first row of its group."""
        rows = torch.arange(len(self.labels), device=self.labels.device)
        if self.groups is None:
            return rows
        first_rows = rows.new_zeros(int(self.groups.max()) + 1)
        first_rows.scatter_reduce_(0, self.groups, rows, "amin", include_self=False)
        return first_rows[self.groups]

    def _draw_class_quantiles(self) -> Tensor:
        """Return each row's rank in a random order of its class, scaled to `[0, 1)`."""
        row_count, device = len(self.labels), self.labels.device
        shuffled = torch.randperm(row_count, generator=self.generator, device=device)
        labels, order = self.labels[shuffled].sort(stable=True)
        class_sizes = labels.bincount()
        ranks = (
            torch.arange(row_count, device=device) - (class_sizes.cumsum(0) - class_sizes)[labels]
        )
        return torch.empty(row_count, device=device).scatter_(
            0, shuffled[order], ranks / class_sizes[labels]
        )

    def _select_rows(self, mask: Tensor) -> "Task":
        groups = None if self.groups is None else self.groups[mask]
        return replace(self, features=self.features[mask], labels=self.labels[mask], groups=groups)
