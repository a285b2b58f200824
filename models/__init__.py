"""The networks, as plain `nn.Module`s, by the value of `model.kind`."""

from collections.abc import Callable

from models.base import Network, NetworkError, Outputs
from models.fc_cnn import FCCNN
from models.layered_transformer import LayeredTransformer
from models.mccnn import MCCNN
from models.pretrained import Pretrained

NETWORKS: dict[str, Callable[..., Network]] = {
    "mccnn": MCCNN,
    "cnn": MCCNN,
    "fc_cnn": FCCNN,
    "dinov2": LayeredTransformer,
    **dict.fromkeys(("vgg16", "resnet18", "googlenet", "mobilenet_v2", "timm"), Pretrained),
}

__all__ = ["FCCNN", "MCCNN", "NETWORKS", "Network", "NetworkError", "Outputs", "Pretrained"]
