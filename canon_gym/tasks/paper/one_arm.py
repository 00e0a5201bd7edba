"""What our robosuite tasks share. Their scenes come from the seed's own stream, by robosuite's distributions, so a
seed means the same scene in every version of robosuite."""

from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.library import contained_robosuite, installed_version


def make_env(name: str, robot: str = "Panda") -> Any:
    """Under OSC_POSE, which the experts act through. It is the default only since robosuite 1.5."""
    with contained_robosuite() as robosuite:
        old = installed_version() == "1.4"
        controller = robosuite.load_controller_config(default_controller="OSC_POSE") if old else None
        return robosuite.make(name, robots=[robot], controller_configs=controller, hard_reset=False)


def noisy_posture(env: Any, rng: np.random.Generator) -> np.ndarray:
    (robot,) = env.robots
    return robot.init_qpos + rng.standard_normal(len(robot.init_qpos)) * robot.initialization_noise["magnitude"]


def set_posture(env: Any, posture: np.ndarray) -> None:
    (arm,) = arms_of(env)
    arm.data.qpos[arm.qpos], arm.data.qpos[arm.fingers] = posture, arm.gripper.init_qpos


def geoms_of(env: Any, body: str) -> np.ndarray:
    """A mask of the geoms of a body that hangs on the world, and of those below it."""
    model = env.sim.model._model
    return model.body_rootid[model.geom_bodyid] == model.body(body).id
