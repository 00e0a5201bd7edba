"""Training on parts of large frames. The network is convolutional, so a step costs the same at any resolution."""

import numpy as np
import torch
from torch.nn import functional as F

from canon_gym.frames import Frame

SIDE = 96
"""About as far as the network sees."""
_ON_A_ROLE = 0.6
"""The share of the crops that are centred near a role, which may fill little of the frame."""
_ZOOM, _TURN = 1.3, 0.3
"""The most by which a crop is scaled, and turned, in radians."""


def cropped(data: Frame, rows: np.ndarray) -> Frame:
    """A random square of each of these rows' "image", "labels" and "coverage". It samples from torch's stream."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    crops = [_crop({channel: values[row] for channel, values in data.items()}, rng) for row in rows]
    images, labels, coverage = np.split(np.stack(crops), [3, 4], axis=1)
    return {"image": images.transpose(0, 2, 3, 1).copy(), "labels": labels[:, 0].copy(), "coverage": coverage.copy()}


def _crop(frame: Frame, rng: np.random.Generator) -> np.ndarray:
    """(channels, SIDE, SIDE) uint8: the image, the labels and the coverage."""
    labels = frame["labels"]
    size, coarse = np.array(labels.shape), labels[::2, ::2]
    centre = rng.uniform(0, size)
    if rng.random() < _ON_A_ROLE and len(present := np.unique(coarse[coarse > 0])):
        centre = 2 * rng.choice(np.argwhere(coarse == rng.choice(present))) + rng.uniform(-0.4, 0.4, 2) * SIDE
    half, turn = SIDE / 2 * _ZOOM ** rng.uniform(-1, 1), rng.uniform(-_TURN, _TURN)
    margin = np.minimum(0.8 * half, size / 2)
    centre = centre.clip(margin, size - margin)

    low, high = (centre - 1.3 * half).clip(0).astype(int), np.minimum(centre + 1.3 * half + 1, size).astype(int)
    window = np.s_[low[0] : high[0], low[1] : high[1]]
    axis = (np.arange(SIDE) * 2 + 1 - SIDE) / SIDE * half
    across, down = np.meshgrid(axis, axis)
    offsets = np.stack([down * np.cos(turn) + across * np.sin(turn), across * np.cos(turn) - down * np.sin(turn)], -1)
    grid = torch.from_numpy((centre - low + offsets) / (high - low) * 2 - 1).flip(-1).float()[None]

    def moved(maps: np.ndarray, mode: str) -> torch.Tensor:
        part = torch.from_numpy(maps[:, window[0], window[1]].astype(np.float32))[None]
        return F.grid_sample(part, grid, mode, "reflection", align_corners=False)[0]

    channels = (
        (frame["image"].transpose(2, 0, 1), "bilinear"),
        (labels[None], "nearest"),
        (frame["coverage"], "bilinear"),
    )
    return torch.cat([moved(*each) for each in channels]).round().byte().numpy()
