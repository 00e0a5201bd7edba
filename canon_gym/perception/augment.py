"""Augmentation of ID frames in picture space: no shifted scene is ever rendered for training."""

import torch
from torch.nn import functional as F

from canon_gym.frames import TABLE, Label

REGIONS = ((Label.BACKGROUND,), (Label.ARM, Label.GRIPPER), (Label.TARGET,), (TABLE,))
_REPAINT = (0.3, 0.2, 0.85, 0.85)
"""How often each region gets a new colour."""


def augment(images: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """`images` is (N, 3, H, W), and `coverage` (N, regions, H, W) each region's share of a pixel; both 0 to 1."""
    return _spoil(_repaint(images, coverage))


def _repaint(images: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """Give regions new colours under their old shading.

    An edge pixel is a blend, so each region's part in it is taken from the pure pixels nearby and replaced
    alone. Left in, a fringe of the ID colour would give the outline away.
    """
    count, regions, height, width = coverage.shape

    def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
        size = (count, regions, *shape, *(1,) * (3 - len(shape)))
        return torch.rand(size, device=images.device) * (high - low) + low

    def field(cells: int, channels: int) -> torch.Tensor:
        knots = uniform(-1, 1, channels, cells, cells).flatten(1, 2)
        return F.interpolate(knots, (height, width), mode="bilinear").unflatten(1, (regions, channels))

    share, pixels = coverage[:, :, None], images[:, None]
    purity = share**8
    sums = F.avg_pool2d(torch.cat([pixels * purity, purity], dim=2).flatten(1, 2), 3, 1, 1).unflatten(1, (-1, 4))
    old = torch.where(share == 1, pixels, sums[:, :, :3] / (sums[:, :, 3:] + 1e-9))
    brightness = old.amax(dim=2, keepdim=True)
    typical = (brightness * share).sum((3, 4), keepdim=True) / (share.sum((3, 4), keepdim=True) + 1e-6)
    shading = (brightness / (typical + 1e-3) + 1e-3) ** uniform(0.3, 1.4)

    colour = uniform(0, 1.2, 3)
    colour = torch.where(uniform(0, 1) < 0.25, colour[:, :, :1] + uniform(0, 1) ** 3 * uniform(-0.1, 0.1, 3), colour)
    colour = torch.where(uniform(0, 1) < 0.15, colour * uniform(0, 0.3), colour)
    # Now and then a region is close to the table's colour, so that shape and shading must do.
    colour = torch.where(uniform(0, 1) < 0.1, colour[:, -1:] + uniform(-0.15, 0.15, 3), colour)
    pattern = field(2, 1) * uniform(0, 0.12)
    for cells in (8, 28):
        pattern = pattern + (uniform(0, 1) < 0.08) * uniform(0, 0.5) * (field(cells, 1) + 0.3 * field(cells, 3))
    gloss = uniform(0, 1) ** 2 * 0.3 * shading ** uniform(0, 3)
    new = (colour * shading * (1 + pattern) + gloss).clamp(0, 1)

    chances = uniform(0, 1)
    chosen = torch.stack([chances[:, region] < chance for region, chance in enumerate(_REPAINT)], dim=1)
    # What the estimate of the old colours leaves unexplained is kept only where nothing is repainted.
    untouched = 1 - (share * chosen).sum(dim=1).ceil().clamp(max=1)
    blend = (share * torch.where(chosen, new, old)).sum(dim=1)
    return untouched * images + (1 - untouched) * blend


def _spoil(images: torch.Tensor) -> torch.Tensor:
    """Exposure, colour cast, blur and noise, each on a few pictures."""

    def sometimes(chance: float, channels: int = 1) -> torch.Tensor:
        draws = torch.rand((len(images), 1 + channels, 1, 1), device=images.device)
        return (draws[:, :1] < chance) * (draws[:, 1:] * 2 - 1)

    images = images * (1 + 0.4 * sometimes(0.25) + 0.15 * sometimes(0.2, 3))
    blurred = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    images = images.lerp(blurred, 0.7 * sometimes(0.12).abs())
    images = images + 0.04 * sometimes(0.12) * torch.randn_like(images)
    return (images.clamp(0, 1) * 255).round() / 255
