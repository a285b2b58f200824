"""Loading a backbone's weights, and splitting it into stages."""

import difflib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from timm.models import VGG, EfficientNet, PretrainedCfg, ResNet, load_state_dict
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torchvision.models import GoogLeNet_Weights, googlenet

from models.base import NetworkError
from models.layers import WholeMapConv


class Backbone(NamedTuple):
    """A model without its classifier.

    Attributes:
        model: The module that owns the weights.
        stages: Views of `model`: one per resolution, then one from feature map to embedding.
        embedding_width: The number of features that the last stage returns.
        mean: The input normalization's mean per RGB channel, for values from 0 to 1.
        std: Its standard deviation per RGB channel.
    """

    model: nn.Module
    stages: list[nn.Module]
    embedding_width: int
    mean: Sequence[float]
    std: Sequence[float]


class DenseStage(nn.Sequential):
    """A last stage that applies dense layers to the feature map instead of average pooling."""


def get_published_input_size(name: str) -> int:
    """Return the image side, in pixels, that the weights of `name` were trained at."""
    return _get_pretrained_config(name).input_size[-1]


def get_patch_size(name: str) -> int:
    """Return the patch side of the plain vision transformer `name`, or raise `NetworkError`."""
    _get_pretrained_config(name)
    with torch.device("meta"):
        model: Any = timm.create_model(name) if name != "googlenet" else None
    if not (
        type(model) is VisionTransformer
        and all(type(block) is Block for block in model.blocks)
        and model.cls_token is not None
        and model.pos_embed is not None
    ):
        raise NetworkError(
            f"model=dinov2 requires a vision transformer with a class token; got {name}. "
            "Choose it with model=timm."
        )
    return int(model.patch_embed.patch_size[0])


def create_input_size_error(name: str, input_size: int) -> NetworkError:
    """Return the error for a model `name` that does not support `input_size` pixels."""
    published_size = get_published_input_size(name)
    return NetworkError(
        f"{name} cannot run on images of {input_size} px. Set model.image_size={published_size}, "
        "its published input size, and leave data.image_size unset."
    )


def load_backbone(name: str, input_size: int, pretrained: bool, weights: str | None) -> Backbone:
    """Build a backbone. Weights load completely or raise; there is no random fallback.

    Args:
        name: A timm model name, or "googlenet".
        input_size: The input side in pixels.
        pretrained: Whether to load the published weights.
        weights: The path of a weights file, which takes precedence over `pretrained`.

    Raises:
        NetworkError: If the model cannot be built, or its weights cannot be loaded.
    """
    if weights and not Path(weights).is_file():
        raise NetworkError(f"model.weights must be an existing file; got {weights}.")
    config = _get_pretrained_config(name)
    if pretrained and not weights and not config.has_weights:
        raise NetworkError(
            f"timm has no pretrained weights for {name}. Set model.pretrained=false to start from "
            "random weights, or set model.weights=FILE."
        )
    try:
        if name == "googlenet":
            return _load_googlenet(pretrained, weights)
        return _load_timm_model(name, input_size, pretrained, weights)
    except Exception as error:  # Download, format and layer errors have different types.
        reason = " ".join(str(error).split())[:160]
        is_resized = config.fixed_input_size and input_size != config.input_size[-1]
        may_be_size_error = is_resized and not isinstance(error, OSError)
    if may_be_size_error:
        # If the size is not the cause, this raises the error that is.
        load_backbone(name, config.input_size[-1], pretrained, weights)
        raise create_input_size_error(name, input_size)
    if weights:
        raise NetworkError(f"{weights} does not contain weights of {name}: {reason}")
    if not pretrained:
        raise NetworkError(f"Cannot build {name}: {reason}")
    raise NetworkError(
        f"Cannot load the weights of {name}. Download them from {_get_weights_url(config)} and "
        f"set model.weights=FILE along with model=NAME. Cause: {reason}"
    )


def _get_pretrained_config(name: str) -> PretrainedCfg:
    """Return timm's metadata for `name`. Raise `NetworkError` for an unknown name or tag."""
    if name == "googlenet":
        return PretrainedCfg(url=GoogLeNet_Weights.DEFAULT.url, input_size=(3, 224, 224))
    if not timm.is_model(name):
        closest_name = difflib.get_close_matches(name, timm.list_models(), n=1, cutoff=0)[0]
        raise NetworkError(f"timm has no model {name!r}. Did you mean {closest_name!r}?")
    architecture, _, tag = name.partition(".")
    if architecture.endswith("_enc"):
        raise NetworkError(
            f"{architecture} is an encoder with no pooled output. "
            f"Did you mean {architecture.removesuffix('_enc')!r}?"
        )
    try:
        return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        names = timm.list_models(f"{architecture}.*", include_tags=True)
        tags = [tagged_name.partition(".")[2] for tagged_name in names]
        closest_name = difflib.get_close_matches(name, names or [architecture], n=1, cutoff=0)[0]
        raise NetworkError(
            f"{architecture} has no tag {tag!r}. Did you mean {closest_name!r}? "
            f"Valid tags: {', '.join(tags) or 'none'}."
        ) from None


def _get_weights_url(config: PretrainedCfg) -> str:
    """Return where timm downloads from: it prefers `hf_hub_id` to `url`."""
    if not config.hf_hub_id:
        return str(config.url)
    repository, _, revision = config.hf_hub_id.partition("@")
    file_path = f"/blob/{revision or 'main'}/{config.hf_hub_filename}"
    return f"https://huggingface.co/{repository}{file_path if config.hf_hub_filename else ''}"


def _load_googlenet(pretrained: bool, weights: str | None) -> Backbone:
    # The auxiliary classifiers are left out: their published weights were never trained.
    model = googlenet(aux_logits=False, init_weights=False)
    model.fc = nn.Identity()
    if pretrained or weights:
        url = GoogLeNet_Weights.DEFAULT.url
        download_state_dict = partial(
            torch.hub.load_state_dict_from_url, check_hash=True, weights_only=True
        )
        state = load_state_dict(weights) if weights else download_state_dict(url)
        model.load_state_dict(
            {key: tensor for key, tensor in state.items() if not key.startswith(("aux", "fc."))}
        )
    layers = list(model.children())
    stages = _split_layers(
        layers[: layers.index(model.avgpool)],
        model.maxpool1,
        model.maxpool2,
        model.maxpool3,
        model.maxpool4,
    )
    # These weights expect [-1, 1], which torchvision reaches through `transform_input`.
    mean_and_std = (0.5, 0.5, 0.5)
    return Backbone(
        model,
        [*stages, nn.Sequential(model.avgpool, nn.Flatten())],
        1024,
        mean_and_std,
        mean_and_std,
    )


def _load_timm_model(name: str, input_size: int, pretrained: bool, weights: str | None) -> Backbone:
    options: dict[str, Any] = {"pretrained_cfg_overlay": {"file": weights}} if weights else {}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = input_size
    # Keep the classifier while loading, because timm checks the weights strictly only then.
    model: Any = timm.create_model(name, pretrained=pretrained or bool(weights), **options)
    model.reset_classifier(0)
    stages: list[Any]
    if isinstance(model, ResNet):
        stem = nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)
        stages = [stem, model.layer1, model.layer2, model.layer3, model.layer4, model.global_pool]
    elif isinstance(model, VGG):
        pools = [layer for layer in model.features if isinstance(layer, nn.MaxPool2d)]
        model.pre_logits.fc1.__class__ = model.pre_logits.fc2.__class__ = WholeMapConv
        stages = [
            *_split_layers(list(model.features), *pools[:-1]),
            DenseStage(model.pre_logits, model.head),
        ]
    elif isinstance(model, EfficientNet):
        blocks = list(model.blocks)
        layers = [model.conv_stem, model.bn1, *blocks, model.conv_head, model.bn2]
        stages = [*_split_layers(layers, *blocks[:3], *blocks[4:5]), model.global_pool]
    else:
        stages = [_MethodStage(model, "forward_features"), _MethodStage(model, "forward_head")]
    pretrained_config = model.pretrained_cfg
    return Backbone(
        model, stages, model.head_hidden_size, pretrained_config["mean"], pretrained_config["std"]
    )


def _split_layers(layers: list[nn.Module], *last_layers: nn.Module) -> list[nn.Module]:
    stops = [layers.index(end) + 1 for end in last_layers]
    bounds = zip([0, *stops], [*stops, len(layers)], strict=True)
    return [nn.Sequential(*layers[start:stop]) for start, stop in bounds]


class _MethodStage(nn.Module):
    """A stage that calls one method of an opaque model. Freezing it freezes the whole model."""

    def __init__(self, model: nn.Module, method_name: str) -> None:
        super().__init__()
        self.model, self.method_name = model, method_name

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = getattr(self.model, self.method_name)(values)
        return result
