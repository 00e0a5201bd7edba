"""The grids into which MuJoCo cuts planes. Light is computed at their vertices, so they show under a spot light."""

from functools import lru_cache

import mujoco
import numpy as np

from canon_gym.envs.mujoco.assets import Plane
from canon_gym.envs.mujoco.cameras import clip_planes

_CELLS = mujoco.mjMAXPLANEGRID


def grid(model: mujoco.MjModel, assets: mujoco.MjModel, geom: int) -> Plane:
    *halves, spacing = model.geom_size[geom].tolist()
    reach = 2.1 * clip_planes(assets)[1] + 2 * _periods(assets, geom)
    xs, ys = (_cuts(half, spacing) if half > 0 else _even(width) for half, width in zip(halves, reach, strict=True))
    return xs, ys


@lru_cache(maxsize=64)
def _cuts(half: float, spacing: float) -> tuple[float, ...]:
    """Whole cells in the middle, and what is left over at both ends."""
    spacing = max(spacing, half / (_CELLS - 2))
    cells = int(half / spacing) // 2 * 2
    return tuple(np.unique([-half, *np.clip((2 * np.arange(cells + 1) - cells) * spacing, -half, half), half]).tolist())


def _even(width: float) -> tuple[float, ...]:
    return tuple(np.linspace(-width / 2, width / 2, _CELLS + 1).tolist())


def _periods(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """The metres in x and y after which an infinite plane's texture repeats."""
    material, plain = model.geom_matid[geom], 2.1 * clip_planes(model)[1] / (_CELLS - 2)
    repeats = model.mat_texrepeat[material].tolist() if material >= 0 else (0, 0)
    return np.array([2 / repeat if repeat > 0 else plain for repeat in repeats])


def recentred(model: mujoco.MjModel, geom: int, pose: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """The position of an infinite plane: a large one that follows the camera, in steps that its texture hides."""
    steps, axes = 2 * _periods(model, geom), pose[:, :2]
    offset = steps * np.round((eye - pose[:, 3]) @ axes / steps)
    return pose[:, 3] + axes @ (offset * (model.geom_size[geom, :2] <= 0))
