"""How many cores this process may use, and lending the idle ones to the parts of one step."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8
"""Past this, the Python between the compiled loops is the limit."""
_crowded = ContextVar("crowded", default=False)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_idle_cores() -> bool:
    """Not where threads or processes already share the work, nor under OMP_NUM_THREADS=1, as our workers are."""
    return (
        threading.current_thread() is threading.main_thread()
        and not _crowded.get()
        and multiprocessing.parent_process() is None
        and os.environ.get("OMP_NUM_THREADS") != "1"
        and usable_cores() > 1
    )


@contextmanager
def crowded() -> Iterator[None]:
    """Other threads keep the cores busy meanwhile."""
    token = _crowded.set(True)
    try:
        yield
    finally:
        _crowded.reset(token)


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item: at the same time, if there are idle cores."""
    if len(items) < 2 or not has_idle_cores():
        return [work(item) for item in items]
    others = [_helpers(os.getpid()).submit(work, item) for item in items[1:]]
    try:
        return [work(items[0]), *(other.result() for other in others)]
    finally:
        wait(others)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(min(usable_cores(), MAX_THREADS) - 1, "canon_gym")
