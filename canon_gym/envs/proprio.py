"""Proprioception from `state` alone."""

from collections.abc import Collection

import numpy as np

from canon_gym.errors import one_of


def panda_entries(state: np.ndarray, groups: Collection[str]) -> dict[str, np.ndarray]:
    entries = {"state": state}
    for group in groups:
        if one_of("proprio", group, ("state", "robomimic")) == "robomimic":
            fingers = (state[7] * np.array([0.5, -0.5])).astype(np.float32)
            entries |= {"robot0_eef_pos": state[:3], "robot0_eef_quat": state[3:7], "robot0_gripper_qpos": fingers}
    return entries
