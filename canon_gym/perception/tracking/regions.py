"""Regions that SAM 2 finds unprompted (ARRO's Eq. 2), and an image with their numbers on it."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from canon_gym.perception.pixels import resized
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.tracking.sam2 import Features, Sam2

MOST = 20
_GRID, _BATCH = 24, 24
_QUALITY, _STABILITY = 0.3, 0.75
"""Lenient, since SAM 2 rates small things low, and a region that is not offered cannot be picked."""
_LARGEST = 0.4
"""A region that covers more of the image is the table or a wall."""
_SMALL = 0.02
"""The parts of a region that covers less are left out: they are its faces, and their tags would pile up."""
_SAME = 0.6
"""The IoU from which two masks are one region."""
_SIDE, _TAG = 512, 12
"""Pixels of the numbered image's longer side, and of half a tag."""


def propose(sam: Sam2, features: Features, size: Sequence[int]) -> np.ndarray:
    """At most `MOST` masks (regions, H, W), the largest first, from a grid of points."""
    axis = (torch.arange(_GRID) + 0.5) / _GRID
    found, ratings = [], []
    for points in torch.cartesian_prod(axis, axis)[:, None].split(_BATCH):
        logits, quality = sam.segment(features, points, torch.ones(len(points), 1, dtype=torch.long), several=True)
        logits, quality = logits.flatten(0, 1), quality.flatten()
        sure, inside, maybe = ((logits > level).float().mean(dim=(1, 2)) for level in (1, 0, -1))
        good = (quality > _QUALITY) & (sure > _STABILITY * maybe) & (inside < _LARGEST)
        found.append(logits[good])
        ratings.append(quality[good])
    left = torch.cat(found)[torch.cat(ratings).argsort(descending=True, stable=True)]
    kept: list[np.ndarray] = []
    while len(left) and len(kept) < MOST:
        if (mask := resized(left[:1], size)[0] > 0).any():
            kept.append(mask.cpu().numpy())
        best, others = left[0] > 0, left > 0
        left = left[(best & others).sum(dim=(1, 2)) < _SAME * (best | others).sum(dim=(1, 2))]
    if not kept:
        raise NothingFound("SAM 2 finds no region to choose from. Check the image, or give a box or points.")
    kept.sort(key=lambda mask: -mask.sum())
    wholes = [
        mask
        for index, mask in enumerate(kept)
        if not any(other.mean() < _SMALL and other[mask].mean() > 0.7 for other in kept[:index])
    ]
    return np.stack(wholes)


def numbered(image: np.ndarray, masks: np.ndarray) -> Image.Image:
    """Each region is outlined and tagged, from 1. A tag that would hide its region stands above it."""
    size = [max(round(side * _SIDE / max(image.shape[:2])), 1) for side in image.shape[1::-1]]
    pixels = np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
    large = [np.array(Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)) for mask in masks]
    large = [mask >= mask.max() / 2 for mask in large]
    for mask in large:
        pixels[ndimage.binary_dilation(mask, iterations=2) & ~mask] = (0, 255, 255)
    pil_image, taken = Image.fromarray(pixels), np.zeros(pixels.shape[:2], bool)
    pen, font = ImageDraw.Draw(pil_image), ImageFont.load_default(2 * _TAG - 4)
    # The smallest goes first, so that the tag of a whole keeps off its parts.
    for number, mask in reversed(list(enumerate(large, 1))):
        free = mask & ~taken
        room = ndimage.distance_transform_edt(np.pad(free if free.any() else mask, 1))[1:-1, 1:-1]
        y, x = np.unravel_index(room.argmax(), room.shape)
        if mask.sum() < 5 * (2 * _TAG) ** 2:
            y = np.flatnonzero(mask[:, x])[0] - _TAG
        x, y = np.clip([x, y], _TAG, np.array(size) - _TAG).tolist()
        pen.rectangle((x - _TAG, y - _TAG, x + _TAG, y + _TAG), "black")
        pen.text((x, y), str(number), "white", font, anchor="mm")
        taken |= mask
        taken[max(y - 2 * _TAG, 0) : y + 2 * _TAG, max(x - 2 * _TAG, 0) : x + 2 * _TAG] = True
    return pil_image
