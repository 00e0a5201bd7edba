"""Stock robosuite envs through `canon_gym.register`, with two 84 px cameras and random actions."""

import logging
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch  # noqa: F401  Before OpenGL, whose LLVM clashes with Triton's.
from figures import Figure
from timing import mean, timed

import canon_gym
from canon_gym.envs.robosuite.library import contained_robosuite

CAMERAS = ["agentview", "robot0_eye_in_hand"]
_TABLE = {"table": "table_visual"}
ENVS = {
    "Stack": ("Stack", ["Panda"], None, {"target": "cubeA", "goal": "cubeB", **_TABLE}, 20),
    "Door, IIWA": ("Door", ["IIWA"], None, {"target": "Door", **_TABLE}, 20),
    "PickPlaceCan": ("PickPlaceCan", ["Panda"], None, {"target": "Can", "goal": "bin2", "table": "bin1"}, 20),
    "NutAssemblySquare, UR5e": ("NutAssemblySquare", ["UR5e"], None, {"target": "SquareNut", **_TABLE}, 20),
    "Wipe": ("Wipe", ["Panda"], None, {"target": "contact*", **_TABLE}, 20),
    "TwoArmLift": ("TwoArmLift", ["Panda"] * 2, None, {"target": "pot", **_TABLE}, 8),
    "TwoArmTransport": ("TwoArmTransport", ["Panda"] * 2, None, {"target": "payload", "table": "table*_visual"}, 8),
    "Stack, JOINT_POSITION": ("Stack", ["Panda"], "JOINT_POSITION", {"target": "cubeA", **_TABLE}, 8),
}
"""robosuite's name, the robots, any other controller, the roles, and the target for a step against stock."""


def _make(name, robots, controller):
    with contained_robosuite() as robosuite:
        configs = None
        if controller:
            arm = robosuite.load_part_controller_config(default_controller=controller) | {"gripper": {"type": "GRIP"}}
            configs = {"type": "BASIC", "body_parts": {"right": arm}}
        sizes = {"camera_heights": 84, "camera_widths": 84}
        return robosuite.make(name, robots=robots, controller_configs=configs, camera_names=CAMERAS, **sizes)


def _costs(reset, step, actions, resets):
    """Median ms of a reset, and mean ms of a step after the first."""
    resetting = np.median([timed(reset).wall for _ in range(resets)])
    return float(resetting), mean([timed(step, action) for action in actions][1:]).wall


def envs(scratch, quick):
    logging.getLogger("robosuite_logs").disabled = True
    for what, (name, robots, controller, roles, times) in list(ENVS.items())[: 1 if quick else None]:
        make = partial(_make, name, robots, controller)
        canon_gym.register("Timed", make, simulator="robosuite", instruction="do it", **roles)
        with closing(gym.make("Timed-ID", view="rgb")) as env:
            actions = np.random.default_rng(0).uniform(-0.5, 0.5, (3 if quick else 16, *env.action_space.shape))
            runs = [_costs(partial(env.reset, seed=seed), env.step, actions, 1) for seed in range(2 if quick else 8)]
        reset, step = np.median(runs[1:], axis=0).tolist()
        with closing(make()) as stock:
            stock_reset, stock_step = _costs(stock.reset, stock.step, actions, 1 if quick else 3)
        yield Figure(f"{what}, step", step, "ms", stock=stock_step, times_stock=times)
        yield Figure(f"{what}, reset", reset, "ms", stock=stock_reset, times_stock=10)
