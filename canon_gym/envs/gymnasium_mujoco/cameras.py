"""An env's scene as its own `render()` would show it, through our renderers."""

import weakref
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

import gymnasium as gym
import mujoco
import numpy as np

from canon_gym.envs.adapter import surface_factors
from canon_gym.envs.gymnasium_mujoco.discovery import FREE_ID, find_data, replace_renderers
from canon_gym.envs.gymnasium_mujoco.free_camera import FREE, free_pose, replica_of, shared_arrays
from canon_gym.envs.gymnasium_mujoco.roles import find_roles, flat_meshes
from canon_gym.envs.mujoco import tabletop
from canon_gym.envs.mujoco.scene import MUJOCO_GROUPS, MujocoScene
from canon_gym.envs.task import Task
from canon_gym.errors import CanonError, InputError, one_of
from canon_gym.frames import Frame, Label

_POSES = [
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir"),
    *("qpos", "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "flexvert_xpos", "sensordata"),
    *("ten_wrapadr", "ten_wrapnum", "ten_length", "wrap_obj", "wrap_xpos"),
]
_PLACES = [f"{kind}_{name}" for kind in ("body", "geom", "site") for name in ("pos", "quat")]
_ASSETS = ("mesh_vert", "mesh_face", "mesh_normal", "mesh_texcoord", "tex_data", "hfield_data", "geom_type", "names")
_TEXTURE_STRIDE = 1009
_shared_assets: weakref.WeakValueDictionary[tuple, mujoco.MjModel] = weakref.WeakValueDictionary()


class EnvModel:
    """An env's model and data, with its renderers replaced."""

    def __init__(self, env: gym.Env) -> None:
        self.env, self.data = env, find_data(env)
        self.model: mujoco.MjModel = self.data.model
        self.renderers = replace_renderers(env, self.data)
        self._save, self._restore = _saver(self.data)
        self._places = [getattr(self.model, name) for name in _PLACES]
        self.names = {camera: name for camera in range(self.model.ncam) if (name := self.model.camera(camera).name)}
        """Of the cameras, by id."""
        if FREE not in self.names.values():
            self.names[FREE_ID] = FREE

    def read_as_rendered(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]] = ()) -> int | None:
        """Copy each pair's second array into its first while the env renders, and return the camera that it used.

        Some envs place their goal only in `render()`. What that changes is undone, so that images never move physics.
        """
        if not self.renderers:
            _copy(pairs)
            return None
        self._save()
        places = [(array, array.copy()) for array in self._places]
        for renderer in self.renderers:
            renderer.camera = None
        try:
            with suppress(NotImplementedError):
                self.env.unwrapped.render()
            _copy(pairs)
        except CanonError:
            raise
        except Exception as error:
            raise InputError(
                f"The render() of {self.env.unwrapped} fails: {type(error).__name__}: {error}. It is called without "
                'OpenGL, since it may place markers. Build the env with render_mode="rgb_array".'
            ) from error
        finally:
            _copy(places)
            self._restore()
        return next((renderer.camera for renderer in self.renderers if renderer.camera is not None), None)

    def default_camera(self) -> str:
        """The one that `render()` names, or else the first that is fixed to the world, or else the free one."""
        if (rendered := self.read_as_rendered()) in self.names.keys() - {FREE_ID}:
            return self.names[rendered]
        return next((name for name in self.names.values() if name not in self.carried()), FREE)

    def carried(self) -> tuple[str, ...]:
        moves = self.model.body_weldid[self.model.cam_bodyid] != 0
        return tuple(name for camera, name in self.names.items() if camera != FREE_ID and moves[camera])


class Cameras:
    """The scene of an env with a task's roles. The first of `cameras` is the one that distractors stand in view of."""

    def __init__(self, source: EnvModel, task: Task, cameras: Sequence[str], renderer: str) -> None:
        self.source, model = source, source.model
        self.roles = roles = find_roles(model, task)
        for camera in cameras:
            one_of("camera", camera, source.names.values())
        free = source.names.get(FREE_ID) in cameras
        self.names = tuple(name for camera, name in source.names.items() if free or camera != FREE_ID)
        self._model, self._pairs = replica_of(model) if free else (model, [])
        self.shown = mujoco.MjData(self._model)
        """The poses of the last `update`."""
        self._pairs += shared_arrays(self.shown, source.data, _POSES)
        if free:
            own = source.renderers[0].renderer if source.renderers else None
            self.shown.cam_xpos[-1], self.shown.cam_xmat[-1] = free_pose(model, own)
        self._textures = model.tex_data[::_TEXTURE_STRIDE].copy()
        self._landmarks = tabletop.Landmarks(
            cameras[0],
            np.flatnonzero(roles.geoms == Label.GRIPPER).tolist(),
            np.flatnonzero(roles.loose).tolist(),
            targets=np.flatnonzero(roles.sites == Label.TARGET).tolist(),
            goals=np.flatnonzero(roles.sites == Label.GOAL).tolist(),
            flat=flat_meshes(model, roles.geoms),
        )
        self.scene = MujocoScene(
            self._model, self.shown, roles.geoms, renderer, _assets(model), _no_xml, self._landmarks,
            site_parts=roles.sites, geom_groups=MUJOCO_GROUPS,
        )  # fmt: skip
        self.stale = True
        """Set it when the env has moved."""

    def update(self) -> None:
        if self.stale:
            self.source.read_as_rendered(self._pairs)
            self.stale = False

    def begin(self) -> None:
        """After the env's reset."""
        if not np.array_equal(self.source.model.tex_data[::_TEXTURE_STRIDE], self._textures):
            raise InputError(
                f"{self.source.env.unwrapped} edits its textures, which would not show. Use texture shifts."
            )
        self.stale = True
        self.update()
        self.scene.restore()

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        self.update()
        return self.scene.capture(cameras, shape, channels)

    def unsupported(self) -> list[str]:
        """The factors that this scene cannot show."""
        self.update()
        roles = self.roles
        background = roles.visible & (roles.geoms == Label.BACKGROUND) & ~roles.loose
        found = [] if background.any() else surface_factors("background")
        if not self._model.light_active.any():
            found.append("light-direction")
        if tabletop.top(self._model, self.shown, roles.geoms, self._landmarks.flat) is None:
            found += ["distractors", "look-alikes"]
        if not (roles.visible & (roles.geoms == Label.TARGET)).any():
            found.append("look-alikes")
        return found


def _copy(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
    for copy, source in pairs:
        copy[...] = source


def _saver(data: mujoco.MjData) -> tuple[Callable[[], object], Callable[[], object]]:
    """Functions that save the data, and that put it back."""
    model, saved = data.model, mujoco.MjData(data.model)
    if hasattr(mujoco, "mj_copyData"):
        return partial(mujoco.mj_copyData, saved, model, data), partial(mujoco.mj_copyData, data, model, saved)
    # MuJoCo 3.3.0 has none. This leaves out the contacts and constraints, which the next step finds anew.
    fixed = [name for name in vars(mujoco.MjData) if isinstance(a := getattr(saved, name), np.ndarray) and a.size]
    pairs = shared_arrays(saved, data, fixed)
    return partial(_copy, pairs), partial(_copy, [(live, copy) for copy, live in pairs])


def _assets(model: mujoco.MjModel) -> mujoco.MjModel:
    """The first live model with the same meshes and textures, so that envs share what the renderer builds of them."""
    planes = model.geom_size[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)]
    arrays = [*(getattr(model, name) for name in _ASSETS), planes, model.mat_texrepeat]
    key = (*map(zlib.crc32, arrays), model.stat.extent, *map(repr, (model.vis.quality, model.vis.map, model.vis.rgba)))
    return _shared_assets.setdefault(key, model)


def _no_xml() -> NoReturn:
    raise InputError(
        'On a plain MuJoCo env, renderer="native" cannot show texture shifts or distractors. Use renderer="fast".'
    )
