"""`Pretrained` with timm's less regular models, and its errors."""

import pytest
import timm
import torch

from models import NetworkError, Pretrained
from models.backbones import get_published_input_size
from tests.models.images import create_images


@pytest.mark.parametrize(
    ("name", "expected_size"),
    [
        ("googlenet", 224),
        ("eca_halonext26ts", 256),
        ("crossvit_tiny_240", 240),
        ("vit_base_patch16_384.augreg_in21k_ft_in1k", 384),
    ],
)
def test_published_input_size_matches_model_config(name, expected_size):
    assert get_published_input_size(name) == expected_size


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet81x", "timm has no model 'resnet81x'. Did you mean 'resnet"),
        ("qwen3_vit_88m_enc", "no pooled output. Did you mean 'qwen3_vit_88m'"),
        ("resnet18.nope", "no tag 'nope'. Did you mean .*Valid tags: a1_in1k, .*tv_in1k"),
    ],
)
def test_unknown_name_or_tag_has_suggestion(name, message):
    with pytest.raises(NetworkError, match=message):
        get_published_input_size(name)
    with pytest.raises(NetworkError, match=message):
        Pretrained(3, 3, 32, name, 32, pretrained=True)


@pytest.mark.parametrize(
    ("name", "map_shape", "embedding_width"),
    [
        ("crossvit_tiny_240", (192, 14, 14), 288),
        ("fastvit_t8", (768, 8, 8), 768),
        ("coat_tiny", (152, 7, 7), 152),
        ("efficientvim_m1", (320, 4, 4), 960),
        ("lambda_resnet26t", (2048, 8, 8), 2048),
    ],
)
def test_irregular_model_trains_and_reloads(name, map_shape, embedding_width):
    size = get_published_input_size(name)
    network, images = Pretrained(3, 3, size, name, size), create_images(size)
    torch.nn.init.normal_(network.classifier.weight)
    network(images).square().sum().backward()
    assert (
        next(weight for weight in network.backbone.parameters() if weight.ndim == 4)
        .grad.abs()
        .sum()
        > 0
    )

    reloaded = Pretrained(3, 3, size, name, size, freeze=1).eval()
    reloaded.load_state_dict(network.state_dict())
    with torch.no_grad():
        outputs = network.eval().outputs(images)
        embedding, logits = reloaded.forward_trainable(reloaded.forward_frozen(images).cpu())
    assert outputs.feature_map.shape == (2, *map_shape)
    assert outputs.embedding.shape == (2, embedding_width)
    torch.testing.assert_close((embedding, logits), (outputs.embedding, outputs.logits))


@pytest.mark.parametrize(
    ("name", "input_size", "published_size"),
    [("eca_halonext26ts", 224, 256), ("test_maxvit", 100, 160), ("googlenet", 8, 224)],
)
def test_unsupported_input_size_names_published_size(name, input_size, published_size):
    message = rf"{name} cannot run on images of {input_size} px.*model.image_size={published_size}"
    with pytest.raises(NetworkError, match=message):
        Pretrained(3, 3, input_size, name, input_size)


def test_weights_that_fix_input_size_name_published_size(tmp_path):
    torch.save(timm.create_model("gmlp_ti16_224").state_dict(), path := tmp_path / "weights.pth")
    with pytest.raises(NetworkError, match=r"model\.image_size=224"):
        Pretrained(3, 3, 96, "gmlp_ti16_224", 96, weights=str(path))
    with pytest.raises(NetworkError, match="does not contain weights of test_vit"):
        Pretrained(3, 3, 96, "test_vit", 96, weights=str(path))


def test_size_check_changes_neither_random_state_nor_batch_statistics():
    results = []
    for size in (160, 32):  # Only the second differs from the published size and is checked.
        torch.manual_seed(0)
        state = Pretrained(3, 3, size, "test_byobnet", size).state_dict()
        results.append((state, torch.get_rng_state()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_model_without_weights_names_pretrained_false():
    name = min(
        set(timm.list_models("resnet*"))
        - {tagged_name.partition(".")[0] for tagged_name in timm.list_pretrained("resnet*")}
    )
    with pytest.raises(NetworkError, match=r"no pretrained weights.*model\.pretrained=false"):
        Pretrained(3, 3, 32, name, 32, pretrained=True)


def test_download_advice_names_repository_of_default_tag(monkeypatch):
    def raise_offline_error(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", raise_offline_error)
    with pytest.raises(NetworkError, match=r"from https://huggingface.co/timm/resnet18.a1_in1k "):
        Pretrained(3, 3, 32, "resnet18", 32, pretrained=True)
