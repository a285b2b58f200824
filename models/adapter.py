"""Giving any image classifier that is an `nn.Module` the interface of a `Network`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from models.base import Network, NetworkError, Outputs

EMPTY = inspect.Parameter.empty
# The names under which a user's constructor may ask for the class count, channels and image size.
ARGUMENT_NAMES = (
    ("classes", "class_count", "num_classes", "n_classes"),
    ("channels", "in_channels", "in_chans"),
    ("image_size", "img_size"),
)


class ModuleAdapter(Network):
    """Wraps `module`, which maps float images `[N, C, H, W]` from 0 to 1 to logits.

    The embedding is the input of its last linear layer or, without one, the logits. The feature map
    is the last spatial tensor that derives from its last convolution or, without one, the image.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def preprocess(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2) / 255).contiguous()

    def forward(self, images: Tensor) -> Tensor:
        return _get_logits(self.module(self.preprocess(images)))

    def outputs(self, images: Tensor) -> Outputs:
        inputs = self.preprocess(images)
        with _FeatureRecorder(inputs) as recorder:
            logits = _get_logits(self.module(inputs))
        embedding = logits if recorder.embedding is None else recorder.embedding
        return Outputs(recorder.feature_map, embedding, logits)


def _get_logits(output: Any) -> Tensor:
    """GoogLeNet and Hugging Face's models return an object that holds the logits."""
    logits: Tensor = getattr(output, "logits", output)
    return logits


class _FeatureRecorder(TorchFunctionMode):
    """Unlike forward hooks, a function mode affects one thread and leaves the module unchanged."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.feature_map = inputs
        self.embedding: Tensor | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is nn.functional.linear and args and args[0].ndim == 2:
            self.embedding = args[0]
        elif isinstance(result, Tensor) and result.ndim == 4 and result.shape[2:] != (1, 1):
            is_derived = any(argument is self.feature_map for argument in args)
            if func is torch.conv2d or (
                is_derived and result.shape[1] == self.feature_map.shape[1]
            ):
                self.feature_map = result
        return result


def build_user_network(
    code: Any, class_count: int, channels: int, image_size: int, arguments: Mapping[str, Any]
) -> Network:
    """Return the user's network as a `Network`.

    Args:
        code: An `nn.Module`, or a class or function that builds one.
        class_count: Passed to `code` if it has a parameter in `ARGUMENT_NAMES` for it.
        channels: Likewise.
        image_size: Likewise.
        arguments: Further keyword arguments for `code`.
    """
    if isinstance(code, nn.Module) and arguments:
        raise NetworkError(f"model.{min(arguments)} cannot be passed to an nn.Module instance.")
    module = code
    if callable(code) and not isinstance(code, nn.Module):
        parameters = inspect.signature(code).parameters
        requested = {
            name: value
            for names, value in zip(
                ARGUMENT_NAMES, (class_count, channels, image_size), strict=True
            )
            for name in names
            if name in parameters
        }
        if "channels" in requested and parameters["channels"].default not in (EMPTY, 1, 3):
            del requested["channels"]  # With such a default, it is the width of a layer.
        try:
            module = code(**requested | dict(arguments))
        except (TypeError, ValueError) as error:
            raise NetworkError(f"Cannot build the network: {error}") from error
    if not isinstance(module, nn.Module):
        raise NetworkError(f"The network must be an nn.Module; got {type(module).__name__}.")
    return module if isinstance(module, Network) else ModuleAdapter(module)


def check_outputs(network: Network, class_count: int, channels: int, image_size: int) -> None:
    """Raise `NetworkError` unless `network` maps two blank images to `[2, class_count]` logits."""
    network.cpu().eval()
    try:
        with torch.no_grad():
            logits = network(torch.zeros(2, image_size, image_size, channels, dtype=torch.uint8))
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise NetworkError(
            f"The network fails with data.channels={channels} and data.image_size={image_size}: "
            f"{reason}"
        ) from error
    actual = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if actual != [2, class_count]:
        raise NetworkError(
            f"The network must return logits of shape [2, {class_count}] for 2 images of "
            f"{class_count} classes; got {actual}."
        )
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise NetworkError("The network needs a parameter with requires_grad=True.")
