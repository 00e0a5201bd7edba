"""Any Gymnasium env with a MuJoCo model as a `Simulator`."""

from collections.abc import Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from canon_gym.config import EnvConfig
from canon_gym.envs.adapter import APPROACH_DISTANCE, EnvAdapter
from canon_gym.envs.gymnasium_mujoco import robot
from canon_gym.envs.gymnasium_mujoco.cameras import Cameras, EnvModel
from canon_gym.envs.gymnasium_mujoco.discovery import find_data, refuse_opengl
from canon_gym.envs.mujoco.roles import bodies_under
from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.envs.simulator import EnvInfo, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import Frame, Label, is_target
from canon_gym.rendering.shading import SAMPLES
from canon_gym.seeding import global_streams_seeded, short_seed

SUCCESS_KEYS = ("is_success", "success")


class MujocoAdapter(EnvAdapter):
    colour_samples: tuple[tuple[float, float], ...] = SAMPLES

    def __init__(self, task: Task, config: EnvConfig) -> None:
        super().__init__(task, config)
        self._success, self._state, self._layout = map(task.function, ("success", "state", "layout"))
        with global_streams_seeded(0):
            self.env = env = task.function("make")()
            if not isinstance(env, gym.Env):
                raise InputError(f"The make of {task.name} must return a single Gymnasium env, not {env!r}.")
            if not isinstance(env.action_space, Box) or len(env.action_space.shape) != 1:
                raise InputError(f"{task.name} must take a vector of actions, a Box; not {env.action_space}.")
            self._source = EnvModel(env)
            rate = _stated_rate(env)
            if not (task.cameras and rate) or self._state:
                self._reset_env(0)
            self._task_cameras = task.cameras or (self._source.default_camera(),)
            self._bind()
            self.control_rate = round(rate or self._measured_rate())
        self.action_space = Box(env.action_space.low.astype(np.float32), env.action_space.high.astype(np.float32))
        self.robots, self.cameras = task.robot, self._cameras.names
        self.proprio_shapes = {key: values.shape for key, values in self.proprioception().items()}

    def _bind(self) -> None:
        names = [*self._task_cameras, *(self.config.cameras or ())]
        self._cameras = Cameras(self._source, self.task, names, self.config.renderer)
        self.model, self.data, self.roles = self._source.model, self._source.data, self._cameras.roles

    @property
    def scene(self) -> MujocoScene:
        return self._cameras.scene

    def _reset_env(self, seed: int) -> None:
        self.env.reset(seed=short_seed(seed))
        refuse_opengl(self.env)
        if find_data(self.env) is not self._source.data:
            self._source = EnvModel(self.env)

    def _idle_step(self) -> None:
        space = self.env.action_space
        self.advance(np.zeros(space.shape).clip(space.low, space.high))
        refuse_opengl(self.env)

    def _measured_rate(self) -> float:
        before = self.data.time
        self._idle_step()
        return max(1 / (self.data.time - before or self.model.opt.timestep), 1)

    def begin(self, seed: int) -> None:
        self._reset_env(seed)
        if self._source is not self._cameras.source:
            self._bind()
        self._cameras.begin()

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        # The env computes in the precision of its action, so one that came in the space's own type goes on in it.
        narrow = action.astype(self.env.action_space.dtype)
        _, reward, terminated, _, info = self.env.step(narrow if np.array_equal(narrow, action) else action.copy())
        self._cameras.stale = True
        return float(reward), self._succeeded(info), bool(terminated)

    def _succeeded(self, info: dict[str, Any]) -> bool:
        if self._success:
            return bool(self._success(self.env.unwrapped))
        if (key := next((key for key in SUCCESS_KEYS if key in info), None)) is None:
            raise InputError(
                f"The env of {self.task.name} gives no success signal: the info of its step has neither "
                f"{' nor '.join(map(repr, SUCCESS_KEYS))}. Pass success=, a function from the unwrapped env to a bool."
            )
        return bool(info[key])

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self._cameras.capture(cameras, shape, channels)

    def proprioception(self) -> dict[str, np.ndarray]:
        entries = robot.proprioception(self.data, self.roles.arms, self.config.proprio)
        return entries | {"state": np.array(self._state(self.env), np.float32).ravel()} if self._state else entries

    def default_stage(self) -> Stage:
        model, data, parts = self.model, self.data, self.roles.geoms
        pairs = data.contact.geom[(data.contact.geom >= 0).all(axis=1)]
        touching = np.concatenate([pairs[is_target(parts[pairs[:, side]]), 1 - side] for side in (0, 1)])
        touching = model.geom_bodyid[touching[parts[touching] == Label.GRIPPER]]
        if len(touching):
            held = (sum(bodies_under(model, f)[touching].any() for f in arm.fingers) > 1 for arm in self.roles.arms)
            return Stage.GRASPED if any(held) else Stage.TOUCHED
        self._cameras.update()
        shown = self._cameras.shown
        places = np.concatenate([shown.geom_xpos[is_target(parts)], shown.site_xpos[is_target(self.roles.sites)]])
        gaps = np.linalg.norm(places[:, None] - shown.geom_xpos[parts == Label.GRIPPER], axis=2)
        return Stage.APPROACHED if (gaps < APPROACH_DISTANCE).any() else Stage.NONE

    def snapshot(self) -> np.ndarray:
        return np.concatenate([[self.data.time], self.data.qpos, self.data.qvel])

    def layout(self) -> np.ndarray:
        if self._layout:
            return np.array(self._layout(self.env), float).ravel()
        self._cameras.update()
        model, shown = self.model, self._cameras.shown
        arrays = (model.geom_size, model.geom_friction, model.body_mass, shown.geom_xpos, shown.site_xpos)
        return np.concatenate([array.ravel() for array in arrays])

    def inspect(self) -> EnvInfo:
        self.reset(0)
        unsupported = self._cameras.unsupported()
        with global_streams_seeded(0):
            self._idle_step()
        spec = self.env.spec
        record = {
            "class": type(self.env.unwrapped).__name__,
            "id": spec and spec.id,
            "grippers": [self.model.body(arm.end_effector).name for arm in self.roles.arms],
            "control_freq": self.control_rate,
        }
        return EnvInfo(self._task_cameras, self._source.carried(), _time_limit(self.env), tuple(unsupported), record)


def _stated_rate(env: gym.Env) -> float | None:
    seconds = getattr(env.unwrapped, "dt", None)
    return max(1 / seconds, 1) if seconds else None


def _time_limit(env: gym.Env) -> int | None:
    limits = []
    while isinstance(env, gym.Wrapper):
        limits += [env._max_episode_steps] if isinstance(env, gym.wrappers.TimeLimit) else []
        env = env.env
    return min(limits, default=None)
