import pytest
import torch

from models import NetworkError
from models.layered_transformer import LayeredTransformer


@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch14_reg4_dinov2"])
def test_groups_match_timm(name, device):
    torch.manual_seed(0)
    network = LayeredTransformer(3, 3, 56, name, 60, coarse_scale=0.5).to(device).eval()
    for parameter_name, parameter in network.named_parameters():
        if parameter_name.endswith(("gamma", "token")):  # They start near zero.
            parameter.normal_(0, 0.3)
    images = torch.randint(256, (3, 56, 56, 3), dtype=torch.uint8, device=device)
    layers, inputs, model = (
        network.compute_layers(images),
        network.preprocess(images),
        network.backbone,
    )
    assert layers.shape[:3] == (3, 2, 10)
    torch.testing.assert_close(
        layers[:, 1, 0], model.forward_features(inputs)[:, 0], atol=1e-2, rtol=0
    )
    [(patches, prefix)] = model.forward_intermediates(
        inputs,
        [len(model.blocks) // 2 - 1],
        return_prefix_tokens=True,
        norm=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    expected = torch.stack([prefix[:, 0], patches.mean(dim=1), patches.amax(dim=1)], dim=1)
    torch.testing.assert_close(layers[:, 1, 4:7], expected, atol=1e-2, rtol=0)
    partial = network.compute_layers(images, lambda _: torch.arange(3, device=device) == 1)
    torch.testing.assert_close(partial[1], layers[1], atol=1e-2, rtol=0)
    assert not partial[0, 1].any() and torch.equal(partial[:, 0], layers[:, 0])


def test_only_unfrozen_blocks_get_gradients():
    network = LayeredTransformer(3, 3, 32, "test_vit", 32, freeze=4)
    torch.nn.init.normal_(network.classifier.weight)
    network(torch.randint(256, (2, 32, 32, 3))).sum().backward()
    has_gradient = [block.mlp.fc1.weight.grad is not None for block in network.backbone.blocks]
    assert has_gradient == [False] * 4 + [True] * 2 and network.get_frozen_signature() is None


def test_other_architecture_is_refused():
    with pytest.raises(NetworkError, match="Choose it with model=timm"):
        LayeredTransformer(3, 3, 32, "resnet18", 32)
