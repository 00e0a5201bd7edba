"""The losses of section IV-B of "Choose What to Observe", one for small objects, and the restorer's."""

from functools import reduce

import torch
from torch.nn import functional as F


def mask_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """BCE + 0.5 Dice over (N, classes, H, W). Dice is taken per image, so a small target counts in full."""
    truth, belief = masks.float(), logits.sigmoid()
    dice = (2 * (belief * truth).sum((2, 3)) + 1) / (belief.sum((2, 3)) + truth.sum((2, 3)) + 1)
    return F.binary_cross_entropy_with_logits(logits, truth) + 0.5 * (1 - dice).mean()


def outline_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """BCE averaged over each mask and two pixels around it, so that a thin object weighs as much as a large one.

    Dice alone does not see to that: its gradient vanishes where a small object is confidently missed.
    """
    truth, near = masks.float(), _grown(masks, 2)
    errors = F.binary_cross_entropy_with_logits(logits, truth, reduction="none") * near
    return (errors.sum((2, 3)) / near.sum((2, 3)).clamp(min=1)).mean()


def restoration_loss(restored: torch.Tensor, truth: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """L1 over (N, 3, H, W) images. Each of the `masks` with its surroundings has a term of its own, however small."""
    errors, near = (restored - truth).abs().mean(1, keepdim=True), _grown(masks, 1)
    return 4 * errors.mean() + ((errors * near).sum((2, 3)) / near.sum((2, 3)).clamp(min=1)).mean(0).sum()


def silog(log_depth: torch.Tensor, depth: torch.Tensor, where: torch.Tensor, focus: float = 0.85) -> torch.Tensor:
    """The scale-invariant log loss over the pixels `where`, all (N, H, W). `focus` is its lambda."""
    error, pixels = (log_depth - depth.log()) * where, where.sum((1, 2)).clamp(min=1)
    square, mean = error.square().sum((1, 2)) / pixels, error.sum((1, 2)) / pixels
    return (square - focus * mean.square()).clamp(min=1e-8).sqrt().mean()


def _grown(masks: torch.Tensor, pixels: int) -> torch.Tensor:
    """(N, C, H, W) booleans, dilated, as floats. On a CPU, max pooling takes many times as long."""
    for axis, sides in ((2, (0, 0, pixels, pixels)), (3, (pixels, pixels))):
        padded = F.pad(masks, sides)
        masks = reduce(torch.logical_or, (padded.narrow(axis, i, masks.shape[axis]) for i in range(2 * pixels + 1)))
    return masks.float()
