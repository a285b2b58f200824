import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from models import winograd


@given(st.integers(6, 20), st.integers(3, 20), st.booleans())
def test_winograd_convolution_matches_direct(height, width, bias):
    layer, maps = nn.Conv2d(128, 8, 3, padding=1, bias=bias), torch.randn(20, 128, height, width)
    winograd.replace_with_winograd_convs(layer)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, fused=True)
    for _ in range(2):  # The second time, with other weights.
        direct = layer(maps)
        with torch.no_grad():
            fast = layer(maps)
        assert not torch.equal(fast, direct)
        torch.testing.assert_close(fast, direct, atol=2e-4, rtol=0)
        direct.square().mean().backward()
        optimizer.step()
