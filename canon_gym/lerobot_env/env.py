"""An env whose observations have the names that LeRobot maps to its features. LeRobot is not imported here."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import add_task
from canon_gym.errors import InputError
from canon_gym.views import View
from canon_gym.views.own import add_views


class _ForLeRobot(gym.ObservationWrapper):
    """Has the images under `pixels` by camera, and `state` as `agent_pos`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._cameras = env.get_wrapper_attr("cameras")
        if others := sorted(set(env.observation_space) - {"state", *(f"{camera}_image" for camera in self._cameras)}):  # type: ignore[call-overload]
            raise InputError(
                f"LeRobot's policies get images and `state` alone, and this env gives {others}. Use `canon-gym eval`."
            )
        spaces = self.observation(env.observation_space)
        self.observation_space = gym.spaces.Dict(spaces | {"pixels": gym.spaces.Dict(spaces["pixels"])})

    def observation(self, entries: Any) -> dict[str, Any]:
        pixels = {camera: entries[f"{camera}_image"] for camera in self._cameras}
        return {"pixels": pixels, "agent_pos": entries["state"]}

    @property
    def task_description(self) -> str:
        """LeRobot reads it after each reset."""
        return self.get_wrapper_attr("instruction")


def make_env(
    env_id: str,
    keywords: dict[str, Any],
    task: Callable[[], Task] | None = None,
    views: Callable[[], dict[str, View]] = dict,
) -> gym.Env:
    """The keywords come as one, or LeRobot's own `gym.make` would keep `max_episode_steps` for itself.

    `task` and `views` return those that this process may not have registered.
    """
    add_views(views())
    if task:
        add_task(task())
    return _ForLeRobot(gym.make(env_id, **keywords))
