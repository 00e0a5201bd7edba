"""Mask IoU against the simulator, pooled over pixels: over frames, overlaps and unions are summed."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from canon_gym.frames import Label, is_robot, is_target

MASKS = {"robot": is_robot, "target": is_target}
"""Those of Table VI."""
WITH_GRIPPER = {**MASKS, "gripper": lambda labels: labels == int(Label.GRIPPER)}


def with_roles(masks: Mapping[str, Callable], roles: Iterable[Label]) -> dict[str, Callable]:
    """`masks`, and then one for each of a task's further roles."""
    return {**masks, **{role.name.lower(): partial(np.equal, int(role)) for role in roles if role != Label.TARGET}}


def overlaps(predicted: np.ndarray, truth: np.ndarray, masks: Mapping[str, Callable] = MASKS) -> np.ndarray:
    """Pixel counts, (masks, 2): the intersection and the union. They add up across frames."""
    pairs = [(mask(predicted), mask(truth)) for mask in masks.values()]
    return np.array([[np.count_nonzero(a & b), np.count_nonzero(a | b)] for a, b in pairs])


def iou(counts: np.ndarray, masks: Mapping[str, Callable] = MASKS) -> dict[str, float | None]:
    """None for a mask that was neither there nor predicted."""
    return {
        name: both / either if either else None for name, (both, either) in zip(masks, counts.tolist(), strict=True)
    }
