"""Episodes on all cores of one process. The simulators' compiled loops release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from canon_gym.cores import MAX_THREADS, usable_cores
from canon_gym.envs.task import Task
from canon_gym.envs.task_env import TaskEnv

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_episodes(
    task: Task, make: Callable[[], TaskEnv], episode: Callable[[TaskEnv, Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `episode(env, item)` in order, with an env per thread and few results held at a time."""
    if not task.adapter.threads:
        with closing(make()) as env:
            yield from (episode(env, item) for item in items)
        return
    local, building = threading.local(), threading.Lock()
    envs: list[TaskEnv] = []

    def run(item: Item) -> Result:
        if not hasattr(local, "env"):
            with building:
                local.env = make()
                envs.append(local.env)
        return episode(local.env, item)

    threads = min(usable_cores(), MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(run, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        for env in envs:
            env.close()
