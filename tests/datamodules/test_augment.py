import numpy as np
import pytest
import torch

from datamodules.augment import Augmentation


def augment_copies(device, image, image_count=300, **options):
    torch.manual_seed(0)
    batch = image.to(device).repeat(image_count, 1, 1, 1)
    augmented = Augmentation(**options)(batch)
    assert augmented.shape == batch.shape and augmented.dtype == torch.uint8
    assert (batch.cpu() == image).all()
    return augmented.cpu()


IMAGE = torch.arange(8 * 10 * 3, dtype=torch.uint8).view(8, 10, 3)


def convert_to_byte_set(images):
    return {np.asarray(image).tobytes() for image in images}


def test_flips_and_shifts_are_sampled_per_image(device):
    flips = [IMAGE, IMAGE.flip(0), IMAGE.flip(1), IMAGE.flip(0, 1)]
    assert convert_to_byte_set(
        augment_copies(device, IMAGE, flip=True, flip_vertical=True)
    ) == convert_to_byte_set(flips)
    padded = np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)], "edge")
    shifts = [padded[y : y + 8, x : x + 10] for y, x in np.ndindex(3, 3)]
    assert convert_to_byte_set(augment_copies(device, IMAGE, shift=0.1)) == convert_to_byte_set(
        shifts
    )


def test_crop_area_spans_configured_range(device):
    ramp = torch.arange(0, 256, 4)
    image = torch.stack([*torch.meshgrid(ramp, ramp, indexing="ij"), ramp.expand(64, 64)], 2).byte()
    crops = augment_copies(device, image, crop=0.4).float()
    areas = (crops[:, -1, -1, :2] - crops[:, 0, 0, :2]).prod(1) / 252**2
    assert 0.38 < areas.min() < 0.45 and 0.9 < areas.max() <= 1


def test_color_jitter_spans_configured_range(device):
    from skimage.color import rgb2hsv

    color = torch.tensor([[[80, 140, 80], [100, 100, 100]]], dtype=torch.uint8)
    hue_shifted = augment_copies(device, color, hue=0.1)
    hues = rgb2hsv(hue_shifted.numpy())[:, 0, 0, 0] - 1 / 3
    np.testing.assert_allclose([hues.min(), hues.max()], [-0.1, 0.1], atol=0.01)
    assert (hue_shifted[:, 0, 1] == 100).all()
    chroma = augment_copies(device, color, saturation=0.5)[:, 0, 0, :2].int().diff()
    np.testing.assert_allclose([chroma.min(), chroma.max()], [30, 90], atol=2)
    gray = augment_copies(device, color[..., :1], brightness=0.2, hue=0.1)[:, 0, 1]
    np.testing.assert_allclose([gray.min(), gray.max()], [80, 120], atol=1)


def test_erase_rate_matches_probability(device):
    erased_fractions = (
        (augment_copies(device, IMAGE, 1000, erase=0.3) != IMAGE).any(3).float().mean((1, 2))
    )
    assert (erased_fractions > 0).float().mean().item() == pytest.approx(0.3, abs=0.05)
    assert erased_fractions.max() < 0.4
