"""Pictures on their way into and out of a network."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from canon_gym.frames import Array, Frame

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def as_tensor(values: Array, device: torch.device) -> torch.Tensor:
    # Copied, since torch takes neither a read-only nor a flipped array.
    return (values if isinstance(values, torch.Tensor) else torch.from_numpy(values.copy())).to(device)


def like(images: Array, frame: Frame) -> Frame:
    """Tensors as the kind of array that `images` is, and where it is."""
    is_tensor = isinstance(images, torch.Tensor)
    return {name: values.to(images.device) if is_tensor else values.cpu().numpy() for name, values in frame.items()}


def resized(maps: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """(N, H, W) values at another size."""
    return F.interpolate(maps[:, None].float(), tuple(size), mode="bilinear", antialias=True)[:, 0]


def for_imagenet(images: torch.Tensor, size: Sequence[int], mode: str) -> torch.Tensor:
    """(N, H, W, 3) uint8 to (N, 3, *size), normalized as ImageNet's pictures are."""
    x = F.interpolate(images.permute(0, 3, 1, 2) / 255, tuple(size), mode=mode, antialias=True).clamp(0, 1)
    return (x - x.new_tensor(_MEAN)[:, None, None]) / x.new_tensor(_DEVIATION)[:, None, None]


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on CUDA. Most CPUs are slower in it."""
    return torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False)
