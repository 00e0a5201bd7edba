"""The look of a MuJoCo scene, and its cameras. Shifts are kept beside the model, never in it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import mujoco
import numpy as np

from canon_gym.envs.robosuite import tabletop
from canon_gym.frames import PARTS, Frame, labels_of, stack
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed, Prop, Tabletop

VISIBLE_GROUPS = (1, 2)
"""robosuite draws these geom groups, and hides the collision geoms of group 0."""


PROP_SPECULAR, PROP_SHININESS = 0.2, 0.3


class Look(NamedTuple):
    """What the shifts have made of a scene."""

    paint: Mapping[int, Colour]
    """By geom."""
    placed: Sequence[Placed]

    @property
    def props(self) -> tuple[Prop, ...]:
        return tuple(placed.prop for placed in self.placed)


class Painter(Protocol):
    def draw(self, cameras: Sequence[int], size: int, colour: bool, centres: bool, look: Look) -> list[Frame]:
        """Per camera: "image" if `colour`; "geoms" (1 + the geom's id, or 0) and "depth" if `centres`."""


class MujocoScene:
    """`parts` has each geom's part. `assets` is a model with the same meshes and textures that outlives this
    scene, so that scenes copied from it share what is built from those. `xml` gives its source."""

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        parts: np.ndarray,
        renderer: str,
        assets: mujoco.MjModel,
        xml: Callable[[], str],
    ) -> None:
        self._model, self._data, self._parts = model, data, parts
        self._part_of = np.concatenate([[0], parts]).astype(np.uint8)
        self._paint: dict[int, Colour] = {}
        self.props: list[Placed] = []
        self._painter: Painter
        if renderer == "fast":
            from canon_gym.envs.robosuite.fast import FastPainter

            self._painter = FastPainter(model, data, assets)
        else:
            from canon_gym.envs.robosuite.native import NativePainter

            self._painter = NativePainter(model, data, assets, xml)

    def restore(self) -> None:
        self._paint, self.props = {}, []

    def tabletop(self) -> Tabletop:
        return tabletop.measure(self._model, self._data, self._parts)

    def paint(self, part: str, colour: Colour) -> None:
        self._paint |= dict.fromkeys(np.flatnonzero(np.isin(self._parts, PARTS[part])).tolist(), colour)

    def capture(self, cameras: Sequence[str], size: int, channels: Collection[str]) -> Frame:
        ids = [self._model.camera(name).id for name in cameras]
        centres = any(channel != "image" for channel in channels)
        frame = stack(self._painter.draw(ids, size, "image" in channels, centres, Look(self._paint, self.props)))
        if centres:
            frame["parts"] = self._part_of.take(frame["geoms"])
            frame["labels"] = labels_of(frame["parts"])
        return {channel: frame[channel] for channel in channels}


def clip_planes(model: mujoco.MjModel) -> tuple[float, float]:
    """The near and far distance, in metres."""
    return model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent
