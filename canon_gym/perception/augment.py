"""Augmentation in image space, which gives each rendered frame many more appearances."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from canon_gym import jit
from canon_gym.frames import TABLE, Frame, Label
from canon_gym.perception.mottles import SIDE, mottles

_REGIONS = ((Label.BACKGROUND,), (Label.ARM, Label.GRIPPER), (Label.TARGET,), (TABLE,), (Label.GOAL,), (Label.OTHER,))
TABLE_REGION = 3
_REPAINTED = (0.3, 0.2, 0.8, 0.85, 0.5, 0.3)
"""How often each region gets a new colour."""
_MOTTLED = (0.3, 0.15, 0.15, 0.45, 0.2, 0.15)
"""How often that is a pattern of two."""
_REFRAMED, _ZOOM, _SLIDE = 0.45, 1.4, 0.12
"""How often an image is zoomed and slid, by up to what factor, and how far, in halves of its side."""


class _Paints(NamedTuple):
    """For each image and region."""

    chosen: np.ndarray
    colours: np.ndarray
    """(2, 3): at the pattern's 0 and at its 1."""
    pattern: np.ndarray
    """Which of the mottles, or -1."""
    mapping: np.ndarray
    """(3, 3), from pixels to the pattern."""
    light: np.ndarray
    """(5,): the shading's exponent, the gloss and its exponent, and the slopes of brightness across and down."""


def regions(roles: Collection[Label]) -> tuple[tuple[int, ...], ...]:
    """The parts in each row of a coverage. The rows after the last that these roles need are left out."""
    return _REGIONS[: TABLE_REGION + 1 + max(roles) - Label.TARGET]


def augment(images: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """`images` is (N, H, W, 3), and `coverage` (N, regions, H, W) the `regions`' shares of a pixel; both uint8.

    It samples from torch's global stream, which a training's snapshot keeps.
    """
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    return _corrupt(repaint(images, coverage, rng), rng)


def repaint(images: np.ndarray, coverage: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give regions new colours under their old shading.

    An edge pixel is a blend, so each region's part in it is taken from the pure pixels nearby and replaced
    alone. Left in, a fringe of the ID colour would give the outline away.
    """
    painted = np.array(images, order="C")
    paints = _sample_paints(len(images), coverage.shape[1], images.shape[2], rng)
    _repaint(np.ascontiguousarray(images), np.ascontiguousarray(coverage), paints, mottles(), painted)
    return painted


def _sample_paints(count: int, rows: int, width: int, rng: np.random.Generator) -> _Paints:
    def uniform(low: float = 0, high: float = 1, values: int = 1) -> np.ndarray:
        return rng.uniform(low, high, (count, rows, values))

    colour = uniform(0, 1.2, 3)
    colour = np.where(uniform() < 0.25, colour[..., :1] + uniform() ** 3 * uniform(-0.1, 0.1, 3), colour)
    colour = np.where(uniform() < 0.15, colour * uniform(0, 0.3), colour)
    # Now and then a region is close to the table's colour, so that shape and shading must do.
    colour = np.where(uniform() < 0.1, colour[:, [TABLE_REGION]] + uniform(-0.15, 0.15, 3), colour)
    colours = np.stack([colour, colour + uniform(0.2, 1) * (uniform(0, 1.2, 3) - colour)], axis=2)
    mottled = uniform()[..., 0] < _MOTTLED[:rows]
    pattern = np.where(mottled, rng.integers(len(mottles()), size=colour.shape[:2]), -1)

    turn, zoom, squash = uniform(0, 2 * np.pi), np.exp(uniform(-1.8, 1)) * 84 / width, uniform(1, 1.8)
    cosine, sine, start = zoom * np.cos(turn), zoom * np.sin(turn), uniform(0, SIDE, 2)
    affine = [cosine, -sine * squash, start[..., :1], sine, cosine * squash, start[..., 1:]]
    mapping = np.concatenate([*affine, 0 * turn, uniform(0, 0.6) / width, 1 + 0 * turn], axis=2)
    light = [uniform(0.3, 1.4), 0.3 * uniform() ** 2, uniform(0, 3), uniform(0, 0.12) * uniform(-1, 1, 2)]
    chosen = uniform()[..., 0] < _REPAINTED[:rows]
    return _Paints(chosen, colours, pattern, mapping.reshape(count, -1, 3, 3), np.concatenate(light, 2))


@jit.cached(nogil=True, fastmath=True, error_model="numpy")
def _repaint(images: np.ndarray, coverage: np.ndarray, paints: _Paints, patterns: np.ndarray, out: np.ndarray) -> None:
    count, rows, height, width = coverage.shape
    purity = (np.arange(256) / 255) ** 8
    chosen, colours, pattern, mapping, light = paints
    blend, touched = np.empty((height, width, 3), np.float32), np.empty((height, width), np.bool_)
    shading, gloss = np.empty(256), np.empty(256)
    for n in range(count):
        image = images[n]
        blend[:], touched[:] = 0, False
        for r in range(rows):
            if chosen[n, r]:
                touched |= coverage[n, r] > 0
        for r in range(rows):
            share, new, which = coverage[n, r], chosen[n, r], pattern[n, r]
            if new:
                total, weight = 0.0, 1e-9
                for y in range(height):
                    for x in range(width):
                        if share[y, x]:
                            total += purity[share[y, x]] * max(image[y, x, 0], image[y, x, 1], image[y, x, 2])
                            weight += purity[share[y, x]]
                for level in range(256):
                    logarithm = light[n, r, 0] * np.log(level / (total / weight + 0.25) + 1e-3)
                    shading[level] = 255 * np.exp(logarithm)
                    gloss[level] = 255 * light[n, r, 1] * np.exp(light[n, r, 2] * logarithm)
            (r0, g0, b0), (r1, g1, b1) = colours[n, r, 0], colours[n, r, 1]
            (ux, uy, u0), (vx, vy, v0), tilt = mapping[n, r, 0], mapping[n, r, 1], mapping[n, r, 2, 1]
            across, down = 2 * light[n, r, 3] / width, 2 * light[n, r, 4] / height
            for y in range(height):
                near = 1 / (1 + tilt * y)
                for x in range(width):
                    if not (share[y, x] and touched[y, x]):
                        continue
                    red, green, blue = float(image[y, x, 0]), float(image[y, x, 1]), float(image[y, x, 2])
                    if share[y, x] < 255:
                        red, green, blue, weight = 0.0, 0.0, 0.0, 1e-30
                        for j in range(max(y - 1, 0), min(y + 2, height)):
                            for i in range(max(x - 1, 0), min(x + 2, width)):
                                pure = purity[share[j, i]]
                                red, green = red + pure * image[j, i, 0], green + pure * image[j, i, 1]
                                blue, weight = blue + pure * image[j, i, 2], weight + pure
                        red, green, blue = red / weight, green / weight, blue / weight
                    if new:
                        mix = 0.0
                        if which >= 0:
                            u, v = (ux * x + uy * y + u0) * near, (vx * x + vy * y + v0) * near
                            i, j = int(np.floor(u)), int(np.floor(v))
                            for k in range(4):
                                corner = patterns[which, (j + k // 2) & (SIDE - 1), (i + k % 2) & (SIDE - 1)]
                                mix += corner * (1 - abs(u - i - k % 2)) * (1 - abs(v - j - k // 2))
                        level = int(max(red, green, blue))
                        lit = shading[level] * (1 + across * (x - width / 2) + down * (y - height / 2))
                        red = min(max((r0 + mix * (r1 - r0)) * lit + gloss[level], 0), 255)
                        green = min(max((g0 + mix * (g1 - g0)) * lit + gloss[level], 0), 255)
                        blue = min(max((b0 + mix * (b1 - b0)) * lit + gloss[level], 0), 255)
                    part = share[y, x] / 255
                    blend[y, x, 0] += part * red
                    blend[y, x, 1] += part * green
                    blend[y, x, 2] += part * blue
        for y in range(height):
            for x in range(width):
                if touched[y, x]:
                    for c in range(3):
                        out[n, y, x, c] = min(blend[y, x, c] + 0.5, 255)


def _corrupt(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Exposure, colour cast, blur and noise, each on a few images."""
    for index, (exposed, cast, blurred, noisy) in enumerate(rng.random((len(images), 4)) < (0.2, 0.15, 0.08, 0.08)):
        if exposed or cast or blurred or noisy:
            gain = 2 ** (exposed * rng.uniform(-1, 1)) * (1 + cast * rng.uniform(-0.2, 0.2, 3))
            values = images[index].reshape(images.shape[1], -1) * np.tile(gain.astype(np.float32), images.shape[2])
            values = values.clip(0, 255).reshape(images.shape[1:])
            if blurred:
                values = ndimage.gaussian_filter(values, rng.uniform(0.3, 1.4), truncate=2.5, axes=(0, 1))
            if noisy:
                values += rng.uniform(0, 25) * rng.standard_normal(values.shape, np.float32)
            images[index] = (values + 0.5).clip(0, 255)
    return images


def reframe(batch: Frame, share: float = _REFRAMED) -> Frame:
    """Zoom and slide a `share` of these tensors' images, (N, 3, H, W) float, with their maps, (N, H, W).

    Without this, a segmenter among distractors learns to tell the target by its size and place.
    """
    images = batch["image"]
    chosen, zoom, *slide = (2 * torch.rand(4, len(images), 1, 1) - 1).to(images.device)
    chosen = chosen < 2 * share - 1
    height, width = (torch.arange(1 - size, size, 2, device=images.device) / size for size in images.shape[2:])
    places = width * _ZOOM**zoom + _SLIDE * slide[0], height[:, None] * _ZOOM**zoom + _SLIDE * slide[1]
    grid = torch.stack(torch.broadcast_tensors(*places), dim=-1)

    def moved(maps: torch.Tensor, mode: str) -> torch.Tensor:
        new = F.grid_sample(maps.float(), grid, mode, "border", align_corners=False).to(maps.dtype)
        return maps.where(~chosen[..., None], new)

    return {
        key: moved(maps, "bilinear").contiguous(memory_format=torch.channels_last)
        if maps.ndim == 4
        else moved(maps[:, None], "nearest")[:, 0]
        for key, maps in batch.items()
    }
