"""The table of tasks, and the ids made from it. No simulator is imported here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from canon_gym.errors import InputError
from canon_gym.ood_variants import Shift
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, VARIANTS, presets


@dataclass(frozen=True)
class Task:
    name: str
    scene: str
    """Tasks that differ only in their presets share a scene, and with it their data and weights."""
    simulator: str
    """`module:Class` of a `Simulator`."""
    presets: Mapping[str, tuple[Shift, ...]]
    instruction: str
    horizon: int
    cameras: tuple[str, ...]
    renderers: tuple[str, ...]
    """The default comes first."""
    packages: tuple[str, ...]
    """Whose versions decide the physics and the pixels."""

    def env_id(self, variant: str) -> str:
        return f"{self.name}-{variant}"

    def versions(self) -> dict[str, str]:
        from importlib.metadata import version

        return {name: version(name) for name in ("canon_gym", "gymnasium", "numpy", "torch", *self.packages)}


_LIFT: dict[str, Any] = {
    "scene": "lift",
    "simulator": "canon_gym.envs.robosuite.lift:Lift",
    "instruction": "lift the cube",
    "horizon": 200,
    "cameras": ("agentview", "robot0_eye_in_hand"),
    "renderers": ("fast", "native"),
    "packages": ("robosuite", "mujoco", "numba"),
}

TASKS = {
    task.name: task
    for task in [
        Task("CanonLift", presets=presets(CUBE_COLOURS, TABLE_COLOURS), **_LIFT),
        Task("CanonLiftObj", presets=presets(CUBE_COLOURS), **_LIFT),
        Task("CanonLiftBg", presets=presets(TABLE_COLOURS), **_LIFT),
    ]
}


def lookup(name: str) -> tuple[Task, tuple[str, ...]]:
    """The task and variants that a name means: all four for a task's name, and one for a full id."""
    task, dash, variant = str(name).partition("-")
    if task not in TASKS or (dash and variant not in VARIANTS):
        raise InputError(
            f"Unknown task or id {name!r}. Valid: {', '.join(TASKS)}; "
            f"each alone or followed by {', '.join('-' + v for v in VARIANTS)}."
        )
    return TASKS[task], (variant,) if dash else VARIANTS


def register_ids() -> None:
    for task in TASKS.values():
        for variant in VARIANTS:
            gym.register(
                task.env_id(variant),
                entry_point="canon_gym.factory:make_env",
                vector_entry_point="canon_gym.factory:make_vector_env",
                max_episode_steps=task.horizon,
                kwargs={"task": task.name, "variant": variant},
            )
