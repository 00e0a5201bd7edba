"""Images on their way into and out of a network."""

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


def averaged(images: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """(N, H, W, 3) to (N, 3, *size) float, by area.

    torch's SIMD runs along the channels, so here and below a whole row poses as the channels of one pixel.
    """
    count, height, width, channels = images.shape
    rows = images.float().reshape(count, height, 1, width * channels).permute(0, 3, 1, 2)
    flatter = F.adaptive_avg_pool2d(rows, (size[0], 1)).permute(0, 2, 3, 1).reshape(count, size[0], width, channels)
    return F.adaptive_avg_pool2d(flatter.permute(0, 3, 1, 2), (size[0], size[1]))


def interpolated(maps: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """(N, C, h, w) to (N, C, *size), bilinear."""
    count, channels, height, width = maps.shape
    if (height, width) == tuple(size):
        return maps.contiguous()
    wider = F.interpolate(maps.contiguous(), (height, size[1]), mode="bilinear")
    rows = wider.reshape(count * channels, height, 1, size[1]).permute(0, 3, 1, 2)
    return F.interpolate(rows, (size[0], 1), mode="bilinear").permute(0, 2, 3, 1).reshape(count, channels, *size)


def for_imagenet(images: torch.Tensor, size: Sequence[int], mode: str) -> torch.Tensor:
    """(N, H, W, 3) uint8 to (N, 3, *size), normalized as ImageNet's images are."""
    x = F.interpolate(images.permute(0, 3, 1, 2) / 255, tuple(size), mode=mode, antialias=True).clamp(0, 1)
    return (x - x.new_tensor(_MEAN)[:, None, None]) / x.new_tensor(_DEVIATION)[:, None, None]
