"""The appearance of a MuJoCo scene, and its cameras. Physics never meets a shift: each is kept beside the model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import mujoco
import numpy as np

from canon_gym.envs.mujoco import tabletop
from canon_gym.envs.mujoco.assets import mean_colour
from canon_gym.envs.mujoco.backend import Backend, Layer, Source
from canon_gym.envs.mujoco.cameras import extrinsics, intrinsics
from canon_gym.envs.mujoco.texture_cache import cached_textures
from canon_gym.envs.mujoco.versions import is_orthographic
from canon_gym.errors import InputError, one_of
from canon_gym.frames import TABLE, Frame, Label, labels_of, stack
from canon_gym.ood_variants.appearance import ID_OPTICS, SURFACES, Optics, Overrides, Scene
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed, Prop, Tabletop
from canon_gym.rendering.mipmaps import MIPMAPS

VISIBLE_GROUPS = (1, 2)
"""robosuite renders these geom groups, and hides the collision geoms of group 0."""
MUJOCO_GROUPS = (0, 1, 2)
"""MuJoCo's own choice of groups, which robosuite keeps for sites."""


class MujocoScene(Scene):
    """`parts` has each geom's part, and `site_parts` each site's; by default, a site has that of its body's geoms.

    Meshes and textures are read from `assets` alone, so `model` may have placeholders with the same ids. What is
    built from `assets` is shared by all scenes over it, and it must not change. `xml` gives its source.

    The fast renderer shrinks textures as the native one does, or more smoothly with `mipmaps="box"`.

    In a scene of `scans`, the fast renderer takes its textures from the user's cache, and `assets` need not have them.
    It then also renders as `rendering.stage.Stage.dense` says.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        parts: np.ndarray,
        renderer: str,
        assets: mujoco.MjModel,
        xml: Callable[[], str],
        landmarks: tabletop.Landmarks = tabletop.LANDMARKS,
        *,
        site_parts: np.ndarray | None = None,
        geom_groups: Collection[int] = VISIBLE_GROUPS,
        site_groups: Collection[int] = MUJOCO_GROUPS,
        mipmaps: str | None = None,
        scans: bool = False,
    ) -> None:
        super().__init__()
        self._model, self._data, self._parts, self._landmarks = model, data, parts, landmarks
        site_parts = _parts_by_body(model, parts) if site_parts is None else site_parts
        self._part_of = np.concatenate([[0], parts, site_parts]).astype(np.uint8)
        # A site without a part is a marker, and no piece of the background.
        painted = np.concatenate([np.ones(model.ngeom, bool), self._part_of[1 + model.ngeom :] != Label.BACKGROUND])
        painted[list(landmarks.objects)] = False
        self._elements = {
            name: np.flatnonzero(np.isin(self._part_of[1:], values) & painted).tolist()
            for name, values in SURFACES.items()
        }
        has_role = labels_of(self._part_of) != Label.BACKGROUND
        mipmaps = one_of("mipmaps", mipmaps or "opengl", MIPMAPS)
        textures = cached_textures(xml(), mipmaps) if scans and renderer == "fast" else None
        self._source = Source(model, data, assets, tuple(geom_groups), tuple(site_groups), has_role, mipmaps, textures)
        self._new_backend: Callable[[], Backend]
        if renderer == "fast":
            from canon_gym.envs.mujoco.fast import FastBackend

            self._new_backend = partial(FastBackend, self._source)
        else:
            from canon_gym.envs.mujoco.native import NativeBackend

            self._new_backend = partial(NativeBackend, self._source, xml)
        self._backends: list[Backend] = [self._new_backend()]
        """One for each layer, so that each keeps its own backdrop."""

    def restore(self) -> None:
        super().restore()
        self.props: list[Placed] = []
        self.stock: list[Prop] = []

    def tabletop(self) -> Tabletop:
        return tabletop.measure(self._model, self._data, self._parts, self._landmarks)

    def likeness(self) -> tuple[Colour, np.ndarray]:
        model, groups = self._model, self._source.geom_groups
        halves = model.geom_aabb[:, 3:]
        seen = [geom for geom in self._elements["target"] if geom < model.ngeom and model.geom_group[geom] in groups]
        if not seen:
            raise InputError("Look-alikes copy a visible geom of the target, and it has none. Leave that shift out.")
        largest = max(seen, key=lambda geom: halves[geom].prod())
        return mean_colour(self._source, largest), halves[largest].copy()

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """Besides those of a `Frame`, there is the channel "geoms": 1 + the id of the geom at a pixel, or 0.

        "intrinsics" (cameras, 3, 3) and "extrinsics" (cameras, 4, 4) render nothing.
        """
        model, optics = self._model, self.appearance.optics
        ids = [model.camera(name).id for name in cameras]
        rendered = [channel for channel in channels if channel not in ("intrinsics", "extrinsics")]
        with nullcontext() if optics is ID_OPTICS else _seen_through(model, self._data, optics, self._pivot()):
            frame = self.appearance.blend(partial(self._render, ids, shape), rendered) if rendered else {}
            if "intrinsics" in channels:
                frame["intrinsics"] = intrinsics(model, ids, shape)
            if "extrinsics" in channels:
                frame["extrinsics"] = extrinsics(self._data, ids)
        return frame

    def _render(
        self, cameras: list[int], shape: tuple[int, int], index: int, overrides: Overrides, channels: Collection[str]
    ) -> Frame:
        if index == len(self._backends):
            self._backends.append(self._new_backend())
        props = tuple(dict.fromkeys([*self.stock, *(placed.prop for placed in self.props)]))
        centres, layer = any(c != "image" for c in channels), Layer(overrides, self._elements, self.props, props)
        frame = stack(self._backends[index].render(cameras, (shape[0], shape[1]), "image" in channels, centres, layer))
        if centres:
            frame["parts"] = self._part_of.take(frame["elements"])
            frame["labels"] = labels_of(frame["parts"])
        if "geoms" in channels:
            frame["geoms"] = frame["elements"] * (frame["elements"] <= self._model.ngeom)
        return {channel: frame[channel] for channel in channels}

    def _pivot(self) -> np.ndarray:
        """The point about which a shift turns the lights: the table, or else the middle of the model."""
        table = self._data.geom_xpos[self._parts == TABLE]
        return table.mean(axis=0) if len(table) else self._model.stat.center


def _parts_by_body(model: mujoco.MjModel, parts: np.ndarray) -> np.ndarray:
    """For each site, the part of the first geom in its body, or in the nearest body above it that has geoms."""
    of_body = [int(Label.BACKGROUND)]
    for body in range(1, model.nbody):
        first = model.body_geomadr[body]
        of_body.append(parts[first] if first >= 0 else of_body[model.body_parentid[body]])
    return np.array(of_body)[model.site_bodyid]


@contextmanager
def _seen_through(model: mujoco.MjModel, data: mujoco.MjData, optics: Optics, pivot: np.ndarray) -> Iterator[None]:
    """Change the lights and cameras where both renderers read them, for as long as an image takes."""
    colours = [model.light_diffuse, model.light_specular, model.vis.headlight.diffuse, model.vis.headlight.specular]
    poses = [data.light_xpos, data.light_xdir, data.cam_xpos, data.cam_xmat]
    saved = [(array, array.copy()) for array in (*colours, *poses, model.cam_fovy, model.cam_intrinsic)]
    try:
        for colour in colours:
            colour *= optics.light_gain
        # A light that turned on the spot would lose the table from its cone, and a point light would not change.
        data.light_xpos += (data.light_xpos - pivot) @ (optics.light_turn - np.eye(3)).T
        data.light_xdir = data.light_xdir @ optics.light_turn.T
        fixed = model.body_weldid[model.cam_bodyid] == 0
        data.cam_xpos[fixed] += optics.camera_offset
        data.cam_xmat[fixed] = (optics.camera_turn @ data.cam_xmat[fixed].reshape(-1, 3, 3)).reshape(-1, 9)
        # An orthographic camera's "fovy" is the height of its view, in metres.
        model.cam_fovy = [
            fovy / optics.zoom if is_orthographic(model, camera) else optics.field_of_view(fovy)
            for camera, fovy in enumerate(model.cam_fovy)
        ]
        model.cam_intrinsic[:, :2] *= optics.zoom
        yield
    finally:
        for array, values in saved:
            array[:] = values
