import numpy as np
from skimage.color import rgb2hsv

from models import FCCNN
from models.fc_cnn import convert_to_hsv_and_gray
from tests.models.images import create_images


def test_ablations_change_only_their_layer_type():
    def get_layer_types(**options):
        network = FCCNN(4, 3, 100, **options)
        assert network.outputs(create_images(100)).feature_map.shape == (2, 128, 7, 7)
        return {type(module).__name__ for module in network.modules()}

    assert get_layer_types() - get_layer_types(batch_norm=False) == {"BatchNorm2d"}
    assert get_layer_types(pooling=True) - get_layer_types() == {"MaxPool2d"}


def test_hsv_and_gray_channels_match_reference():
    images = create_images(40) // 64 * 64  # Quantized, so that channels are often equal.
    expected = np.concatenate(
        [rgb2hsv(images.numpy()), (images.numpy() @ [[0.299], [0.587], [0.114]]) / 255], axis=3
    )
    np.testing.assert_allclose(convert_to_hsv_and_gray(images), expected, atol=1e-5)
