"""The three tasks of ARRO's scene. A seed gives the same target and the same pose of the end effector in each."""

from functools import partial
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.pick import envs
from canon_gym.tasks.paper.postures import set_posture
from canon_gym.tasks.stock import make_env

_START, _START_SPREAD = np.array([-0.06, 0, 0.98]), 0.02
"""Of the point between the fingertips, in metres."""
_DOWN = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
"""The end effector's axes when it points down, with its fingers to the left and right."""
_NEWTON_STEPS = 10
"""From either arm's home posture, the error is down to rounding in half as many."""

make = partial(make_env, envs.CanonPick.__name__)
make_ur5e = partial(make_env, envs.CanonPick.__name__, ["UR5e"])
make_choose = partial(make_env, envs.CanonChoose.__name__)


def initial_state(env: Any, rng: np.random.Generator) -> None:
    """By inverse kinematics, since it is the end effector's pose that different arms can share."""
    (arm,) = arms_of(env)
    model, data, site = arm.model, arm.data, arm.site
    goal, jacobian = _START + rng.uniform(-_START_SPREAD, _START_SPREAD, 3), np.empty((6, model.nv))
    set_posture(env, arm.robot.init_qpos)
    for _ in range(_NEWTON_STEPS):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
        rotation = Rotation.from_matrix(_DOWN @ site.xmat.reshape(3, 3).T).as_rotvec()
        data.qpos[arm.qpos] += np.linalg.pinv(jacobian[:, arm.qpos]) @ np.append(goal - site.xpos, rotation)
    env.arrange(rng)


def state(env: Any) -> np.ndarray:
    values = np.array(arms_of(env)[0].state())
    # The sign of MuJoCo's quaternion depends on the arm's joints. Pointing down, its x is far from zero.
    values[3:7] *= np.copysign(1, values[3])
    return values


def layout(env: Any) -> np.ndarray:
    """The state holds all that a seed decides."""
    return np.empty(0)


def episode_target(env: Any) -> str:
    return env.phrase
