import pytest
import torch

from models.layers import ByteDropout, StridedPointwiseConv, WholeMapConv


def test_byte_dropout_matches_rate_and_preserves_mean(device):
    dropout, ones = ByteDropout(0.3), torch.ones(999, 301, device=device)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("side", [3, 4], ids=["kernel_size", "larger"])
def test_whole_map_conv_matches_conv2d_output_and_gradients(side):
    torch.manual_seed(0)
    layer, feature_map = WholeMapConv(5, 6, 3), torch.randn(2, 5, side, side, requires_grad=True)
    layer.to(memory_format=torch.channels_last)
    results = [
        (output, *torch.autograd.grad(output.square().sum(), [feature_map, *layer.parameters()]))
        for output in (
            layer(feature_map),
            torch.nn.functional.conv2d(feature_map, layer.weight, layer.bias),
        )
    ]
    torch.testing.assert_close(*results)


def test_strided_pointwise_conv_matches_conv2d_output_and_gradients():
    layer, inputs = StridedPointwiseConv(3, 48, 1, stride=2), torch.randn(2, 3, 9, 10)
    actual = layer(inputs.to(memory_format=torch.channels_last))
    expected = torch.nn.functional.conv2d(inputs, layer.weight, layer.bias, stride=2)
    results = [
        (output, torch.autograd.grad(output.square().mean(), list(layer.parameters())))
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*results)
