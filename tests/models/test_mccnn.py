import torch
from torch.nn import functional as F

from models import MCCNN
from tests.models.images import create_images


def test_mccnn_matches_three_separate_branches():
    network, images = MCCNN(10, 1, 28), create_images(28, 1)
    stem_weight, first_weights, second_weights = (block[0].weight for block in network.body)

    def apply_block(values, weight):
        convolved = F.conv2d(values, weight, padding="same")
        return F.leaky_relu(F.batch_norm(convolved, None, None, training=True))

    shared = F.max_pool2d(apply_block(images.permute(0, 3, 1, 2) / 255, stem_weight), 2)
    branches = [
        apply_block(F.max_pool2d(apply_block(shared, first_weight), 2), second_weight)
        for first_weight, second_weight in zip(
            first_weights.chunk(3), second_weights.chunk(3), strict=True
        )
    ]
    outputs = network.outputs(images)
    assert outputs.feature_map.shape == (2, 192, 7, 7) and outputs.embedding.shape == (2, 256)
    torch.testing.assert_close(outputs.feature_map, torch.cat(branches, 1), atol=1e-4, rtol=1e-4)
