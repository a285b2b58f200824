import numpy as np
import pytest
import torch
from scipy.signal.windows import gaussian

from models import Pretrained


@pytest.mark.parametrize("freeze", [0, 3, 4, 5, "all"])
@pytest.mark.parametrize("centred", [False, True])
def test_split_forward_matches_whole_network(freeze, centred):
    def pool(maps):
        side = maps.shape[2]
        bell = gaussian(side, 0.3 * side) if centred else np.ones(side)
        means = np.average(maps.detach().flatten(2), axis=2, weights=np.outer(bell, bell).ravel())
        return torch.tensor(means).float()

    network = Pretrained(3, 3, 32, "resnet18", 96, freeze, 2, centred).eval()
    images = torch.randint(256, (2, 32, 32, 3))
    stages = network.backbone.forward_intermediates(
        network.preprocess(images), indices=[4, 3], intermediates_only=True
    )
    expected = torch.cat([pool(stage) for stage in reversed(stages)], dim=1)
    torch.testing.assert_close(network.outputs(images).embedding, expected)
    torch.testing.assert_close(
        network.forward_trainable(network.forward_frozen(images))[0], expected
    )
