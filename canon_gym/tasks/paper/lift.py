"""robosuite's Lift. Its expert and its progress serve any cube on the table."""

import math
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.pick.layout import SUCCESS_HEIGHT
from canon_gym.envs.simulator import Stage
from canon_gym.errors import InputError
from canon_gym.tasks.paper.postures import noisy_posture, set_posture
from canon_gym.tasks.stock import geoms_of, make_env

HALF_SIDES = (0.020, 0.022)
"""robosuite draws each half side of the cube from this range, in metres."""
_BODY, _GEOMS = "cube_main", ("cube_g0", "cube_g0_vis")


def make() -> Any:
    return make_env("Lift")


def initial_state(env: Any, rng: np.random.Generator) -> None:
    posture, half = noisy_posture(env, rng), rng.uniform(*HALF_SIDES, 3)
    _resize(env, half)
    sampler = env.placement_initializer
    offset = [rng.uniform(*sampler.x_range), rng.uniform(*sampler.y_range), sampler.z_offset + half[2]]
    yaw = rng.uniform(0, 2 * np.pi)
    pose = [*(sampler.reference_pos + offset), math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]
    env.sim.data._data.joint(env.cube.joints[0]).qpos = pose
    set_posture(env, posture)


def _resize(env: Any, half: np.ndarray) -> None:
    """Change the model as compiling it with this cube would, in a hundredth of the time."""
    model = env.sim.model._model
    body = model.body(_BODY)
    for name in _GEOMS:
        geom = model.geom(name)
        geom.size, geom.rbound = half, np.linalg.norm(half)
        model.geom_aabb[geom.id, 3:] = half
    model.bvh_aabb[model.body_bvhadr[body.id], 3:] = half
    body.mass = env.cube.density * 8 * half.prod()
    body.inertia = body.mass * (np.square(half).sum() - np.square(half)) / 3
    mujoco.mj_setConst(model, env.sim.data._data)


def layout(env: Any) -> np.ndarray:
    """The cube's half sides."""
    return env.sim.model._model.geom(_GEOMS[0]).size


def check_stored(env: Any) -> None:
    if (half := layout(env)).min() < HALF_SIDES[0] or half.max() > HALF_SIDES[1]:
        raise InputError(f"Its cube has half sides {half.tolist()}, and Lift's are within {HALF_SIDES}.")


def progress(env: Any) -> float:
    """robosuite's reaching term, a grasp, and the height gained while grasping."""
    (arm,), half = arms_of(env), layout(env)
    cube = arm.data.body(_BODY).xpos
    reach = 1 - math.tanh(10 * math.dist(cube, arm.site.xpos))
    if arm.contact(geoms_of(env, _BODY)) < Stage.GRASPED:
        return 0.5 * reach
    raised = (cube[2] - env.table_offset[2] - half[2]) / (SUCCESS_HEIGHT - half[2])
    return 0.5 * reach + 0.25 + 0.25 * min(max(float(raised), 0.0), 1.0)


def expert(env: Any) -> np.ndarray:
    """Line up over the cube on the way down, close, lift. It keeps no memory, so it recovers from anything."""
    (arm,), half = arms_of(env), layout(env)
    cube, axes, opening = arm.data.body(_BODY), arm.site.xmat.reshape(3, 3), arm.opening()
    offset, faces = cube.xpos - arm.site.xpos, cube.xmat.reshape(3, 3)
    side = faces[:, np.abs(faces[2]).argmin()]
    yaw = math.atan2(side[1], side[0]) - math.atan2(axes[1, 0], axes[0, 0])
    yaw = (yaw + np.pi / 4) % (np.pi / 2) - np.pi / 4
    rotation = 1.5 * np.array([-axes[1, 2], axes[0, 2], yaw])  # The first two point the fingers down.

    miss = math.hypot(offset[0], offset[1])
    if arm.contact(geoms_of(env, _BODY)) == Stage.GRASPED and opening < 2.6 * half.max():
        return np.array([0, 0, 0.6, 0, 0, 0, 1])
    closing = miss < 0.012 and abs(offset[2]) < 0.012 and opening > 1.5 * half.min()
    offset[2] += min(max(4 * (miss - 0.008), 0.25 * (abs(yaw) - 0.12), 0), 0.06)
    return np.array([*np.clip(16 * offset, -0.6, 0.6), *np.clip(rotation, -0.4, 0.4), 1 if closing else -1])
