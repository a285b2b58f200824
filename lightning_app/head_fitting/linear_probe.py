"""Initializing a pretrained network's classifier by logistic regression on its embedding."""

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from heads.base import Head
from heads.fitted import fold_mean_into_bias
from heads.linear import LinearClassifier
from lightning_app.devices import get_solver_device
from lightning_app.head_fitting.extraction import FeatureExtractor


def build_probe(device: torch.device) -> Head:
    """Return the unfitted logistic regression, for features that come from `device`."""
    return LinearClassifier(C=0.01, device=get_solver_device(device))


class LinearProbeInitializer(Callback):
    """With a fitted classifier, the first gradients refine the features and do not distort them."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self._extractor = extractor

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        network, device = self._extractor.pipeline.network, trainer.strategy.root_device
        assert network is not None
        network.to(device).eval()
        train = self._extractor.extract_split(
            "train", ["embedding"], device, trainer.global_rank, trainer.world_size
        )
        network.train()
        if trainer.is_global_zero:  # DDP then broadcasts its weights.
            probe = build_probe(device).fit(train.features["embedding"], train.labels)
            weight, bias = fold_mean_into_bias(probe.module_)
            network.classifier.load_state_dict({"weight": weight.T, "bias": bias})
