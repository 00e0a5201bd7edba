"""robosuite's controller settings, of 1.4 and 1.5, in one form. No simulator is imported here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, NoReturn

import numpy as np

from canon_gym.errors import InputError, one_of

_FIXED: dict[str, Any] = {
    "type": "OSC_POSE",
    "impedance_mode": "fixed",
    "interpolation": None,
    "position_limits": None,
    "orientation_limits": None,
    "damping": 1,  # In robomimic's files. robosuite never reads it, so another value may not mean what it says.
}
"""Settings of which we have one value alone."""
_INERT = ("kp_limits", "damping_ratio_limits", "damping_limits", "ramp_ratio")
"""Read by robosuite only under a variable impedance or an interpolation."""


@dataclass(frozen=True)
class Control:
    """The settings of an `OSC_POSE` controller, under robosuite 1.5's names and with its defaults for the Panda."""

    input_type: str = "delta"
    input_ref_frame: str = "base"
    input_min: tuple[float, ...] = (-1.0,) * 6
    input_max: tuple[float, ...] = (1.0,) * 6
    output_min: tuple[float, ...] = (-0.05,) * 3 + (-0.5,) * 3
    output_max: tuple[float, ...] = (0.05,) * 3 + (0.5,) * 3
    kp: tuple[float, ...] = (150.0,) * 6
    damping_ratio: tuple[float, ...] = (1.0,) * 6
    uncouple_pos_ori: bool = True
    control_freq: int = 20
    version: str = "1.5"
    """robosuite 1.4 moves the fingers' goal at each substep, and keeps its goal orientation under a turn of zero."""

    @property
    def absolute(self) -> bool:
        return self.input_type == "absolute"

    def changes(self, own: "Control | None" = None) -> dict[str, Any] | None:
        """What differs from the default, as JSON values that `read_control` takes. None for the default itself.

        What differs from a task's `own` settings is named too, so that the result means the same over either.
        """
        default, other = asdict(Control()), asdict(own or Control())
        changed = {key: value for key, value in asdict(self).items() if not value == default[key] == other[key]}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in changed.items()} or None

    def env_kwargs(self) -> dict[str, Any]:
        """The keywords of robosuite 1.5's `make`. It ignores `version`, which is kept for `read_control`."""
        arm = {**_FIXED, **asdict(self), "ramp_ratio": 0.2, "gripper": {"type": "GRIP"}}
        rate = arm.pop("control_freq")
        return {"control_freq": rate, "controller_configs": {"type": "BASIC", "body_parts": {"right": arm}}}


def read_control(config: Mapping[str, Any] | None, own: Control | None = None) -> Control:
    """From robosuite's `controller_configs`, whole or in part, with `control_freq` among its keys.

    Every setting is honoured or refused. One that is left out is the task's `own`, or else robosuite's.
    """
    given = _arm_settings({} if config is None else config)
    for key, only in _FIXED.items():
        if not np.array_equal(value := given.pop(key, only), only):
            _refuse(key, value, repr(only))
    gripper = {"type": "GRIP", "use_action_scaling": True}
    if gripper | _mapping(given.get("gripper", {})) != gripper:
        _refuse("gripper", given["gripper"], repr(gripper))
    if "control_delta" in given:
        _read_control_delta(given, composite="body_parts" in (config or {}))
    given = {key: value for key, value in given.items() if key not in (*_INERT, "gripper")}
    for key in given:
        one_of("controller setting", key, [field.name for field in fields(Control)])

    settings = asdict(own or Control()) | given
    one_of("controller input_type", settings["input_type"], ("delta", "absolute"))
    one_of("controller input_ref_frame", settings["input_ref_frame"], ("base", "world"))
    one_of("controller version", settings["version"], ("1.4", "1.5"))
    if not isinstance(settings["uncouple_pos_ori"], bool):
        _refuse("uncouple_pos_ori", settings["uncouple_pos_ori"], "true or false")
    if settings["control_freq"] not in range(1, 501):
        _refuse("control_freq", settings["control_freq"], "a whole number from 1 to 500")
    settings["control_freq"] = int(settings["control_freq"])
    for key in ("input_min", "input_max", "output_min", "output_max", "kp", "damping_ratio"):
        settings[key] = _six(key, settings[key])
    for key, floor in [("input_max", "input_min"), ("output_max", "output_min"), ("kp", 0), ("damping_ratio", 0)]:
        if not np.greater(settings[key], settings.get(floor, 0)).all():  # type: ignore[call-overload]
            _refuse(key, settings[key], f"values above {floor}")
    if settings["input_type"] == "delta":
        del settings["input_ref_frame"]  # The robot's base has the world's axes, so a delta is the same in both.
    return Control(**settings)


def _arm_settings(config: Any) -> dict[str, Any]:
    """1.5 nests the arm's settings among those of parts that a Panda lacks. Settings beside the nest win."""
    outer = dict(_mapping(config))
    if "body_parts" not in outer:
        return outer
    if (kind := outer.pop("type", "BASIC")) != "BASIC":
        _refuse("type", kind, "'BASIC'")
    parts = _mapping(outer.pop("body_parts"))
    return {**_mapping(_mapping(parts.get("arms", parts)).get("right")), **outer}


def _read_control_delta(given: dict[str, Any], composite: bool) -> None:
    """1.4's name for `input_type`, in the world's frame. robosuite 1.5 ignores it, and runs poses as deltas."""
    if not isinstance(delta := given.pop("control_delta"), bool):
        _refuse("control_delta", delta, "true or false")
    if not delta and given.get("input_type") == "delta":
        raise InputError("The controller has control_delta false and input_type 'delta'. Keep the one that is true.")
    if "input_type" not in given:
        given["input_type"] = "delta" if delta else "absolute"
        given.setdefault("input_ref_frame", "world")
        given.setdefault("version", "1.5" if composite else "1.4")


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"Controller settings are a dict like robosuite's controller_configs, not {value!r}.")
    return dict(value)


def _six(key: str, value: Any) -> tuple[float, ...]:
    try:
        return tuple(np.broadcast_to(np.asarray_chkfinite(value, float), 6).tolist())
    except (TypeError, ValueError):
        _refuse(key, value, "one finite number, or six")


def _refuse(key: str, value: Any, valid: str) -> NoReturn:
    raise InputError(f"canon_gym has no controller with {key}={value!r}. Valid: {valid}.")
