"""Network and heads as one module, from stored pixels to class probabilities."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, cast

import torch
from torch import Tensor, nn

from heads.descriptors import DESCRIPTORS, compute_descriptor
from heads.fitted import FittedHead
from lightning_app.devices import is_finite
from lightning_app.errors import ModelError
from lightning_app.inference.appearance import compute_appearance
from lightning_app.inference.novelty import NoveltyDetector
from models import Network

InputName = Literal[
    "embedding",
    "feature_map",
    "layers",
    "probabilities",
    "logits",
    "pixels",
    "colour_histogram",
    "colour_moments",
    "drhog",
    "hog",
    "lbp",
    "mirrored_drhog",
]
NETWORK_INPUTS = ("embedding", "feature_map", "layers", "probabilities", "logits")
# What the novelty detector reads. No head can.
APPEARANCE = "appearance"
SOFTMAX = "softmax"
BLOCK_ROWS = 1024  # how many rows of stored features a head classifies at once

Features = dict[str, Tensor]  # by input name, `[N, ...]`; spatial inputs are `[N, H, W, C]`


class Pipeline(nn.Module):
    """The one module behind scoring, prediction and export.

    Args:
        network: The network, or None if the heads read only pixels and descriptors.
        mirror_average: Average the embedding and the logits of each image and its mirror.
    """

    def __init__(self, network: Network | None, mirror_average: bool = False) -> None:
        super().__init__()
        self.network, self.mirror_average = network, mirror_average
        self.heads = nn.ModuleDict()
        self.novelty_detector: NoveltyDetector | None = None
        self.input_names: dict[str, list[str]] = {}
        self.eval()

    def add_head(self, name: str, head: FittedHead, input_names: Sequence[str]) -> None:
        """Add the classifier `name`, which reads the inputs `input_names` side by side."""
        self.heads[name], self.input_names[name] = head, list(input_names)

    def get_head(self, name: str) -> FittedHead:
        return cast(FittedHead, self.heads[name])

    def get_all_input_names(self) -> set[str]:
        names = {name for names in self.input_names.values() for name in names}
        return names | {APPEARANCE} if self.novelty_detector else names

    def extract_features(
        self,
        images: Tensor,
        names: Collection[str],
        activations: Tensor | None = None,
        select_rows: Callable[[Tensor], Tensor | None] | None = None,
    ) -> Features:
        """Compute the inputs `names` of uint8 `images` (`[N, H, W, C]`).

        `activations` (`[N, view_count, ...]`) is the output of the network's frozen stages for each
        image and its mirror. With it those stages are skipped, except for the feature map.
        `select_rows` is as for `Network.compute_layers`.
        """
        features = {name: compute_descriptor(name, images) for name in names if name in DESCRIPTORS}
        features["pixels"] = images
        if self.network is not None and not {APPEARANCE, *NETWORK_INPUTS}.isdisjoint(names):
            views = [images, images.flip(2)] if self.mirror_average else [images]
            if self.network.has_layers and activations is None:
                select_rows = None if self.mirror_average else select_rows
                layers = [self.network.compute_layers(view, select_rows) for view in views]
                activations = torch.stack(layers, dim=1)
            if activations is None:
                outputs = [self.network.outputs(view) for view in views]
                features["feature_map"] = outputs[0].feature_map.permute(0, 2, 3, 1)
                pairs = [(output.embedding, output.logits) for output in outputs]
            else:
                activations = activations[:, : len(views)]
                pairs = [self.network.forward_trainable(part) for part in activations.unbind(1)]
                if self.network.has_layers:
                    features["layers"] = activations.mean(dim=1)
                if "feature_map" in names:
                    feature_map = self.network.outputs(images).feature_map
                    features["feature_map"] = feature_map.permute(0, 2, 3, 1)
            embedding, logits = (torch.stack(part).mean(dim=0) for part in zip(*pairs, strict=True))
            features |= {
                "embedding": embedding,
                "layers": features.get("layers", embedding[:, None, None]),
                "logits": logits,
                "probabilities": logits.softmax(dim=1),
            }
        if APPEARANCE in names:
            features[APPEARANCE] = compute_appearance(images, features.get("layers"))
        return {name: features[name] for name in names}

    def find_foreign_images(self, features: Features) -> Tensor | None:
        """Return the mask (`[N]`) of images unlike the training images; None without a detector."""
        if self.novelty_detector is None:
            return None
        mask: Tensor = self.novelty_detector(features[APPEARANCE].to(self.novelty_detector.mean))
        return mask

    def classify_features(self, features: Features, classifier: str) -> Tensor:
        """Return the probabilities (`[N, class_count]`) that `classifier` gives `features`."""
        columns = concatenate_features(features, self.input_names[classifier])
        probabilities: Tensor = self.heads[classifier](columns)
        return probabilities

    def forward(self, images: Tensor, classifier: str) -> Tensor:
        """Return the probabilities (`[N, class_count]`) of uint8 `images` (`[N, H, W, C]`)."""
        return self.classify_features(
            self.extract_required_features(images, classifier), classifier
        )

    def extract_required_features(
        self, images: Tensor, classifier: str, with_appearance: bool = False
    ) -> Features:
        """Compute what `classifier` reads, and costly features only for the rows that need them."""
        names, head = self.input_names[classifier], self.get_head(classifier)
        is_lazy = not torch.compiler.is_exporting()  # An exported graph computes everything.
        deferred = [name for name in names[1:] if is_lazy and name in DESCRIPTORS]
        features = self.extract_features(
            images,
            [name for name in names if name not in deferred] + [APPEARANCE] * with_appearance,
            select_rows=head.select_descriptor_rows if is_lazy and names == ["layers"] else None,
        )
        rows = None
        if deferred:
            rows = head.select_descriptor_rows(concatenate_features(features, names[:1]))
        for name in deferred:
            if rows is None:
                features[name] = compute_descriptor(name, images)
            else:
                width = DESCRIPTORS[name][1]
                features[name] = torch.zeros(len(images), width, device=images.device)
                features[name][rows] = compute_descriptor(name, images[rows])
        return features


def concatenate_features(features: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    """Return the inputs `names` flattened and side by side, as float `[N, feature_count]`."""
    columns = [features[name].flatten(1).float() for name in names]
    return torch.cat(columns, dim=1) if len(columns) > 1 else columns[0]


def require_finite(outputs: Tensor) -> Tensor:
    """Return a classifier's `outputs`, or raise `ModelError` if any is NaN or infinite."""
    if not is_finite(outputs):
        raise ModelError("The classifier's outputs are not finite. Train the model again.")
    return outputs
