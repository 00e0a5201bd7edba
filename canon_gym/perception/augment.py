"""Augmentation of ID frames in picture space: no shifted scene is ever rendered for training."""

import torch
from torch.nn import functional as F

from canon_gym.frames import TABLE, Label

REGIONS = ((Label.BACKGROUND,), (Label.ARM, Label.GRIPPER), (Label.TARGET,), (TABLE,))
_REPAINT = (0.3, 0.2, 0.85, 0.85)
"""How often each region gets a new colour."""


def augment(images: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """`images` is (N, 3, H, W), and `coverage` (N, regions, H, W) each region's share of a pixel; both 0 to 1."""
    return _spoil(_repaint(images.contiguous(), coverage.contiguous()))


def _repaint(images: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """Give regions new colours under their old shading.

    An edge pixel is a blend, so each region's part in it is taken from the pure pixels nearby and replaced
    alone. Left in, a fringe of the ID colour would give the outline away.
    """
    count, regions, height, width = coverage.shape

    def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
        size = (count, regions, *shape, *(1,) * (3 - len(shape)))
        return torch.rand(size, device=images.device) * (high - low) + low

    def ramps(size: int, cells: int) -> torch.Tensor:
        places = torch.linspace(0, cells - 1, size, device=images.device)
        return (1 - (places[:, None] - torch.arange(cells, device=images.device)).abs()).clamp(min=0)

    def field(cells: int, strength: torch.Tensor, tint: float) -> torch.Tensor:
        """Smooth noise. Bilinear upsampling is many times faster as two matrix products."""
        knots = (uniform(-1, 1, 1, cells, cells) + tint * uniform(-1, 1, 3, cells, cells)) * strength
        return ramps(height, cells) @ knots @ ramps(width, cells).T

    share, pixels = coverage[:, :, None], images[:, None]
    purity = share.square().square().square()
    old = torch.where(share == 1, pixels, _neighbourhood(pixels * purity) / (_neighbourhood(purity) + 1e-8))
    brightness = old.amax(dim=2, keepdim=True)
    typical = (brightness * share).sum((3, 4), keepdim=True) / (share.sum((3, 4), keepdim=True) + 1e-6)
    shading = (brightness / (typical + 1e-3) + 1e-3) ** uniform(0.3, 1.4)

    colour = uniform(0, 1.2, 3)
    colour = torch.where(uniform(0, 1) < 0.25, colour[:, :, :1] + uniform(0, 1) ** 3 * uniform(-0.1, 0.1, 3), colour)
    colour = torch.where(uniform(0, 1) < 0.15, colour * uniform(0, 0.3), colour)
    # Now and then a region is close to the table's colour, so that shape and shading must do.
    colour = torch.where(uniform(0, 1) < 0.1, colour[:, -1:] + uniform(-0.15, 0.15, 3), colour)
    pattern = 1 + field(2, uniform(0, 0.12), tint=0)
    for cells in (8, 28):
        pattern += field(cells, (uniform(0, 1) < 0.08) * uniform(0, 0.5), tint=0.3)
    gloss = uniform(0, 1) ** 2 * 0.3 * shading ** uniform(0, 3)
    new = pattern.mul_(colour).mul_(shading).add_(gloss).clamp_(0, 1)

    chances = uniform(0, 1)
    chosen = torch.stack([chances[:, region] < chance for region, chance in enumerate(_REPAINT)], dim=1)
    # What the estimate of the old colours leaves unexplained is kept only where nothing is repainted.
    untouched = 1 - (share * chosen).sum(dim=1).ceil().clamp(max=1)
    blend = (share * torch.where(chosen, new, old)).sum(dim=1)
    return untouched * images + (1 - untouched) * blend


def _neighbourhood(values: torch.Tensor) -> torch.Tensor:
    """The sum of each 3 x 3 block of the last two axes."""
    padded = F.pad(values, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _spoil(images: torch.Tensor) -> torch.Tensor:
    """Exposure, colour cast, blur and noise, each on a few pictures."""

    def sometimes(chance: float, channels: int = 1) -> torch.Tensor:
        draws = torch.rand((len(images), 1 + channels, 1, 1), device=images.device)
        return (draws[:, :1] < chance) * (draws[:, 1:] * 2 - 1)

    images = images * (1 + 0.4 * sometimes(0.25) + 0.15 * sometimes(0.2, 3))
    blurred = _neighbourhood(images) / _neighbourhood(torch.ones_like(images[:1, :1]))
    images = images.lerp(blurred, 0.7 * sometimes(0.12).abs())
    images = images + 0.04 * sometimes(0.12) * torch.randn_like(images)
    return (images.clamp(0, 1) * 255).round() / 255
