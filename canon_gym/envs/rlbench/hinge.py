"""What the `make` of an RLBench task returns, since CoppeliaSim starts only at the first reset."""

from typing import NamedTuple


class HingeTask(NamedTuple):
    """One of RLBench's tasks in which a joint must turn. All of its objects are the target."""

    name: str
    """Of its class."""
    folder: str
    """Of its stored demonstrations."""
    joint: str
    travel: float
    """Radians, as in the task's own success condition. Only the dense reward reads it."""
