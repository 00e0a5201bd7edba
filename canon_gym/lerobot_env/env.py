"""An env whose observations have the names that LeRobot maps to its features. LeRobot is not imported here."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TransformObservation


def make_env(env_id: str, **keywords: Any) -> gym.Env:
    """`gym.make`, with the pictures under `pixels` by camera, and `state` as `agent_pos`."""
    env = gym.make(env_id, **keywords)
    cameras = env.get_wrapper_attr("cameras")

    def rename(entries: Any) -> dict[str, Any]:
        return {"pixels": {camera: entries[f"{camera}_image"] for camera in cameras}, "agent_pos": entries["state"]}

    spaces = rename(env.observation_space)
    return TransformObservation(env, rename, gym.spaces.Dict(spaces | {"pixels": gym.spaces.Dict(spaces["pixels"])}))
