"""The look of a MuJoCo scene, and its cameras. Physics never meets a shift: each is kept beside the model."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, Protocol

import mujoco
import numpy as np

from canon_gym.envs.mujoco import assets, tabletop
from canon_gym.errors import InputError
from canon_gym.frames import Frame, labels_of, stack
from canon_gym.ood_variants.appearance import ID_OPTICS, SURFACES, Optics, Overrides, Scene
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed, Prop, Tabletop

VISIBLE_GROUPS = (1, 2)
"""robosuite draws these geom groups, and hides the collision geoms of group 0."""


PROP_SPECULAR, PROP_SHININESS = 0.2, 0.3


class Layer(NamedTuple):
    """A look with opaque coats, which a painter draws in one pass."""

    overrides: Overrides
    geoms: Mapping[str, list[int]]
    """Of each surface."""
    placed: Sequence[Placed]
    props: tuple[Prop, ...]
    """The meshes to have loaded, those of `placed` among them."""


class Backend(Protocol):
    def draw(self, cameras: Sequence[int], size: int, colour: bool, centres: bool, layer: Layer) -> list[Frame]:
        """Per camera: "image" if `colour`; "geoms" (1 + the geom's id, or 0) and "depth" if `centres`."""


class MujocoScene(Scene):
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
        landmarks: tabletop.Landmarks = tabletop.LANDMARKS,
    ) -> None:
        super().__init__()
        self._model, self._data, self._parts, self._landmarks = model, data, parts, landmarks
        self._part_of = np.concatenate([[0], parts]).astype(np.uint8)
        self._geoms = {
            name: np.setdiff1d(np.flatnonzero(np.isin(parts, values)), landmarks.objects).tolist()
            for name, values in SURFACES.items()
        }
        self._new_backend: Callable[[], Backend]
        if renderer == "fast":
            from canon_gym.envs.mujoco.fast import FastBackend

            self._new_backend = partial(FastBackend, model, data, assets)
        else:
            from canon_gym.envs.mujoco.native import NativeBackend

            self._new_backend = partial(NativeBackend, model, data, assets, xml)
        self._backends: list[Backend] = [self._new_backend()]
        """One for each layer, so that each keeps its own backdrop."""

    def restore(self) -> None:
        super().restore()
        self.props: list[Placed] = []
        self.stock: list[Prop] = []

    def tabletop(self) -> Tabletop:
        return tabletop.measure(self._model, self._data, self._parts, self._landmarks)

    def likeness(self) -> tuple[Colour, np.ndarray]:
        model = self._model
        halves = model.geom_aabb[:, 3:]
        seen = [geom for geom in self._geoms["target"] if model.geom_group[geom] in VISIBLE_GROUPS]
        largest = max(seen, key=lambda geom: halves[geom].prod())
        return assets.mean_colour(model, largest), halves[largest].copy()

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        if (size := shape[0]) != shape[1]:
            raise InputError("MuJoCo scenes render square images only. Give image_size as one number.")
        ids = [self._model.camera(name).id for name in cameras]
        props = tuple(dict.fromkeys([*self.stock, *(placed.prop for placed in self.props)]))

        def draw(index: int, overrides: Overrides, channels: Collection[str]) -> Frame:
            if index == len(self._backends):
                self._backends.append(self._new_backend())
            centres, layer = any(c != "image" for c in channels), Layer(overrides, self._geoms, self.props, props)
            frame = stack(self._backends[index].draw(ids, size, "image" in channels, centres, layer))
            if centres:
                frame["parts"] = self._part_of.take(frame["geoms"])
                frame["labels"] = labels_of(frame["parts"])
            return {channel: frame[channel] for channel in channels}

        optics = self.appearance.optics
        with nullcontext() if optics is ID_OPTICS else _seen_through(self._model, self._data, optics):
            return self.appearance.blend(draw, channels)


@contextmanager
def _seen_through(model: mujoco.MjModel, data: mujoco.MjData, optics: Optics) -> Iterator[None]:
    """Change the lights and cameras where both renderers read them, for as long as an image takes."""
    lights = [model.light_diffuse, model.light_specular, model.vis.headlight.diffuse, model.vis.headlight.specular]
    saved = [(a, a.copy()) for a in (*lights, data.light_xdir, data.cam_xpos, data.cam_xmat, model.cam_fovy)]
    try:
        for colour in lights:
            colour *= optics.light_gain
        data.light_xdir = data.light_xdir @ optics.light_turn.T
        fixed = model.body_weldid[model.cam_bodyid] == 0
        data.cam_xpos[fixed] += optics.camera_offset
        data.cam_xmat[fixed] = (optics.camera_turn @ data.cam_xmat[fixed].reshape(-1, 3, 3)).reshape(-1, 9)
        model.cam_fovy = [optics.field_of_view(degrees) for degrees in model.cam_fovy]
        yield
    finally:
        for array, values in saved:
            array[:] = values


def clip_planes(model: mujoco.MjModel) -> tuple[float, float]:
    """The near and far distance, in metres."""
    return model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent
