"""An env whose observations have the names that LeRobot maps to its features. LeRobot is not imported here."""

from typing import Any

import gymnasium as gym


class _ForLeRobot(gym.ObservationWrapper):
    """Has the images under `pixels` by camera, and `state` as `agent_pos`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._cameras = env.get_wrapper_attr("cameras")
        spaces = self.observation(env.observation_space)
        self.observation_space = gym.spaces.Dict(spaces | {"pixels": gym.spaces.Dict(spaces["pixels"])})

    def observation(self, entries: Any) -> dict[str, Any]:
        pixels = {camera: entries[f"{camera}_image"] for camera in self._cameras}
        return {"pixels": pixels, "agent_pos": entries["state"]}

    @property
    def task_description(self) -> str:
        """LeRobot reads it after each reset."""
        return self.get_wrapper_attr("instruction")


def make_env(env_id: str, keywords: dict[str, Any]) -> gym.Env:
    """The keywords come as one, or LeRobot's own `gym.make` would keep `max_episode_steps` for itself."""
    return _ForLeRobot(gym.make(env_id, **keywords))
