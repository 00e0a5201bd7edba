"""RLBench's own expert, as a stream of joint targets that go through our action space like any policy's."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

GRIP_STEPS = 10
"""How long the arm waits for the fingers."""
_GRIP = re.compile(r"(open|close)_gripper\(([^)]*)\)")

Target = tuple[np.ndarray, float]
"""Seven joint angles, and the gripper's opening from 0 to 1."""


def planned(task: Any, arm: Any, planning_error: type[Exception]) -> Iterator[Target]:
    """Follow the task's waypoints. It ends early where the planner finds no path, and that episode fails."""
    opening = 1.0
    for waypoint in task.get_waypoints():
        waypoint.start_of_path()
        if waypoint.skip:
            continue
        try:
            path = waypoint.get_path()
        except planning_error:
            try:  # RLBench's own expert likewise plans through whatever the arm already touches.
                path = waypoint.get_path(ignore_collisions=True) if arm.check_arm_collision() else None
            except planning_error:
                path = None
        if path is None:
            return
        arrived = False
        while not arrived:
            arrived = path.step()
            joints = np.array(path.get_executed_joint_position_action())
            yield joints, opening
        waypoint.end_of_path()
        if grip := _GRIP.search(waypoint.get_ext()):
            opening = float(grip[2] or grip[1] == "open")
            yield joints, opening


def with_pauses(targets: Iterable[Target]) -> Iterator[Target]:
    """Hold the arm whenever the opening changes."""
    before = 1.0
    for joints, opening in targets:
        yield from [(joints, opening)] * (1 if opening == before else GRIP_STEPS)
        before = opening
