"""The kernel ELM that checks labels, refitted with less influence of the suspect ones."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from heads.kernel_elm.fitted import LayeredKernel
from heads.kernel_elm.tuning import find_scorable_rows, fit_stage, get_usable_groups
from heads.numerics.precision import exact_inference
from heads.numerics.ridge import BLOCK_ROWS
from lightning_app.devices import get_solver_device
from lightning_app.evaluation.label_issues import find_label_issues


class LabelModel:
    """Solves the last stage of `module` twice. The second time, suspect rows get neutral targets.

    With suggested labels as targets, two similar rows that contradict each other would swap them.
    The first stage is not used, because it trades the quality of its probabilities for speed.

    Args:
        module: A kernel ELM that was fitted on `features`. It is not modified.
        inverse_penalty: Its selected `C`.
        features: `[N, column_count]`.
        labels: The given class indices, with every class present, `[N]`.
        groups: Rows with the same value are left out together, `[N]`.
        duplicate_groups: An index that the copies of one picture share, `[N]`.
    """

    @exact_inference()
    def __init__(
        self,
        module: LayeredKernel,
        inverse_penalty: float,
        features: Tensor,
        labels: Tensor,
        groups: Tensor | None,
        duplicate_groups: Tensor,
    ) -> None:
        device = get_solver_device(module.mean.device)
        self._module = LayeredKernel(**{k: v.to(device) for k, v in module.state_dict().items()})
        self._stage = len(module.weight) - 1
        usable_groups = get_usable_groups(labels, groups).to(device)
        fit_targets = partial(
            fit_stage, self._module, self._stage, 1 / inverse_penalty, features, labels.to(device)
        )
        self._fit = fit_targets(targets := one_hot(labels).to(self._module.mean), usable_groups)
        scores = torch.zeros(len(labels), 1)
        for issue in find_label_issues(self.held_out_probabilities, labels, duplicate_groups):
            scores[issue.row] = issue.score
        # The only group of a class always looks wrong, and the class would be lost without it.
        scores = scores.to(targets) * find_scorable_rows(labels.to(device), usable_groups)[:, None]
        if scores.any():
            self._fit = fit_targets(targets.lerp(targets.mean(dim=0), scores), usable_groups)

    @property
    def held_out_probabilities(self) -> Tensor:
        """Each training row's probabilities from a fit without its group, `[N, class_count]`."""
        return self._fit.held_out_scores.softmax(dim=1).cpu()

    @exact_inference()
    def predict_probabilities(self, features: Tensor) -> Tensor:
        """Return the probabilities (`[N, class_count]`) of rows that were not fitted on."""
        module, scores = self._module, []
        for block in features.split(BLOCK_ROWS):
            values = module.compute_kernel(module.compute_directions(block), self._stage)
            scores.append(values.to(self._fit.weight) @ self._fit.weight + self._fit.bias)
        return torch.cat(scores).softmax(dim=1).cpu()
