"""Stock envs, registered as a user would, with experts. Each is registered once, and its spec is kept."""

from functools import cache

from canon_gym.envs.tasks import add_task
from canon_gym.tasks.robomimic.experts import stack
from tests.envs.gymnasium_mujoco import stock as plain
from tests.envs.maniskill import stock as maniskill
from tests.envs.robosuite import stock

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
