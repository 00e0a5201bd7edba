"""A curve is one policy at several training steps."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from canon_gym.errors import InputError

STEP_MARK = "{step}"

Curves = dict[str, dict[str, str]]
"""By a curve's name and a step in digits, the name of the policy."""


def at_steps(policies: Mapping[str, Any], steps: Sequence[int | str] | None) -> tuple[dict[str, Any], Curves]:
    """Each policy that has `STEP_MARK` becomes one per step. A step given as text keeps its leading zeros."""
    marked = [name for name, spec in policies.items() if isinstance(spec, str | os.PathLike) and STEP_MARK in str(spec)]
    texts = [str(step).strip() for step in steps] if isinstance(steps, list | tuple | range) else []
    if steps is None and not marked:
        return dict(policies), {}
    if (
        not marked
        or not texts
        or not all(re.fullmatch("[0-9]+", t) for t in texts)
        or len({*map(int, texts)}) < len(texts)
    ):
        raise InputError(
            f"A curve needs a policy with {STEP_MARK} in its name, and different whole numbers as steps: --policy "
            f"'checkpoints/{STEP_MARK}' --steps 1000,2000 (steps=[1000, 2000]). The steps are {steps!r}."
        )
    every: dict[str, Any] = {name: spec for name, spec in policies.items() if name not in marked}
    curves: Curves = {}
    for name in marked:
        for text in sorted(texts, key=int):
            each = name.replace(STEP_MARK, text) if STEP_MARK in name else f"{name}@{text}"
            if each in every:
                raise InputError(f"{each} is both a policy and a step of {name}. Give it once.")
            every[each] = str(policies[name]).replace(STEP_MARK, text)
            curves.setdefault(name, {})[str(int(text))] = each
    return every, curves


def curve_rows(summary: Mapping[str, Any]) -> dict[str, dict[int, dict[str, Any]]]:
    """By curve and rising step, the policy's row of the run's one task, or of the mean over its tasks."""
    rows = (summary.get("overall") or next(iter(summary["tasks"].values())))["policies"]
    return {
        name: {int(step): rows[curve[step]] for step in sorted(curve, key=int)}
        for name, curve in summary.get("curves", {}).items()
    }
