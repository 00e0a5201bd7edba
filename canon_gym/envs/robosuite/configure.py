"""Lays `controller=` over the settings that an env's robots were built with, before robosuite reads them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from canon_gym.envs.robosuite.arms import of_side, sides_of
from canon_gym.envs.robosuite.control import POSE, POSITION, Control, compiled_control, read_control
from canon_gym.envs.robosuite.library import installed_version
from canon_gym.errors import InputError, one_of

_PASSED_ON = ("interpolation", "position_limits", "orientation_limits", "ramp_ratio", "gripper")
"""What `Control` does not hold of an operational-space controller."""
_MEANING = (
    "type",
    "input_type",
    "input_ref_frame",
    "input_min",
    "input_max",
    "output_min",
    "output_max",
    "impedance_mode",
)
"""The settings that decide what an action asks for."""


class ArmSettings(NamedTuple):
    control: Control | None
    """None unless it is an operational-space controller."""
    compiled: bool
    """Whether the compiled controller has all of its settings."""
    built: Control | None
    """The same as `control`, before `controller=`."""
    same_actions: bool
    """Whether an action asks for the same as before `controller=`."""


def configure(robot: Any, settings: Mapping[str, Any], own: Control | None) -> list[ArmSettings]:
    """`settings` are normalized, over the task's `own`."""
    found = []
    for side in sides_of(robot):
        built = arm_config(robot, side)
        config, arm = _overlaid(built, dict(settings), own, robot.control_freq)
        if config is not built:
            _set_config(robot, side, config)
        found.append(arm)
    return found


def require_stock(control: Control | None) -> None:
    """Refuse what only the compiled controller can do, for an env that runs through robosuite's own code."""
    version = installed_version()
    if control and (control.version != version or (version == "1.4" and control.input_ref_frame != "world")):
        raise InputError(
            f"This env or controller runs through robosuite's own code, and robosuite {version} has no controller with "
            f"version={control.version!r} and input_ref_frame={control.input_ref_frame!r}. Install the robosuite that "
            f"these settings are for, or add version={version!r} to them."
        )


def _overlaid(
    built: dict[str, Any], settings: dict[str, Any], own: Control | None, rate: int
) -> tuple[dict, ArmSettings]:
    before = _as_built(built, rate)
    if not settings and own is None:
        return built, ArmSettings(before, before is not None and _is_compiled(built), before, True)
    kind = settings.get("type", own.type if own else built["type"])
    if kind in (POSE, POSITION):
        inherits = own is None and "type" not in settings
        control = read_control({"control_freq": rate} | settings, before if inherits else own)
        passed = (built if inherits else {}) | settings
        config = control.arm_config(installed_version()) | {key: passed[key] for key in _PASSED_ON if key in passed}
        same = before is not None and all(getattr(before, key) == getattr(control, key) for key in _MEANING)
        return config, ArmSettings(control, _is_compiled(config), before, same)

    config = dict(built) if kind == built["type"] else _default_config(kind) | {"gripper": built.get("gripper")}
    settings.pop("control_freq", None)
    if settings.get("version") == installed_version():
        del settings["version"]
    for key in settings:
        one_of(f"setting of {kind}", key, [*_default_config(kind), "gripper"])
    same = all(config.get(key) == built.get(key) == settings.get(key, built.get(key)) for key in _MEANING)
    return config | settings, ArmSettings(None, False, before, same)


def _is_compiled(config: Mapping[str, Any]) -> bool:
    return compiled_control({key: config[key] for key in _PASSED_ON if config.get(key) is not None}) is not None


def _as_built(config: Mapping[str, Any], rate: int) -> Control | None:
    """What the installed robosuite makes of a config. It ignores the keys that it does not know."""
    known = {field.name for field in fields(Control)}
    settings = {"damping_ratio_limits": (0, 100)} | {key: value for key, value in config.items() if key in known}
    if (version := installed_version()) == "1.4":
        settings |= {
            "input_type": "delta" if config.get("control_delta", True) else "absolute",
            "input_ref_frame": "world",
        }
    with suppress(InputError):
        return read_control(settings | {"version": version, "control_freq": rate})
    return None


def arm_config(robot: Any, side: str) -> dict[str, Any]:
    if hasattr(robot, "part_controller_config"):
        return robot.part_controller_config[side]
    import robosuite

    default = of_side(robot.robot_model.default_controller_config, side)
    path = Path(robosuite.__file__).parent / "controllers" / "config" / f"{default}.json"
    return of_side(robot.controller_config, side) or robosuite.load_controller_config(custom_fpath=str(path))


def _set_config(robot: Any, side: str, config: dict[str, Any]) -> None:
    if hasattr(robot, "part_controller_config"):
        if (kind := robot.composite_controller_config.get("type", "BASIC")) != "BASIC":
            raise InputError(
                f"This robot's controller is {kind}, which takes no controller=. Give robosuite.make its settings."
            )
        robot.part_controller_config[side] = config
        robot.composite_controller_config["body_parts"][side] = dict(config)
    elif len(sides_of(robot)) > 1:
        robot.controller_config[side] = config
    else:
        robot.controller_config = config


def _default_config(kind: str) -> dict[str, Any]:
    import robosuite

    load = robosuite.load_controller_config if installed_version() == "1.4" else robosuite.load_part_controller_config
    return load(default_controller=kind)
