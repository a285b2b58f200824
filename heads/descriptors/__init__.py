"""Handcrafted image descriptors: fixed-width float vectors computed from uint8 images."""

import torch
from torch import Tensor

from heads.descriptors.color import compute_color_histogram, compute_color_moments
from heads.descriptors.gradients import compute_drhog, compute_hog, compute_mirrored_drhog
from heads.descriptors.lbp import compute_lbp
from heads.fitted import split_into_blocks

# The function and the output width of each descriptor, by name.
DESCRIPTORS = {
    "colour_histogram": (compute_color_histogram, 96),
    "colour_moments": (compute_color_moments, 6),
    "drhog": (compute_drhog, 81),
    "hog": (compute_hog, 576),
    "lbp": (compute_lbp, 59),
    "mirrored_drhog": (compute_mirrored_drhog, 81),
}


def compute_descriptor(name: str, images: Tensor) -> Tensor:
    """Compute a descriptor for a batch of images.

    Args:
        name: A key of `DESCRIPTORS`.
        images: uint8, `[image_count, height, width, channels]` with 1 or 3 channels.

    Returns:
        float32, `[image_count, descriptor_width]`, on the device of `images`.
    """
    function, width = DESCRIPTORS[name]
    if images.shape[0] == 0:
        return torch.empty(0, width, device=images.device)
    # A CPU is fastest while the intermediate planes fit in its cache.
    pixels_per_block = 2**19 if images.is_cpu else 2**24
    blocks = split_into_blocks(images, pixels_per_block // (images.shape[1] * images.shape[2]))
    return torch.cat([function(block) for block in blocks])
