"""Gymnasium's synchronous vector env, with its steps spread over threads.

Threads share one copy of the meshes and textures, start at once, and need no `__main__` guard.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from canon_gym.cores import MAX_THREADS, crowded, usable_cores
from canon_gym.envs.task_env import checked_action


class _StepAhead(gym.Wrapper):
    """Starts a step early, so that `SyncVectorEnv` keeps all the autoreset logic and only collects."""

    _step: Future | None = None
    _over = False

    def begin(self, pool: ThreadPoolExecutor, action: Any) -> None:
        self._step = None if self._over else pool.submit(self.env.step, action)

    def step(self, action: Any) -> Any:
        result = self._step.result() if self._step else self.env.step(action)
        self._step, self._over = None, result[2] or result[3]
        return result

    def reset(self, **kwargs: Any) -> Any:
        self._over = False
        return self.env.reset(**kwargs)


class ThreadedVectorEnv(SyncVectorEnv):
    def __init__(
        self, env_fns: Sequence[Callable[[], gym.Env]], autoreset_mode: AutoresetMode | str, threads: bool
    ) -> None:
        self._threads = threads and len(env_fns) > 1
        self._ahead = [_StepAhead(make()) for make in env_fns]
        super().__init__([lambda env=env: env for env in self._ahead], autoreset_mode=autoreset_mode)
        self._pool = ThreadPoolExecutor(min(usable_cores(), MAX_THREADS))

    def step(self, actions: Any) -> Any:
        # Checked as a whole first, so that one bad action leaves every env where it was.
        if isinstance(self.action_space, gym.spaces.Box):  # A wrapper may take other actions.
            actions = checked_action(actions, self.action_space)
        if not self._threads:
            return super().step(actions)
        for env, action in zip(self._ahead, iterate(self.action_space, actions), strict=True):
            env.begin(self._pool, action)
        with crowded():
            return super().step(actions)

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.shutdown()
        super().close_extras(**kwargs)
