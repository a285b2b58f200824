"""Small layers that the networks share."""

import torch
from torch import Tensor, nn

MAX_SIMD_WIDTH = 16  # float32 values in an AVX-512 register


class ByteDropout(nn.Dropout):
    """Dropout with its rate `p` rounded to 1/256, so that one random int64 masks eight values.

    On a CPU, the random numbers of `nn.Dropout` cost a tenth of MCCNN's training step.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Apply dropout to `features`, of any shape, in training mode."""
        threshold = min(round(self.p * 256), 255)
        if not (self.training and threshold):
            return features
        random_words = features.new_empty(-(-features.numel() // 8), dtype=torch.int64)
        random_bytes = random_words.random_(-(2**63), None).view(torch.uint8)[: features.numel()]
        keep_mask = (random_bytes.view(features.shape) >= threshold).to(features.dtype)
        return features * keep_mask.mul_(256 / (256 - threshold))


class FlattenPixels(nn.Module):
    """Flattens in `H, W, C` order, which does not copy a channels-last feature map."""

    def forward(self, feature_map: Tensor) -> Tensor:
        """Flatten `feature_map` from `[N, C, H, W]` to `[N, H * W * C]`."""
        return feature_map.permute(0, 2, 3, 1).flatten(1)


class WholeMapConv(nn.Conv2d):
    """A dense layer that is stored as a convolution, as in timm's VGG.

    It runs as a matrix product, because oneDNN would reorder its 400 MB of weights at every call.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input` (`[N, C, H, W]`). One of the kernel's size gives `[N, C_out, 1, 1]`."""
        if input.shape[2:] != self.kernel_size or torch.compiler.is_compiling():
            return super().forward(input)
        rows, weight = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (input, self.weight))
        return nn.functional.linear(rows, weight, self.bias)[:, :, None, None]


class StridedPointwiseConv(nn.Conv2d):
    """An unpadded 1 x 1 convolution that subsamples its input instead of striding in training.

    oneDNN's strided kernel corrupts memory when it computes the weight gradient for a
    channels-last input with fewer channels than a SIMD register holds.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input` (`[N, C, H, W]`) into `[N, C_out, H_out, W_out]`, as `Conv2d` does."""
        if not torch.is_grad_enabled():
            return super().forward(input)
        subsampled = input[:, :, :: self.stride[0], :: self.stride[1]]
        return nn.functional.conv2d(subsampled, self.weight, self.bias, groups=self.groups)


def replace_strided_pointwise_convs(network: nn.Module) -> None:
    """Convert the affected layers of `network` to `StridedPointwiseConv`, in place.

    They occur in the stems of RepVGG, MobileOne and FastViT.
    """
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.in_channels < MAX_SIMD_WIDTH:
            is_pointwise = (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
            if is_pointwise and layer.stride != (1, 1):
                layer.__class__ = StridedPointwiseConv


def create_size_limiter(side: int, max_side: int) -> tuple[nn.Module, int]:
    """Return a layer that pools a feature map's `side` to at most `max_side`, and the new side.

    A dense layer on the whole map would otherwise grow with the square of the image size.
    """
    return (nn.AdaptiveAvgPool2d(max_side), max_side) if side > max_side else (nn.Identity(), side)
