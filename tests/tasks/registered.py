"""Stock envs, registered as a user would, with experts. Each is registered once, and its spec is kept."""

from functools import cache

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.tasks import add_task
from tests.envs.gymnasium_mujoco import stock as plain
from tests.envs.maniskill import stock as maniskill
from tests.envs.robosuite import stock


def stack(env):
    """Grasp the red cube, carry it over the green one, and let go."""
    (arm,), data = arms_of(env), env.sim.data._data
    tip, red, green = arm.site.xpos, data.body("cubeA_main").xpos, data.body("cubeB_main").xpos
    axes, side = arm.site.xmat.reshape(3, 3), data.body("cubeA_main").xmat.reshape(3, 3)[:, 0]
    yaw = (np.arctan2(side[1], side[0]) - np.arctan2(axes[1, 0], axes[0, 0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    over = np.linalg.norm((green - red)[:2])
    if over < 0.01 and red[2] - green[2] < 0.05:
        return np.array([0, 0, 0, 0, 0, 0, -1])
    if env._check_grasp(arm.gripper, env.cubeA):
        offset = green + np.array([0, 0, 0.045 + min(3 * max(over - 0.004, 0), 0.05)]) - red
        offset[:2] *= red[2] - green[2] > 0.047
        return np.array([*np.clip(12 * offset, -0.5, 0.5), 0, 0, 0, 1])
    offset = red - tip
    closing = np.linalg.norm(offset) < 0.012
    offset[2] += min(max(4 * (np.linalg.norm(offset[:2]) - 0.008), 0.25 * (abs(yaw) - 0.12), 0), 0.08)
    return np.array([*np.clip(15 * offset, -0.6, 0.6), 0, 0, np.clip(1.5 * yaw, -0.4, 0.4), 1 if closing else -1])


REGISTERED = {
    "MyPush": lambda: plain.register("Push"),
    "MyStack": lambda: stock.register("Stack", expert=stack, horizon=200, cameras=["agentview", "robot0_eye_in_hand"]),
    "MyPushCube": lambda: maniskill.register(
        "PushCube", {"control_mode": "pd_ee_delta_pos"}, expert=maniskill.push, goal="goal_region", image_size=48,
        initial_state=maniskill.as_its_own_reset,
    ),
}  # fmt: skip
_specs = cache(lambda name: REGISTERED[name]())


def registered(name):
    add_task(task := _specs(name))
    return task
