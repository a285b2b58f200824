import pytest
import timm
import torch
from torchvision.models import googlenet

from models import NetworkError, Pretrained
from tests.models.images import create_images


def normalize_for_imagenet(images):
    scaled = (images / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    return scaled.permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("name", "width"),
    [("resnet18", 512), ("mobilenetv2_100", 1280), ("test_convnext", 64), ("test_vit", 64)],
)
def test_embedding_from_weights_file_matches_timm(name, width, tmp_path):
    reference = timm.create_model(name).eval()
    size = reference.pretrained_cfg["input_size"][1]
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    network = Pretrained(3, 3, size, name, size, weights=str(tmp_path / "weights.pth")).eval()
    outputs = network.outputs(create_images(size))
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    normalized = ((create_images(size) / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = reference.forward_head(reference.forward_features(normalized), pre_logits=True)
    assert outputs.embedding.shape == (2, width) and outputs.feature_map.ndim == 4
    torch.testing.assert_close(outputs.embedding, expected, atol=1e-4, rtol=1e-3)


def test_googlenet_matches_torchvision_with_transform_input(tmp_path):
    reference = googlenet(transform_input=True, init_weights=False)
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    network = Pretrained(3, 3, 64, "googlenet", 64, weights=str(tmp_path / "weights.pth")).eval()
    stem_outputs = []
    for model in (reference.eval(), network.backbone):
        model.conv1.register_forward_hook(
            lambda module, inputs, output: stem_outputs.append(output)
        )
    reference.fc = torch.nn.Identity()
    expected = reference(normalize_for_imagenet(create_images(64)))
    torch.testing.assert_close(network.outputs(create_images(64)).embedding, expected)
    torch.testing.assert_close(*stem_outputs, atol=1e-4, rtol=1e-4)
    assert expected.shape == (2, 1024)


def test_vgg16_embedding_has_4096_features():
    with torch.device("meta"):
        network = Pretrained(3, 1, 28, "vgg16", 224, freeze=5)
        assert network.outputs(torch.empty(2, 28, 28, 1)).embedding.shape == (2, 4096)
    trainable_names = {
        name.split(".")[1]
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }
    assert trainable_names == {"pre_logits", "weight", "bias"}


@pytest.mark.parametrize("freeze", ["none", 4, "all"])
def test_training_does_not_change_frozen_stages(freeze):
    network = Pretrained(3, 3, 32, "resnet18", 32, freeze).train()
    torch.nn.init.normal_(network.classifier.weight)
    before = {name: tensor.clone() for name, tensor in network.backbone.state_dict().items()}
    network(create_images(32)).square().sum().backward()
    torch.optim.SGD(network.parameters(), 0.1).step()
    after = network.backbone.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert {"none": "conv1" in changed, 4: changed == {"layer4"}, "all": not changed}[freeze]
    _, logits = network.eval().forward_trainable(network.forward_frozen(create_images(32)))
    torch.testing.assert_close(logits, network(create_images(32)))


@pytest.mark.parametrize("name", ["resnet18", "googlenet"])
def test_missing_or_mismatched_weights_raise(name, tmp_path):
    torch.save({"other.weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(NetworkError, match="does not contain weights"):
        Pretrained(3, 3, 32, name, 32, weights=str(tmp_path / "other.pth"))
    with pytest.raises(NetworkError, match="must be an existing file"):
        Pretrained(3, 3, 32, name, 32, weights=str(tmp_path / "absent.pth"))


def test_download_error_names_url_and_setting(monkeypatch):
    def raise_offline_error(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", raise_offline_error)
    with pytest.raises(NetworkError, match=r"Download them from https.*model\.weights=FILE"):
        Pretrained(3, 3, 32, "googlenet", 32, pretrained=True)
