import pytest

from models import FCCNN, MCCNN
from tests.models.images import create_images


@pytest.mark.parametrize("network_class", [MCCNN, FCCNN])
@pytest.mark.parametrize(("size", "channels"), [(8, 1), (30, 3), (100, 1), (150, 3)])
def test_network_supports_image_size_and_channels(network_class, size, channels):
    network = network_class(7, channels, size)
    assert network(create_images(size, channels)).shape == (2, 7)
    assert sum(parameter.numel() for parameter in network.parameters()) < 8e6
