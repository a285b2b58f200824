"""Wide 3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016)."""

from functools import cache

import torch
from torch import Tensor, nn

# The interpolation points, besides infinity, for the height and the width of an output tile.
# Larger tiles lose precision; these keep five significant digits.
INTERPOLATION_POINTS = {7: (0, 1, -1, 0.5, -0.5, 2, -2, -0.25), 4: (0, 0.7, -0.7, 1.5, -1.5)}
TILE_HEIGHT, TILE_WIDTH = INTERPOLATION_POINTS
MIN_CHANNELS, MIN_PIXELS = 128, 360


def replace_with_winograd_convs(network: nn.Module) -> None:
    """Convert the eligible layers of `network` to `WinogradConv`, keeping its `state_dict`."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= MIN_CHANNELS:
            shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros":
                layer.__class__ = WinogradConv


class WinogradConv(nn.Conv2d):
    """A 3 x 3 `Conv2d` that uses Winograd's algorithm for CPU inference, if that is faster.

    oneDNN convolves directly, whereas cuDNN has its own Winograd kernels.
    """

    _weight_cache: tuple[object, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input` (`[N, C, H, W]`) into `[N, C_out, H, W]`."""
        if torch.is_grad_enabled() and (input.requires_grad or self.weight.requires_grad):
            # A fused optimizer updates the weights without incrementing their `_version`.
            self._weight_cache = None
        elif not torch.compiler.is_compiling() and self._is_winograd_faster(input):
            output = _convolve(input, self._get_transformed_weights())
            return output if self.bias is None else output.add_(self.bias[:, None, None])
        return super().forward(input)

    def _is_winograd_faster(self, input: Tensor) -> bool:
        """Return whether the map is small, and the batch large enough to amortize the weights.

        The cost of the transforms grows with the side, and the transformed weights are larger.
        """
        batch_size, channels, height, width = input.shape
        return (
            input.is_cpu
            and input.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and TILE_HEIGHT - 1 <= height <= channels // 4
            and batch_size * height * width >= MIN_PIXELS
        )

    def _get_transformed_weights(self) -> Tensor:
        """Return the cached transform of the weights, `[point_count, C, C_out]`."""
        update_count = 0 if self.weight.is_inference() else self.weight._version
        version = (self.weight.data_ptr(), update_count)
        if self._weight_cache is None or self._weight_cache[0] != version:
            weight_transform = torch.kron(
                _create_vandermonde(TILE_HEIGHT, 3), _create_vandermonde(TILE_WIDTH, 3)
            ).float()
            transformed = weight_transform @ self.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
            self._weight_cache = (
                version,
                transformed.view(len(weight_transform), self.in_channels, -1),
            )
        return self._weight_cache[1]


def _convolve(feature_map: Tensor, weights: Tensor) -> Tensor:
    batch_size, channels, height, width = feature_map.shape
    height_input_transform, height_output_transform = _create_transforms(TILE_HEIGHT, height)
    width_input_transform, width_output_transform = _create_transforms(TILE_WIDTH, width)
    tile_row_count, tile_column_count = -(-height // TILE_HEIGHT), -(-width // TILE_WIDTH)
    tiles = _multiply_batch(height_input_transform, feature_map.permute(0, 2, 3, 1).flatten(2))
    tiles = _multiply_batch(width_input_transform, tiles.view(-1, width, channels))
    tiles = tiles.view(
        batch_size, TILE_HEIGHT + 2, tile_row_count, TILE_WIDTH + 2, tile_column_count, channels
    )
    products = tiles.permute(1, 3, 0, 2, 4, 5).reshape(len(weights), -1, channels) @ weights
    products = products.view(
        TILE_HEIGHT + 2, TILE_WIDTH + 2, batch_size, tile_row_count, tile_column_count, -1
    )
    output = _multiply_batch(
        width_output_transform, products.permute(2, 0, 3, 1, 4, 5).flatten(3, 4).flatten(0, 2)
    )
    output = _multiply_batch(
        height_output_transform, output.view(batch_size, height_output_transform.shape[1], -1)
    )
    return output.view(batch_size, height, width, -1).permute(0, 3, 1, 2)


def _multiply_batch(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)


def _create_vandermonde(tile_size: int, coefficient_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at the tile's interpolation points."""
    points = torch.tensor(INTERPOLATION_POINTS[tile_size], dtype=torch.float64)
    return torch.cat(
        [points[:, None] ** torch.arange(coefficient_count), torch.eye(coefficient_count)[-1:]]
    )


@cache
def _create_transforms(tile_size: int, side: int) -> tuple[Tensor, Tensor]:
    """Return the input transform, with zero padding, and the output transform along one axis."""
    tile_count = -(-side // tile_size)
    input_transform = torch.zeros(tile_size + 2, tile_count, tile_count * tile_size + 2)
    output_transform = torch.zeros(tile_count * tile_size, tile_size + 2, tile_count)
    for index in range(tile_count):
        start = index * tile_size
        input_transform[:, index, start : start + tile_size + 2] = (
            _create_vandermonde(tile_size, tile_size + 2).inverse().T
        )
        output_transform[start : start + tile_size, :, index] = _create_vandermonde(
            tile_size, tile_size
        ).T
    return (
        input_transform[:, :, 1 : side + 1].flatten(0, 1).contiguous(),
        output_transform[:side].flatten(1),
    )
