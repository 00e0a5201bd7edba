"""The arm's first joint angles. Our scenes come from the seed's own stream, by robosuite's distributions, so a seed
means the same scene in every version of robosuite."""

from typing import Any

import numpy as np

from canon_gym.envs.robosuite.arms import arms_of


def noisy_posture(env: Any, rng: np.random.Generator) -> np.ndarray:
    (robot,) = env.robots
    return robot.init_qpos + rng.standard_normal(len(robot.init_qpos)) * robot.initialization_noise["magnitude"]


def set_posture(env: Any, posture: np.ndarray) -> None:
    (arm,) = arms_of(env)
    arm.data.qpos[arm.qpos], arm.data.qpos[arm.fingers] = posture, arm.gripper.init_qpos
