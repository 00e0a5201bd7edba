"""Meta-World's envs, with a scene that a seed decides, upright cameras, and a marker at the goal."""

import threading
import warnings
from functools import cache
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.adapter import APPROACH_DISTANCE
from canon_gym.envs.simulator import Stage
from canon_gym.errors import require

MARKER_RADIUS = 0.02
"""Metres, as most of Meta-World's markers have. The smaller ones would fall between the pixels of a small image."""
_HIGHEST_REWARD = 10
_PLACES = ("body_pos", "site_pos")
"""What a reset writes into the model."""
_filtering = threading.Lock()
"""The filters of warnings belong to the process, so one thread at a time changes them."""


class _Seeded:
    """A mixin. `reset(seed=s)` gives the scene of the library's goal-observable env of seed s."""

    model: mujoco.MjModel
    data: mujoco.MjData
    _target_pos: np.ndarray
    _drawing = False
    max_path_length = 2**62
    """Our own time limit applies. At theirs, a step raises an error."""

    def __init__(self, expert: Any, marker: str | None) -> None:
        super().__init__()
        self.expert, self._marker = expert, marker
        self._partially_observable, self._set_task_called, self.seeded_rand_vec = False, True, True
        del self.sawyer_observation_space  # type: ignore[attr-defined]  # It is cached, and clips the goal to zero.
        self._compiled = {name: getattr(self.model, name).copy() for name in _PLACES}
        _turn_cameras_upright(self.model, self.data)
        if marker:
            self.model.site(marker).size = MARKER_RADIUS

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for name, values in self._compiled.items():
            getattr(self.model, name)[:] = values
        mujoco.mj_resetData(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)
        # As in the library, one reset draws the scene and the next one builds it.
        self.np_random, self._freeze_rand_vec, self._drawing = np.random.RandomState(seed), False, True
        super().reset()  # type: ignore[misc]
        self._freeze_rand_vec, self._drawing = True, False
        self.last_observation, info = super().reset()  # type: ignore[misc]
        self.last_reward = 0.0
        return self.last_observation, info

    def _reset_hand(self, steps: int = 50) -> None:
        super()._reset_hand(1 if self._drawing else steps)  # type: ignore[misc]

    def step(self, action: np.ndarray) -> Any:
        result = super().step(action)  # type: ignore[misc]
        self.last_observation, self.last_reward = result[:2]
        return result

    def render(self) -> Any:
        """After a reset, and throughout some tasks, the library leaves its marker away from the goal."""
        if self._marker:
            self.data.site(self._marker).xpos = self._target_pos
        return super().render()  # type: ignore[misc]


def _turn_cameras_upright(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Half a turn about the optical axis, for each fixed camera whose image has the floor at its top."""
    for camera in np.flatnonzero((data.cam_xmat[:, 7] < -0.1) & (model.cam_bodyid == 0)):
        mujoco.mju_mulQuat(model.cam_quat[camera], model.cam_quat[camera].copy(), np.array([0.0, 0, 0, 1]))


@cache
def _class(name: str) -> type:
    stock = require("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS[f"{name}-v3"]
    return type(stock.__name__, (_Seeded, stock), {})


def make(name: str, marker: str | None) -> Any:
    policy = require("metaworld.policies", "metaworld").ENV_POLICY_MAP[f"{name}-v3"]
    return _class(name)(policy(), marker)


def expert(env: Any) -> np.ndarray:
    """Meta-World's scripted policy. It writes into its observation, and warns of actions that the env would clip."""
    with _filtering, warnings.catch_warnings(action="ignore", category=UserWarning):
        return env.expert.get_action(env.last_observation.copy()).clip(-1, 1)


def progress(env: Any) -> float:
    return env.last_reward / _HIGHEST_REWARD


def reach_stage(env: Any) -> Stage:
    near = np.linalg.norm(env.tcp_center - env._target_pos) < env.TARGET_RADIUS + APPROACH_DISTANCE
    return Stage.APPROACHED if near else Stage.NONE
