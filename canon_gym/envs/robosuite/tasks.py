"""The MuJoCo tasks. No simulator is imported here."""

from typing import Any

from canon_gym.envs.task import Task
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, presets

_LIFT: dict[str, Any] = {
    "scene": "lift",
    "simulator": "canon_gym.envs.robosuite.lift:Lift",
    "instruction": "lift the cube",
    "horizon": 200,
    "cameras": ("agentview", "robot0_eye_in_hand"),
    "renderers": ("fast", "native"),
    "packages": ("robosuite", "mujoco", "numba"),
}

TASKS = [
    Task("CanonLift", presets=presets(CUBE_COLOURS, TABLE_COLOURS), **_LIFT),
    Task("CanonLiftObj", presets=presets(CUBE_COLOURS), **_LIFT),
    Task("CanonLiftBg", presets=presets(TABLE_COLOURS), **_LIFT),
]
