"""FC-CNN: a small fruit classifier that uses strided convolutions instead of pooling."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.base import SequentialNetwork
from models.layers import ByteDropout, FlattenPixels, create_size_limiter

KERNEL_SIZES = (5, 3, 5, 3)
DENSE_WIDTHS = (1024, 256)
MAX_FEATURE_MAP_SIDE = 7


class FCCNN(SequentialNetwork):
    """Four stride-2 convolutions and three dense layers, on hue, saturation, value and gray.

    From Jian, Zhang and Jian, "FC-CNN: a fruit image classification algorithm based on a
    convolutional neural network". The last three parameters are the paper's ablations.

    Args:
        classes: The number of classes.
        channels: Unused: grayscale images are expanded to RGB.
        image_size: The input side in pixels.
        widths: The output channels of the four convolutions.
        batch_norm: Whether batch normalization follows each convolution.
        pooling: Whether to use stride 1 and max pooling instead of stride 2.
        dropout: The dropout rate after the two hidden dense layers.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        image_size: int,
        widths: Sequence[int] = (16, 32, 64, 128),
        batch_norm: bool = True,
        pooling: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for input_width, output_width, kernel_size in zip(
            (4, *widths[:-1]), widths, KERNEL_SIZES, strict=True
        ):
            stride = 1 if pooling else 2
            block = nn.Sequential(
                nn.Conv2d(
                    input_width,
                    output_width,
                    kernel_size,
                    stride,
                    kernel_size // 2,
                    bias=not batch_norm,
                ),
                nn.BatchNorm2d(output_width) if batch_norm else nn.Identity(),
                nn.MaxPool2d(2, ceil_mode=True) if pooling else nn.Identity(),
                nn.ReLU(inplace=True),
            )
            self.body.append(block)
        size_limiter, side = create_size_limiter(math.ceil(image_size / 16), MAX_FEATURE_MAP_SIDE)
        self.neck = nn.Sequential(size_limiter, FlattenPixels())
        input_width = widths[-1] * side * side
        for output_width in DENSE_WIDTHS:
            self.neck.extend(
                [nn.Linear(input_width, output_width), nn.ReLU(), ByteDropout(dropout)]
            )
            input_width = output_width
        self.classifier = nn.Linear(input_width, classes)
        self.to(memory_format=torch.channels_last)

    def preprocess(self, images: Tensor) -> Tensor:
        return convert_to_hsv_and_gray(images.expand(-1, -1, -1, 3)).permute(0, 3, 1, 2)


def convert_to_hsv_and_gray(images: Tensor) -> Tensor:
    """Convert RGB `images` (`[N, H, W, 3]`, 0 to 255) to HSV and gray (`[N, H, W, 4]`, 0 to 1)."""
    # Planar layout, because a CPU vectorizes only over contiguous values.
    red, green, blue = images.permute(3, 0, 1, 2).contiguous().float()
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    green_or_blue_hue = torch.where(
        green == value, blue - red + 2 * chroma, red - green + 4 * chroma
    )
    hue = torch.where(red == value, green - blue, green_or_blue_hue) / (6 * chroma).clamp(min=1e-6)
    gray = 0.299 / 255 * red + 0.587 / 255 * green + 0.114 / 255 * blue
    return torch.stack(
        [hue - hue.floor(), chroma / value.clamp(min=1e-6), value / 255, gray], dim=3
    )
