"""The multi-channel parallel CNN (MCCNN) and, with one branch, its plain baseline."""

import math

import torch
from torch import Tensor, nn

from models.base import SequentialNetwork
from models.layers import ByteDropout, FlattenPixels, create_size_limiter

STEM_WIDTH = 32
BRANCH_WIDTHS = (32, 64)
EMBEDDING_WIDTH = 256
MAX_FEATURE_MAP_SIDE = 8


class MCCNN(SequentialNetwork):
    """A stem, parallel branches of identical shape, and two dense layers.

    From "Clothing Classification Method Based on Stochastic Configuration Networks". The branches
    run as one wide convolution and one grouped convolution, which computes the same function as
    separate branches that are concatenated.

    Args:
        classes: The number of classes.
        channels: The number of input channels.
        image_size: The input side in pixels.
        branches: The number of parallel branches.
        dropout: The dropout rate before the first dense layer.
    """

    def __init__(
        self, classes: int, channels: int, image_size: int, branches: int = 3, dropout: float = 0.3
    ) -> None:
        super().__init__()
        hidden_width, output_width = (branches * width for width in BRANCH_WIDTHS)
        self.body = nn.Sequential(
            _create_block(nn.Conv2d(channels, STEM_WIDTH, 5, padding=2, bias=False), pool=True),
            _create_block(nn.Conv2d(STEM_WIDTH, hidden_width, 5, padding=2, bias=False), pool=True),
            _create_block(
                nn.Conv2d(hidden_width, output_width, 3, padding=1, groups=branches, bias=False),
                pool=False,
            ),
        )
        size_limiter, side = create_size_limiter(math.ceil(image_size / 4), MAX_FEATURE_MAP_SIDE)
        self.neck = nn.Sequential(
            size_limiter,
            FlattenPixels(),
            ByteDropout(dropout),
            nn.Linear(output_width * side * side, EMBEDDING_WIDTH),
            nn.LeakyReLU(),
        )
        self.classifier = nn.Linear(EMBEDDING_WIDTH, classes)
        self.to(memory_format=torch.channels_last)

    def preprocess(self, images: Tensor) -> Tensor:
        # Scaled before the permutation, so that one-channel input also has channels-last strides.
        return (images / 255).permute(0, 3, 1, 2)


def _create_block(convolution: nn.Conv2d, pool: bool) -> nn.Sequential:
    # LeakyReLU is monotonic, so pooling first gives the same result for a quarter of its work.
    return nn.Sequential(
        convolution,
        nn.BatchNorm2d(convolution.out_channels),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.LeakyReLU(),
    )
