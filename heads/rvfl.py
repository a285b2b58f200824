"""The random vector functional-link network."""

from dataclasses import dataclass

from pydantic import PositiveFloat, PositiveInt

from heads.base import Head
from heads.fitted import LinkedSigmoidLayer
from heads.numerics.nodes import NodeInputs, fit_output_layer
from heads.numerics.ridge import Strength
from heads.search import uniform
from heads.task import Task


@dataclass(repr=False, eq=False, kw_only=True)
class RVFLClassifier(Head):
    """Random sigmoid nodes and direct links from the features (Pao, Park and Sobajic, 1994).

    Args:
        nodes: Number of sigmoid nodes.
        scale: Their weights and biases are uniform in `[-scale, scale]`.
        ridge: L2 penalty on the output weights, or "auto" for the lowest leave-one-out error.
        device: Device to fit and predict on. None uses the device of the training features.
        random_state: Seed or `RandomState`, as in scikit-learn.

    Attributes:
        module_: The fitted `LinkedSigmoidLayer`.
        classes_: The sorted labels, `[class_count]`.
        n_features_in_: Number of columns of `X`.
        curves_: Empty.
        details_: `"ridge"`, the penalty that was used.
        val_answers_: None.
    """

    nodes: PositiveInt = 700
    scale: PositiveFloat = 0.5
    ridge: Strength = "auto"

    def _fit(self, task: Task) -> LinkedSigmoidLayer:
        inputs = NodeInputs.from_features(task.features)
        nodes = uniform((self.nodes, inputs.width), self.scale, task.generator)
        # A sigmoid node's standard deviation is about 1/4, so the penalty treats links alike.
        module = LinkedSigmoidLayer(
            **inputs.build_layer_tensors(nodes), link_scale=inputs.scale / 4
        )
        self.details_["ridge"] = fit_output_layer(module, task, self.ridge).ridge
        return module
