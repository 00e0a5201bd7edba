"""The MuJoCo tasks. No simulator is imported here."""

from typing import Any

from canon_gym.envs.phrase import PHRASE_MARK
from canon_gym.envs.robosuite.control import Control
from canon_gym.envs.task import Task
from canon_gym.ood_variants import Distractors, LookAlikes
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, presets

_PANDA: dict[str, Any] = {
    "cameras": ("agentview", "robot0_eye_in_hand"),
    "renderers": ("fast", "native"),
    "packages": ("robosuite", "mujoco", "numba"),
}
_LIFT: dict[str, Any] = {
    "scene": "lift",
    "simulator": "canon_gym.envs.robosuite.lift:Lift",
    "instruction": "lift the cube",
    "target": "cube",
    "horizon": 200,
    **_PANDA,
}
_HINGED: dict[str, Any] = {"family": "hinged", **_PANDA}
_PICK: dict[str, Any] = {
    **_LIFT,
    "scene": "pick",
    "presets": presets(CUBE_COLOURS, TABLE_COLOURS),
    "horizon": 80,
    "practice": 60,
    "cameras": ("agentview", "armview"),
    "carried": (),
    # Coupled, the controller cancels an arm's own inertia, so an action moves either arm's hand alike.
    "control": Control(input_type="absolute", input_ref_frame="world", uncouple_pos_ori=False),
}


def _pick(name: str, **fields: Any) -> Task:
    fields["simulator"] = f"canon_gym.envs.robosuite.pick.simulators:{name}"
    return Task(f"Canon{name}", **_PICK | fields)


def _hinged(name: str, scene: str, instruction: str, target: str, horizon: int, practice: int | None = None) -> Task:
    simulator = f"canon_gym.envs.robosuite.hinged.simulators:{name}"
    return Task(
        f"Canon{name}",
        scene,
        simulator,
        presets(TABLE_COLOURS),
        instruction,
        target,
        horizon,
        practice=practice,
        **_HINGED,
    )


TASKS = [
    Task("CanonLift", presets=presets(CUBE_COLOURS, TABLE_COLOURS), **_LIFT),
    Task("CanonLiftObj", presets=presets(CUBE_COLOURS), **_LIFT),
    Task("CanonLiftBg", presets=presets(TABLE_COLOURS), **_LIFT),
    _hinged("CloseGrill", "close-grill", "close the grill", "grill", 100, practice=60),
    _hinged("ToiletSeatDown", "toilet-seat-down", "toilet seat down", "toilet", 150),
    _hinged("CloseMicrowave", "close-microwave", "close microwave", "microwave", 120, practice=72),
    _hinged("OpenBox", "open-box", "open box", "box", 200),
    _pick("Pick"),
    _pick("PickUR5e"),
    # Yellow twins, look-alikes or a banana would leave a phrase without one answer.
    _pick(
        "Choose",
        presets=presets(TABLE_COLOURS),
        instruction="lift the cube that the episode names",
        target=PHRASE_MARK,
        lacks=(Distractors.name, LookAlikes.name),
    ),
]
ENV_NAMES = {"Lift": TASKS[0], **{task.name: task for task in TASKS if task.family == "hinged"}}
"""The task of each env, by the name under which robosuite and its datasets know it."""
