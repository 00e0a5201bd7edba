"""The look of a MuJoCo scene, and its cameras. Shifts are kept beside the model, never in it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import mujoco
import numpy as np

from canon_gym.frames import PARTS, Frame, labels_of, stack
from canon_gym.ood_variants.colours import Colour

VISIBLE_GROUPS = (1, 2)
"""robosuite draws these geom groups, and hides the collision geoms of group 0."""


class Painter(Protocol):
    def draw(
        self, cameras: Sequence[int], size: int, colour: bool, centres: bool, paint: Mapping[int, Colour]
    ) -> list[Frame]:
        """Per camera: "image" if `colour`; "geoms" (1 + the geom's id, 0 for sky) and "depth" if `centres`."""


class MujocoScene:
    """`parts` has each geom's part. `assets` is a model with the same meshes and textures that outlives this
    scene, so that scenes copied from it share what is built from those."""

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        parts: np.ndarray,
        renderer: str,
        assets: mujoco.MjModel,
    ) -> None:
        self._model, self._parts = model, parts
        self._part_of = np.concatenate([[0], parts]).astype(np.uint8)
        self._paint: dict[int, Colour] = {}
        self._painter: Painter
        if renderer == "fast":
            from canon_gym.envs.robosuite.fast import FastPainter

            self._painter = FastPainter(model, data, assets)
        else:
            from canon_gym.envs.robosuite.native import NativePainter

            self._painter = NativePainter(model, data, assets)

    def restore(self) -> None:
        self._paint = {}

    def paint(self, part: str, colour: Colour) -> None:
        self._paint |= dict.fromkeys(np.flatnonzero(np.isin(self._parts, PARTS[part])).tolist(), colour)

    def capture(self, cameras: Sequence[str], size: int, channels: Collection[str]) -> Frame:
        ids = [self._model.camera(name).id for name in cameras]
        centres = any(channel != "image" for channel in channels)
        frame = stack(self._painter.draw(ids, size, "image" in channels, centres, self._paint))
        if centres:
            frame["parts"] = self._part_of.take(frame["geoms"])
            frame["labels"] = labels_of(frame["parts"])
        return {channel: frame[channel] for channel in channels}


def clip_planes(model: mujoco.MjModel) -> tuple[float, float]:
    """The near and far distance, in metres."""
    return model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent
