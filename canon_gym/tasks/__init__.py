"""The built-in tasks: lazy specs, a folder or file for each family. No simulator is imported here."""

import gymnasium as gym

from canon_gym.envs.tasks import BENCHMARKS, BUILT_IN, LEROBOT_ID, add_task
from canon_gym.tasks.libero import specs as libero
from canon_gym.tasks.metaworld import specs as metaworld
from canon_gym.tasks.paper import specs as paper
from canon_gym.tasks.robomimic import specs as robomimic


def register_built_in() -> None:
    gym.register(LEROBOT_ID, entry_point="canon_gym.lerobot_env.env:make_env", order_enforce=False)
    for task in (*paper.TASKS, *robomimic.TASKS, *metaworld.TASKS, *libero.TASKS):
        BUILT_IN.add(task.name)
        add_task(task)
    BENCHMARKS.update(robomimic.BENCHMARKS)
    BENCHMARKS.update(metaworld.BENCHMARKS)
    BENCHMARKS.update(libero.BENCHMARKS)
