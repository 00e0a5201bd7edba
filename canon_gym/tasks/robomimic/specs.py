"""With robomimic's cameras, image sizes, controller, and the time limits of its proficient-human datasets."""

from functools import partial
from typing import Any

from canon_gym.envs.task import Task
from canon_gym.ood_variants.presets import TABLE_COLOURS, presets

_FRONT = ("agentview", "robot0_eye_in_hand")


def _make(name: str, **keywords: Any) -> Any:
    from canon_gym.tasks.stock import make_env

    return make_env(name, **keywords)


def _task(name: str, scene: str, env_name: str, keywords: dict[str, Any] | None = None, **spec: Any) -> Task:
    keywords = {"robots": ["Panda"], **(keywords or {})}
    defaults: dict[str, Any] = {"cameras": _FRONT, "horizon": 400, "table": "table_visual"}
    defaults |= {"controller": {"type": "OSC_POSE"}, "env_args": {"env_name": env_name, "env_kwargs": keywords}}
    return Task(name, partial(_make, env_name, **keywords), simulator="robosuite", scene=scene, **defaults | spec)


TASKS = [
    _task(
        "CanonCan", "can", "PickPlaceCan", instruction="put the can in its compartment of the other bin",
        target="Can", target_text="can", goal="bin2", goal_text="bin with compartments", table="bin1",
        expert=f"{__package__}.experts:can", practice=150,
    ),
    _task(
        "CanonSquare", "square", "NutAssemblySquare", instruction="put the square nut on the square peg",
        target="SquareNut", target_text="square nut", goal="peg1", goal_text="square peg", others="peg2",
        others_text="round peg", expert=f"{__package__}.experts:square", practice=160,
    ),
    _task(
        "CanonToolHang", "tool-hang", "ToolHang", instruction="put the hook in the stand, and hang the wrench on it",
        target="tool", target_text="wrench", goal="stand", others="frame", others_text="hook",
        cameras=("sideview", "robot0_eye_in_hand"), image_size=240, horizon=700, practice=120,
    ),
    _task(
        "CanonTransport", "transport", "TwoArmTransport", {"robots": ["Panda", "Panda"], "hard_reset": True},
        instruction="take the hammer from its box to the far bin, after moving the cube out of that bin",
        target=("payload", "trash"), target_text="hammer and cube",
        goal=("transport_start_bin", "transport_target_bin", "transport_trash_bin"), goal_text="bins",
        others="transport_start_bin_lid", others_text="lid",
        table="table*_visual", horizon=700, practice=120,
        cameras=("shouldercamera0", "shouldercamera1", "robot0_eye_in_hand", "robot1_eye_in_hand"),
        carried=("robot0_eye_in_hand", "robot1_eye_in_hand"),
        controller={"type": "OSC_POSE", "input_ref_frame": "world"},
    ),
    # Only their colours tell the cubes apart, so the target keeps its own.
    _task(
        "CanonStack", "stack", "Stack", instruction="stack the red cube on the green cube",
        target="cubeA", target_text="red cube", goal="cubeB", goal_text="green cube", presets=presets(TABLE_COLOURS),
        expert=f"{__package__}.experts:stack", practice=100,
    ),
]  # fmt: skip
BENCHMARKS = {"robomimic": ("CanonLift", "CanonCan", "CanonSquare", "CanonToolHang", "CanonTransport")}
