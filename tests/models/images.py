import torch


def create_images(size, channels=3):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, size, size, channels), generator=generator, dtype=torch.uint8)
