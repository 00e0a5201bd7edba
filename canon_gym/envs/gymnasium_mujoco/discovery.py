"""Find an env's MuJoCo state and its renderers among its attributes, and keep those renderers from OpenGL.

Objects are recognized by what they hold and do, so no library is named here.
"""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from canon_gym.errors import InputError

FREE_ID = -1
"""MuJoCo's id for the camera that is in no model."""
_DEPTH = 5
_MARK = 173


def _reachable(root: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The attributes of `root`, theirs, and so on, the nearest first."""
    seen, level = {id(root)}, [root]
    for _ in range(depth):
        holders, level = level, []
        for holder in holders:
            if isinstance(holder, type | ModuleType) or inspect.isroutine(holder):
                continue
            for value in getattr(holder, "__dict__", {}).values():
                if id(value) not in seen:
                    seen.add(id(value))
                    level.append(value)
                    yield value


def find_data(env: gym.Env) -> mujoco.MjData:
    """Its `model` is the env's model."""
    candidates = [getattr(env.unwrapped, "data", None), *_reachable(env.unwrapped)]
    data = next((each for each in candidates if isinstance(each, mujoco.MjData)), None)
    if data is None:
        raise InputError(
            f"{env.unwrapped} has no MuJoCo state. Keep its mujoco.MjModel and MjData in the attributes `model` and "
            "`data`. For any other env with images, SensorShift adds noise, blur and exposure."
        )
    return data


def refuse_opengl(env: gym.Env) -> None:
    if any(isinstance(each, mujoco.MjrContext) for each in _reachable(env.unwrapped)):
        raise InputError(
            f"{env.unwrapped} has opened OpenGL for images of its own, which no shift would reach. canon_gym renders "
            "the images, so build the env without rendering, and without a wrapper that adds images."
        )


class Placeholder:
    """Takes the place of a renderer's `render`. Its images are black but for a mark that tells their camera."""

    def __init__(self, renderer: Any, model: mujoco.MjModel) -> None:
        self.renderer, self._model = renderer, model
        self._signature = inspect.signature(type(renderer).render)
        self.camera: int | None = None
        """Of the last call."""

    def __call__(self, *args: Any, **keywords: Any) -> np.ndarray:
        call = self._signature.bind(self.renderer, *args, **keywords)
        call.apply_defaults()

        def asked(name: str) -> Any:
            return call.arguments.get(name, getattr(self.renderer, name, None))

        camera, colour = asked("camera_id"), asked("render_mode") in (None, "rgb_array", "human")
        if camera is None or not colour or asked("depth") or asked("segmentation"):
            raise InputError(
                f"The env renders through a {type(self.renderer).__name__} in a way that canon_gym cannot take over: "
                "only colour images of a `camera_id`. Build the env without rendering, and name its `cameras`."
            )
        self.camera = self._model.camera(camera).id if isinstance(camera, str) else int(camera)
        image = np.zeros((asked("height") or 1, asked("width") or 1, 3), np.uint8)
        image[0, 0] = _MARK, *divmod(self.camera - FREE_ID, 256)
        return image


def camera_of(image: np.ndarray) -> int | None:
    """That of a placeholder's image. None for any other image, or for one that has been resized or flipped."""
    mark, high, low = image[0, 0].tolist()
    return 256 * high + low + FREE_ID if mark == _MARK and not image[0, 1:].any() else None


def replace_renderers(env: gym.Env, data: mujoco.MjData) -> list[Placeholder]:
    """A renderer is any object of the env's that holds its model or data, and has a method `render`."""
    found = []
    for each in list(_reachable(env.unwrapped)):
        renders = inspect.isfunction(getattr(type(each), "render", None)) and not isinstance(each, gym.Env)
        if renders and any(held is data or held is data.model for held in _reachable(each, 2)):
            each.render = Placeholder(each, data.model)
            found.append(each.render)
    return found
