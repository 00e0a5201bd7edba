"""A plain MuJoCo env whose images come from our renderers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.config import EnvConfig, names
from canon_gym.envs.gymnasium_mujoco.cameras import Cameras, EnvModel
from canon_gym.envs.gymnasium_mujoco.discovery import camera_of, find_data
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Frame
from canon_gym.ood_variants import apply_shifts, as_shifts
from canon_gym.perception.canonicalizer import CAMERA
from canon_gym.seeding import EVALUATION_SEEDS, global_streams_kept
from canon_gym.wrappers.images import entries, find_wrapper, image_shapes, rewritten

ROLE_KEYWORDS = ("robot", "gripper", "target", "goal", "others", "table")
IMAGE_KEYWORDS = ("cameras", "image_size")
_RENDER_SHAPE = (480, 480)

Shot = tuple[str, tuple[int, int]]
"""A camera, and the height and width of its image."""


def _colour_images(space: gym.Space) -> dict[str, tuple[int, int]]:
    return {key: (shape[0], shape[1]) for key, shape in image_shapes(space).items() if shape[2:] == (3,)}


class MujocoImages(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Renders the env's images, those of its observations and of `render()`, in place of its own renderer.

    All else stays the env's. It resets the env once, to learn which camera each image is of.
    """

    def __init__(self, env: gym.Env, renderer: str = "fast", **roles: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, renderer=renderer, **roles)
        gym.Wrapper.__init__(self, env)
        if env.render_mode not in (None, "rgb_array"):
            raise InputError(f'No shift would show in render_mode={env.render_mode!r}. Build it with "rgb_array".')
        self.renderer, self._roles = one_of("renderer", renderer, ("fast", "native")), roles
        self._source, self._seeds, self._steps = EnvModel(env), np.random.default_rng(), 0
        with global_streams_kept():
            observed = dict(entries(env.reset()[0]))
        self._own = {key: self._shot_of(observed[key], key) for key in _colour_images(env.observation_space)}
        self._rendered: Shot = self._source.default_camera(), _RENDER_SHAPE
        if self._source.renderers and env.render_mode:
            self._rendered = self._shot_of(env.render(), "render()")
        self.shots = dict(self._own)
        """By their keys, the images that are known in the observations here and above."""
        self._bind()

    def _shot_of(self, image: Any, what: str) -> Shot:
        if (camera := camera_of(np.asarray(image))) not in self._source.names:
            raise InputError(
                f"The image {what!r} does not come straight from a named camera of the env's renderer, so no shift "
                "would reach it. Wrap the env before its images are resized, cropped or flipped; or build it without "
                "images, and pass cameras=."
            )
        return self._source.names[camera], image.shape[:2]

    def _bind(self) -> None:
        if missing := [role for role in ("robot", "target") if role not in self._roles]:
            raise InputError(f"A plain MuJoCo env needs the names of its {' and '.join(missing)}, as in register.")
        task = Task("MujocoEnv", lambda: self.env, simulator="mujoco", instruction="move the target", **self._roles)
        shots = [*self.shots.values(), *([self._rendered] if self.env.render_mode or not self.shots else [])]
        self.cameras = tuple(dict.fromkeys(camera for camera, _ in shots))
        self._cameras = Cameras(self._source, task, self.cameras, self.renderer)
        unsupported = tuple(dict.fromkeys([*task.unsupported, *self._cameras.unsupported()]))
        self.task = replace(task, cameras=self.cameras, carried=self._source.carried(), unsupported=unsupported)

    def extend(self, roles: Mapping[str, Any], shots: Mapping[str, Shot]) -> None:
        """Take on the names and the images of a wrapper above."""
        for role in roles.keys() & self._roles.keys():
            if names(role, roles[role]) != names(role, self._roles[role]):
                raise InputError(f"A wrapper below has {role}={self._roles[role]!r}. Give the same, or leave it out.")
        self._roles, self.shots = {**self._roles, **roles}, {**self.shots, **shots}
        self._bind()

    def default_camera(self) -> str:
        return self._rendered[0]

    def adopt(self, space: gym.Space) -> None:
        """Know the images of this space above. One that a wrapper in between has added must be of `render()`."""
        shapes = _colour_images(space)
        shots = {key: self.shots.get(key, self._rendered) for key in shapes}
        if changed := [key for key, shape in shapes.items() if shots[key][1] != shape]:
            raise InputError(
                f"The simulator's masks would not fit the images {changed}. Resize them above this wrapper."
            )
        self.extend({}, shots)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        others = dict(options or {})
        self.task.check(shifts := as_shifts(others.pop("shifts", None)), self.cameras)
        observation, info = self.env.reset(seed=seed, options=others or None)
        if find_data(self.env) is not self._source.data:
            self._source = EnvModel(self.env)
            self._bind()
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self._cameras.begin()
        self._steps = 0
        own = int(self._seeds.integers(EVALUATION_SEEDS, 2**63)) if seed is None else seed
        apply_shifts(shifts, self._cameras.scene, own)
        self.task.check_painted(self._cameras.scene)
        return self._with_images(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        self._cameras.stale, self._steps = True, self._steps + 1
        return self._with_images(observation), *rest

    def render(self) -> Any:
        return self.image(self._rendered) if self.render_mode else None

    def _with_images(self, observation: Any) -> Any:
        images = {key: self.image(shot) for key, shot in self._own.items()}
        return rewritten(observation, images) if images else observation

    def image(self, shot: Shot) -> np.ndarray:
        cameras, appearance = [shot[0]], self._cameras.scene.appearance
        images = self._cameras.capture(cameras, shot[1], ["image"])["image"]
        return (appearance.filtered(images, cameras, self._steps) if appearance.filters else images)[0]

    def capture(self, channels: Collection[str], cameras: Sequence[str]) -> Frame:
        """The simulator's truth. Here a camera is an image's key less "_image", and all have one size."""
        shots = {key.removesuffix("_image") or CAMERA: shot for key, shot in self.shots.items()}
        return self._cameras.capture([shots[camera][0] for camera in cameras], shots[cameras[0]][1], channels)


class AddImages(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Adds `<camera>_image` entries above a `MujocoImages`. An observation that is no Dict becomes "state"."""

    def __init__(self, env: gym.Env, cameras: Any = None, image_size: Any = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, cameras=cameras, image_size=image_size)
        gym.ObservationWrapper.__init__(self, env)
        self.asked = {"cameras": cameras, "image_size": image_size}
        self._images: MujocoImages = find_wrapper(env, MujocoImages)
        config = self._images.task.resolve(
            EnvConfig(cameras=cameras or self._images.default_camera(), image_size=image_size)
        )
        self._shots = {f"{camera}_image": (camera, config.image_shape) for camera in config.cameras}
        self._images.extend({}, self._shots)
        self._is_dict = isinstance(space := env.observation_space, spaces.Dict)
        boxes = {key: spaces.Box(0, 255, (*config.image_shape, 3), np.uint8) for key in self._shots}
        self.observation_space = spaces.Dict(
            (dict(space) if isinstance(space, spaces.Dict) else {"state": space}) | boxes
        )

    def observation(self, observation: Any) -> Any:
        images = {key: self._images.image(shot) for key, shot in self._shots.items()}
        return {**(observation if self._is_dict else {"state": observation}), **images}


def with_images(env: gym.Env, keywords: Mapping[str, Any], always: bool) -> gym.Env:
    """The env under a `MujocoImages`, which it may have already.

    An observation without images gains some: `always`, or on request, or if there is no `render()` to show a shift.
    """
    for keyword in keywords:
        one_of("keyword", keyword, (*ROLE_KEYWORDS, *IMAGE_KEYWORDS, "renderer"))
    roles, asked = (
        {k: keywords[k] for k in keys if keywords.get(k) is not None} for keys in (ROLE_KEYWORDS, IMAGE_KEYWORDS)
    )
    added = find_wrapper(env, AddImages)
    if asked and _colour_images(env.observation_space) and not (added and asked.items() <= added.asked.items()):
        raise InputError(
            f"This env has images already. Leave out {' and '.join(asked)}, and choose those where it is built."
        )
    if (below := find_wrapper(env, MujocoImages)) is None:
        env = MujocoImages(env, keywords.get("renderer", "fast"), **roles)
    elif keywords.get("renderer", below.renderer) != below.renderer:
        raise InputError(f"A wrapper below has renderer={below.renderer!r}. Give the same, or leave it out.")
    else:
        below.extend(roles, {})
    wanted = always or asked or env.render_mode is None
    return AddImages(env, **asked) if wanted and not _colour_images(env.observation_space) else env
