"""A user's robosuite env as a `Simulator`."""

import copy
import gc
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from canon_gym.envs.mujoco import assets, tabletop
from canon_gym.envs.mujoco.scene import VISIBLE_GROUPS, MujocoScene
from canon_gym.envs.own import APPROACH_DISTANCE, Given, OwnSimulator, Survey, drawing_from, unshown
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.robosuite.parts import contact_stage, finger_pads, geoms_under, robot_parts
from canon_gym.envs.simulator import Stage
from canon_gym.errors import InputError, one_of
from canon_gym.frames import TABLE, Frame, Label, is_target
from canon_gym.rendering.shading import SAMPLES
from canon_gym.seeding import Stream

# What the renderers load once from a model, and do not read again.
_ASSETS = (
    *("mesh_vertadr", "mesh_vert", "mesh_face", "mesh_normal", "mesh_texcoord", "hfield_size", "hfield_data"),
    *("tex_type", "tex_width", "tex_data", "mat_texid", "mat_texrepeat", "mat_texuniform", "geom_type"),
)
_loaded: deque[tuple[mujoco.MjModel, Callable[[], str]]] = deque(maxlen=4)


class OwnRobosuite(OwnSimulator):
    renderers = ("native", "fast")
    packages = ("robosuite", "mujoco", "numba")
    colour_samples: tuple[tuple[float, float], ...] = SAMPLES

    def __init__(self, given: Given, renderer: str) -> None:
        super().__init__(given)
        # Always the same seed, so that what is drawn only here is the same in every process.
        with contained_robosuite() as robosuite, drawing_from(0):
            base = robosuite.environments.robot_env.RobotEnv
            with _drawing_nothing(base):
                self.env = env = given.make()
        if not isinstance(env, base):
            raise InputError(
                f"The make of {given.name} must return an env of robosuite.make, without wrappers; not {env!r}."
            )
        if getattr(env, "single_object_mode", None) == 1:
            raise InputError(
                "With single_object_mode=1, robosuite picks the object from a set whose order differs between "
                "processes, so no seed fixes it. Register a task for each object."
            )
        self._generators = list(_generators(env))
        env.ignore_done, self._renderer, self.control_rate = True, renderer, env.control_freq
        self.action_space = Box(*(limit.astype(np.float32) for limit in env.action_spec))
        self._find_parts()
        self.cameras = tuple(self.model.camera(index).name for index in range(self.model.ncam))
        self.state_size = len(self.state())

    def begin(self, seed: int) -> None:
        for index, rng in enumerate(self._generators):
            entropy = np.random.SeedSequence(seed, spawn_key=(Stream.SCENE, 0, 0, index))
            rng.bit_generator.state = type(rng.bit_generator)(entropy).state
        self.__dict__.pop("scene", None)
        with contained_robosuite():
            self.env.reset()
        self._find_parts()
        self.data.qacc_warmstart = 0  # An older MuJoCo leaves it from before the objects were placed.
        if self.env.hard_reset:
            gc.collect()  # The last model, some 100 MB, hangs in cycles.
        self.scene = MujocoScene(self.model, self.data, self._parts, self._renderer, *self._assets(), self._landmarks)

    def _find_parts(self) -> None:
        env, given = self.env, self.given
        self.model, self.data = model, _ = env.sim.model._model, env.sim.data._data
        self._arms = [(robot, arm) for robot in env.robots for arm in robot.arms]
        self._pads = [finger_pads(model, robot.gripper[arm]) for robot, arm in self._arms]
        self._parts = parts = robot_parts(model, env.robots)
        self._seen = np.isin(model.geom_group, VISIBLE_GROUPS) & (assets.geom_colours(model)[:, 3] > 0)
        objects = {thing.name: geoms_under(model, thing.root_body) for thing in env.model.mujoco_objects}
        robots = reduce(np.logical_or, (geoms_under(model, robot.robot_model.root_body) for robot in env.robots))
        names = _nameable(model, objects, self._seen & ~robots)
        table, target = (
            reduce(np.logical_or, (names[one_of(kind, name, names)] for name in chosen))
            for kind, chosen in (("table", given.table), ("target", given.target))
        )
        if not (table & ~target & self._seen).any():
            raise InputError(f"The table {list(given.table)} is all within the target {list(given.target)}.")
        parts[table], parts[target] = TABLE, Label.TARGET
        loose = reduce(np.logical_or, objects.values(), model.body_weldid[model.geom_bodyid] != 0)
        self._observed = given.cameras or tuple(env.camera_names)
        robot, arm = self._arms[0]
        self._landmarks = tabletop.Landmarks(
            self._observed[0],
            robot.gripper[arm].important_sites["grip_site"],
            np.flatnonzero(loose & self._seen & ~robots & (parts == Label.BACKGROUND)).tolist(),
        )

    def _assets(self) -> tuple[mujoco.MjModel, Callable[[], str]]:
        """A model with these meshes and textures, and its XML. A rebuilt env gets the same, and so loads nothing."""
        model = self.model
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        for other, xml in _loaded:
            alike = all(np.array_equal(getattr(model, name), getattr(other, name)) for name in _ASSETS)
            if alike and np.array_equal(model.geom_size[planes], other.geom_size[planes]):
                return other, xml
        source = reduce(lambda text, process: process(text), self.env._xml_processors, self.env.model.get_xml())
        _loaded.append((copy.copy(model), partial(str, source)))
        return _loaded[-1]

    def survey(self) -> Survey:
        env, model, parts = self.env, self.model, self._parts
        try:
            env._check_success()
        except NotImplementedError:
            raise InputError(f"{type(env).__name__} has no success test. Give it a _check_success.") from None
        background = self._seen & (parts == Label.BACKGROUND)
        background[list(self._landmarks.objects)] = False
        lacks = unshown(["background"] * (not background.any()))
        lacks += ["light-direction"] * (not model.light_active.any())
        lacks += ["distractors", "look-alikes"] * (tabletop.top(model, self.data, parts) is None)
        moving = model.body_weldid[model.cam_bodyid] != 0
        settings = {
            "class": type(env).__name__,
            "robots": [robot.name for robot in env.robots],
            "grippers": [type(robot.gripper[arm]).__name__ for robot, arm in self._arms],
            "controllers": [
                {key: value for key, value in config.items() if _is_setting(value)}
                for robot in env.robots
                for config in robot.part_controller_config.values()
            ],
            "control_freq": env.control_freq,
            "hard_reset": env.hard_reset,
        }
        return Survey(
            tuple(one_of("camera", camera, self.cameras) for camera in self._observed),
            tuple(camera for camera, moves in zip(self.cameras, moving, strict=True) if moves),
            env.horizon,
            tuple(lacks),
            settings,
        )

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        _, reward, ended, _ = self.env.step(action.copy())
        return float(reward), bool(self.env._check_success()), bool(ended)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(cameras, shape, channels)

    def state(self) -> np.ndarray:
        """Eight values an arm. The opening is the sum of the gripper's joints, without their signs."""
        values = []
        for robot, arm in self._arms:
            opening = sum(abs(self.data.joint(name).qpos[0]) for name in robot.gripper[arm].joints)
            wrist = self.data.body(robot.robot_model.eef_name[arm]).xquat
            values += [*self.data.site_xpos[robot.eef_site_id[arm]], *np.roll(wrist, -1), opening]
        return np.array(values, np.float32)

    def stage(self) -> Stage:
        hands = self.data.site_xpos[[robot.eef_site_id[arm] for robot, arm in self._arms]]
        gaps = np.linalg.norm(self.data.geom_xpos[is_target(self._parts), None] - hands, axis=-1)
        near = Stage.APPROACHED if gaps.min() < APPROACH_DISTANCE else Stage.NONE
        return max(near, *(contact_stage(self.data, self._parts, pads) for pads in self._pads))

    def snapshot(self) -> np.ndarray:
        return self.env.sim.get_state().flatten()

    def layout(self) -> np.ndarray:
        model = self.model
        arrays = (model.geom_size, model.geom_pos, model.geom_friction, model.body_pos, model.body_quat)
        return np.concatenate([array.ravel() for array in (*arrays, model.body_mass, self.data.mocap_pos)])


@contextmanager
def _drawing_nothing(base: Any) -> Iterator[None]:
    """Build envs without renderers. Their images would show no shift, and their OpenGL can crash beside ours."""
    build = base.__init__

    def blind(env: Any, *arguments: Any, **keywords: Any) -> None:
        off = dict.fromkeys(("has_renderer", "has_offscreen_renderer", "use_camera_obs"), False)
        build(env, *arguments, **keywords | off)

    base.__init__ = blind
    try:
        yield
    finally:
        base.__init__ = build


def _generators(env: Any) -> Iterator[np.random.Generator]:
    """Those that outlive a reset: the env's own, and those of the samplers and objects that it holds."""
    found, waiting = set(), list(vars(env).values())
    for held in waiting:
        if id(held) in found:
            continue
        found.add(id(held))
        if isinstance(held, np.random.Generator):
            yield held
        elif isinstance(held, list | tuple | dict):
            waiting += held.values() if isinstance(held, dict) else held
        elif "rng" in getattr(held, "__dict__", ()):
            waiting += vars(held).values()


def _nameable(model: mujoco.MjModel, objects: dict[str, np.ndarray], seen: np.ndarray) -> dict[str, np.ndarray]:
    """The geoms of each object, body and geom that has any among `seen`."""
    bodies = (model.body(index).name for index in range(1, model.nbody))
    names = {name: geoms_under(model, name) for name in bodies if name and name not in objects}
    for geom in np.flatnonzero(seen):
        names.setdefault(model.geom(geom).name, np.arange(model.ngeom) == geom)
    return {name: geoms for name, geoms in (objects | names).items() if name and (geoms & seen).any()}


def _is_setting(value: Any) -> bool:
    """robosuite keeps a controller's references into the model among its settings."""
    values = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(each, str | int | float | None) for each in values)
