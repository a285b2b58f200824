"""Fitted heads: small modules that map `[row_count, feature_count]` to class scores."""

from typing import ClassVar

import torch
from torch import Tensor, nn


def split_into_blocks(values: Tensor, max_rows: int) -> tuple[Tensor, ...]:
    """Split `values` by rows to bound memory. An exported graph cannot loop, so it gets one block.

    Args:
        values: `[row_count, ...]`.
        max_rows: Maximum number of rows per block. Values below 1 count as 1.

    Returns:
        Views of `values`, in order.
    """
    return (values,) if torch.compiler.is_exporting() else values.split(max(1, max_rows))


class FittedHead(nn.Module):
    """A module that its tensors define, so that `cls(**module.state_dict())` rebuilds it.

    Args:
        **tensors: Registered as buffers under their names. `temperature`, a scalar that divides the
            scores, defaults to 1.

    Attributes:
        kind: The name by which saved models refer to the subclass, given as a class keyword.
        is_serializable: False if the tensors do not define the module, so it cannot be saved.
    """

    kind: ClassVar[str]
    is_serializable: ClassVar[bool] = True
    temperature: Tensor

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in {"temperature": torch.ones(()), **tensors}.items():
            self.register_buffer(name, tensor.contiguous())

    def scores(self, features: Tensor) -> Tensor:
        """Compute class scores. The largest score of a row is its prediction.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        raise NotImplementedError

    def select_descriptor_rows(self, leading_features: Tensor) -> Tensor | None:
        """Select the rows whose descriptors `scores` reads, so that the others can be skipped.

        Args:
            leading_features: The columns of the first input, `[row_count, column_count]`.

        Returns:
            A boolean mask, `[row_count]`, or None for all rows.
        """
        return None

    def predict_first_stage(self, features: Tensor) -> tuple[Tensor, Tensor] | None:
        """Predict with the first stage of a two-stage head.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            The first stage's class indices and the boolean mask of uncertain rows, both
            `[row_count]`, or None if the head has one stage.
        """
        return None

    def get_branch_overrides(self) -> list[dict[str, Tensor]]:
        """Return the buffer replacements that force each data-dependent branch of `scores`.

        Returns:
            One mapping per branch, from a buffer's name to a tensor of that buffer's shape.
        """
        return []

    def forward(self, features: Tensor) -> Tensor:
        """Compute calibrated probabilities.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            `[row_count, class_count]`.
        """
        return (self.scores(features) / self.temperature).softmax(dim=1)


class Softmax(FittedHead, kind="softmax"):
    """A network's own classifier: the features are its logits.

    Args:
        temperature: Scalar that divides the logits. Defaults to 1.
    """

    def scores(self, features: Tensor) -> Tensor:
        """Return the logits unchanged.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        return features


class Linear(FittedHead, kind="linear"):
    """An affine map of `expand_features(features - mean)`.

    Args:
        mean: `[feature_count]`.
        weight: Output weights, `[expanded_width, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    mean: Tensor
    weight: Tensor
    bias: Tensor

    def set_output(self, weight: Tensor, bias: Tensor) -> None:
        """Register the output layer, in the dtype and on the device of `mean`.

        Args:
            weight: `[expanded_width, class_count]`.
            bias: `[class_count]`.
        """
        self.register_buffer("weight", weight.to(self.mean).contiguous())
        self.register_buffer("bias", bias.to(self.mean))

    def expand_features(self, centered: Tensor) -> Tensor:
        """Compute the inputs of the output layer. The base class applies the identity.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            `[row_count, expanded_width]`.
        """
        return centered

    def scores(self, features: Tensor) -> Tensor:
        """Center and expand `features`, then apply the output layer.

        Args:
            features: `[row_count, feature_count]`.

        Returns:
            Scores before temperature scaling, `[row_count, class_count]`.
        """
        return torch.addmm(
            self.bias, self.expand_features(features.to(self.mean) - self.mean), self.weight
        )


def fold_mean_into_bias(linear: FittedHead) -> tuple[Tensor, Tensor]:
    """Return the parameters of the equivalent affine map on uncentered features.

    Args:
        linear: A `Linear` module whose `expand_features` is the identity.

    Returns:
        The weight, `[feature_count, class_count]`, and the bias, `[class_count]`.
    """
    tensors = linear.state_dict()
    return tensors["weight"], tensors["bias"] - tensors["mean"] @ tensors["weight"]


class SigmoidLayer(Linear, kind="sigmoid_layer"):
    """One hidden layer of sigmoid nodes and a linear output layer.

    Args:
        mean: `[feature_count]`.
        hidden_weight: `[feature_count, node_count]`.
        hidden_bias: `[node_count]`.
        weight: Output weights, `[expanded_width, class_count]`.
        bias: Output bias, `[class_count]`.
        temperature: Scalar that divides the scores. Defaults to 1.
    """

    hidden_weight: Tensor
    hidden_bias: Tensor

    def expand_features(self, centered: Tensor) -> Tensor:
        """Compute the hidden activations.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            `[row_count, node_count]`.
        """
        return torch.addmm(self.hidden_bias, centered, self.hidden_weight).sigmoid()


class LinkedSigmoidLayer(SigmoidLayer, kind="linked_sigmoid_layer"):
    """A `SigmoidLayer` with direct links from the features to the output, as in an RVFL network.

    Args:
        link_scale: Factor of each direct link, `[feature_count]`.
        **tensors: The tensors of `SigmoidLayer`.
    """

    link_scale: Tensor

    def expand_features(self, centered: Tensor) -> Tensor:
        """Concatenate the hidden activations and the scaled features.

        Args:
            centered: Features minus `mean`, `[row_count, feature_count]`.

        Returns:
            `[row_count, node_count + feature_count]`.
        """
        return torch.cat([super().expand_features(centered), centered * self.link_scale], dim=1)
