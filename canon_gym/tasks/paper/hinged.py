"""The four hinged tasks."""

import math
from functools import partial
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.hinged import envs
from canon_gym.envs.robosuite.hinged.mjcf import BODY, HINGE, LID
from canon_gym.envs.simulator import Stage
from canon_gym.tasks.paper.hinged_expert import expert_action
from canon_gym.tasks.paper.postures import noisy_posture, set_posture
from canon_gym.tasks.stock import geoms_of, make_env

APPROACH_DISTANCE = 0.06

make_close_grill = partial(make_env, envs.CanonCloseGrill.__name__)
make_toilet_seat_down = partial(make_env, envs.CanonToiletSeatDown.__name__)
make_close_microwave = partial(make_env, envs.CanonCloseMicrowave.__name__)
make_open_box = partial(make_env, envs.CanonOpenBox.__name__)


def initial_state(env: Any, rng: np.random.Generator) -> None:
    set_posture(env, noisy_posture(env, rng))
    body = env.sim.model._model.body(BODY)
    body.pos, body.quat = env.chore.draw_pose(rng)
    env.sim.data._data.joint(HINGE).qpos = env.chore.start


def layout(env: Any) -> np.ndarray:
    body = env.sim.model._model.body(BODY)
    return np.concatenate([body.pos, body.quat])


def _distance(env: Any) -> float:
    """From the end effector to where the lid is best pushed."""
    (arm,) = arms_of(env)
    lid = arm.data.body(LID)
    return math.dist(lid.xpos + lid.xmat.reshape(3, 3) @ env.chore.push.press, arm.site.xpos)


def stage(env: Any) -> Stage:
    """None of these tasks needs a grasp, so a pinch is a touch."""
    near = Stage.APPROACHED if _distance(env) < APPROACH_DISTANCE else Stage.NONE
    return max(min(arms_of(env)[0].contact(geoms_of(env, BODY)), Stage.TOUCHED), near)


def progress(env: Any) -> float:
    """A reaching term, and the share of the hinge's travel that is done."""
    done = min(max(env.chore.share_done(float(env.sim.data._data.joint(HINGE).qpos[0])), 0.0), 1.0)
    return 0.3 * (1 - math.tanh(10 * _distance(env))) + 0.7 * done


def expert(env: Any) -> np.ndarray:
    (arm,) = arms_of(env)
    lid = arm.data.body(LID)
    return expert_action(env.chore, lid.xpos, lid.xmat.reshape(3, 3), arm.site.xpos, arm.site.xmat.reshape(3, 3))
