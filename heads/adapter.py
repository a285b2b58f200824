"""An adapter that makes any scikit-learn classifier usable as a head."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor

from heads.base import Head
from heads.fitted import FittedHead
from heads.task import Task

# Keeps log probabilities finite, which temperature scaling requires.
MIN_PROBABILITY = 1e-12


class ScikitLearnModule(FittedHead, kind="scikit_learn"):
    """A fitted scikit-learn classifier. Tensors do not define it, so it cannot be saved.

    Args:
        estimator: The fitted classifier or `Pipeline`.
        classes: The sorted labels that it was fitted on, `[class_count]`.
    """

    is_serializable: ClassVar[bool] = False

    def __init__(self, estimator: Any, classes: NDArray[Any]) -> None:
        super().__init__()
        self.estimator, self.classes = estimator, classes

    def scores(self, features: Tensor) -> Tensor:
        """Compute log `predict_proba`, else `decision_function`, else one-hot `predict`.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            `[row_count, class_count]` on the device of `features`, in float64 if they are float64
            and otherwise in float32.
        """
        dtype = torch.promote_types(features.dtype, torch.float32)
        if not len(features):  # scikit-learn rejects an empty array.
            return features.new_empty(0, len(self.classes), dtype=dtype)
        scores = self._compute_array_scores(_copy_to_array(features.to(dtype)))
        return torch.tensor(np.ascontiguousarray(scores), dtype=dtype, device=features.device)

    def _compute_array_scores(self, features: NDArray[Any]) -> NDArray[Any]:
        if hasattr(self.estimator, "predict_proba"):
            probabilities = self.estimator.predict_proba(features)
            return np.asarray(np.log(np.maximum(probabilities, MIN_PROBABILITY)))
        if hasattr(self.estimator, "decision_function"):
            margins = np.asarray(self.estimator.decision_function(features))
            margins = margins.reshape(len(features), -1)
            # A binary classifier returns one margin. The softmax of this pair is its sigmoid.
            return np.hstack([-margins, margins]) / 2 if margins.shape[1] == 1 else margins
        return np.asarray(np.reshape(self.estimator.predict(features), (-1, 1)) == self.classes)


@dataclass(repr=False, eq=False, kw_only=True)
class ScikitLearnHead(Head):
    """Fits a clone of a scikit-learn classifier and calibrates its scores like any other head.

    Args:
        estimator: A classifier or a `Pipeline` that ends in one. It is not modified.
        device: Device of the fitted module's tensors. The estimator always receives NumPy arrays.
        random_state: Seeds every `random_state` of `estimator` that is None, including nested ones.

    Attributes:
        module_: The fitted `ScikitLearnModule`. `module_.estimator` is the fitted clone.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: Empty.
        details_: Empty.
        val_answers_: None.
    """

    is_serializable: ClassVar[bool] = False

    estimator: Any = field(kw_only=False)

    def _fit(self, task: Task) -> ScikitLearnModule:
        estimator = clone(self.estimator)
        seed_generator = np.random.default_rng(task.generator.initial_seed())
        for name, value in sorted(estimator.get_params().items()):
            parameter_name = name.rpartition("__")[2]
            if parameter_name == "random_state" and value is None:
                estimator.set_params(**{name: int(seed_generator.integers(2**31))})
            elif parameter_name == "decision_function_shape":
                estimator.set_params(**{name: "ovr"})  # "ovo" gives a column per pair of classes.
        # The original labels, because parameters such as `class_weight` refer to them.
        labels = self.classes_[task.labels.cpu().numpy()]
        with torch.enable_grad():  # `Head.fit` disables gradients, which the estimator may need.
            estimator.fit(_copy_to_array(task.features), labels)
        return ScikitLearnModule(estimator, self.classes_)


def _copy_to_array(features: Tensor) -> NDArray[Any]:
    """Copy `features`, because a transformer with `copy=False` overwrites its input."""
    return features.detach().to("cpu", copy=True).numpy()
