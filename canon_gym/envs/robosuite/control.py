"""robosuite's controller settings, of 1.4 and 1.5, in one form. No simulator is imported here."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NoReturn

import numpy as np

from canon_gym.errors import InputError, one_of

POSE, POSITION = "OSC_POSE", "OSC_POSITION"
TYPES = (POSE, POSITION, "JOINT_POSITION", "JOINT_VELOCITY", "JOINT_TORQUE", "IK_POSE")
GRIPPER = {"type": "GRIP", "use_action_scaling": True}
_UNCOMPILED = ("interpolation", "position_limits", "orientation_limits")
"""Any value but None needs robosuite's own code."""
_INERT = ("damping_limits", "ramp_ratio")
"""In robomimic's files, and never read by robosuite; or read only under an interpolation."""
_RANGES = ("input_min", "input_max", "output_min", "output_max")
_GAIN_LIMITS = ("kp_limits", "damping_ratio_limits")


@dataclass(frozen=True)
class Control:
    """The settings of an operational-space controller, under robosuite 1.5's names and with its defaults."""

    type: str = POSE
    input_type: str = "delta"
    input_ref_frame: str = "base"
    input_min: tuple[float, ...] = (-1.0,) * 6
    input_max: tuple[float, ...] = (1.0,) * 6
    output_min: tuple[float, ...] = (-0.05,) * 3 + (-0.5,) * 3
    output_max: tuple[float, ...] = (0.05,) * 3 + (0.5,) * 3
    kp: tuple[float, ...] = (150.0,) * 6
    damping_ratio: tuple[float, ...] = (1.0,) * 6
    impedance_mode: str = "fixed"
    kp_limits: tuple[tuple[float, ...], ...] = ((0.0,) * 6, (300.0,) * 6)
    damping_ratio_limits: tuple[tuple[float, ...], ...] = ((0.0,) * 6, (10.0,) * 6)
    uncouple_pos_ori: bool = True
    control_freq: int = 20
    version: str = "1.5"
    """robosuite 1.4 moves the fingers' goal at each substep, and keeps its goal orientation under a zero rotation."""

    @property
    def absolute(self) -> bool:
        return self.input_type == "absolute"

    @property
    def pose_size(self) -> int:
        return 6 if self.type == POSE else 3

    def changes(self, own: "Control | None" = None) -> dict[str, Any] | None:
        """What differs from the default, as JSON values that `read_control` takes. None for the default itself.

        What differs from a task's `own` settings is named too, so that the result means the same over either.
        """
        frame = "world" if self.version == "1.4" and not self.absolute else "base"
        default, other = asdict(Control(input_ref_frame=frame)), asdict(own or Control(input_ref_frame=frame))
        if self.version == "1.4" and not self.absolute:  # `read_control` takes the frame from the version.
            other["input_ref_frame"] = frame
        return _plain({key: v for key, v in asdict(self).items() if not v == default[key] == other[key]}) or None

    def arm_config(self, version: str) -> dict[str, Any]:
        """An arm's settings for this version of robosuite. It ignores `version`, which is kept for `read_control`."""
        arm = {**dict.fromkeys(_UNCOMPILED), **asdict(self), "ramp_ratio": 0.2}
        arm |= {key: arm[key][: self.pose_size] for key in _RANGES}
        del arm["control_freq"]
        return _plain(
            arm | ({"control_delta": not self.absolute} if version == "1.4" else {"gripper": {"type": "GRIP"}})
        )


def normalized(config: Mapping[str, Any] | None, own: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """`controller=` over a task's `own` settings, as JSON values. Normalizing them again changes nothing.

    Unless one of the two names a type, the result is laid over the env's own controller when that is built.
    """
    given, base = flattened(config), complete_control(own)
    if "type" in given:
        one_of("controller type", given["type"], TYPES)
    if base is not None and (control := compiled_control(given, base)):
        return control.changes(base)
    if base is None and (control := complete_control(given)):
        return {"type": control.type, **(control.changes() or {})}
    inherited = (base.changes() or {}) if base else flattened(own)
    if "type" in given and given["type"] != (base.type if base else inherited.get("type", given["type"])):
        inherited = {key: value for key, value in inherited.items() if key == "control_freq"}
    return _plain(inherited | given) or None


def complete_control(config: Mapping[str, Any] | None) -> Control | None:
    """`compiled_control` of settings that name their type, and so inherit nothing from an env's own controller."""
    return compiled_control(config) if config and "type" in flattened(config) else None


def compiled_control(config: Mapping[str, Any], own: Control | None = None) -> Control | None:
    """`read_control`, or None for a controller that runs through robosuite's own code."""
    given = flattened(config)
    compiled = (
        given.get("type", POSE) in (POSE, POSITION)
        and all(given.get(key) is None for key in _UNCOMPILED)
        and GRIPPER | _mapping(given.get("gripper", {})) == GRIPPER
    )
    return read_control(given, own) if compiled else None


def read_control(config: Mapping[str, Any] | None, own: Control | None = None) -> Control:
    """From robosuite's `controller_configs`, whole or in part, with `control_freq` among its keys.

    Every setting is honoured or refused. One that is left out is the task's `own`, or else robosuite's.
    """
    given = {key: v for key, v in flattened(config).items() if key not in (*_UNCOMPILED, *_INERT, "gripper")}
    for key in given:
        one_of("controller setting", key, [field.name for field in fields(Control)])
    settings = asdict(own or Control()) | given
    if settings["version"] == "1.4" and settings["input_type"] == "delta" and "version" in given:
        settings["input_ref_frame"] = given.get("input_ref_frame", "world")  # 1.4 has no other.

    one_of("controller type", settings["type"], (POSE, POSITION))
    one_of("controller input_type", settings["input_type"], ("delta", "absolute"))
    one_of("controller input_ref_frame", settings["input_ref_frame"], ("base", "world"))
    one_of("controller impedance_mode", settings["impedance_mode"], ("fixed", "variable", "variable_kp"))
    one_of("controller version", settings["version"], ("1.4", "1.5"))
    if not isinstance(settings["uncouple_pos_ori"], bool):
        _refuse("uncouple_pos_ori", settings["uncouple_pos_ori"], "true or false")
    settings["control_freq"] = control_frequency(settings["control_freq"])
    for key in (*_RANGES, "kp", "damping_ratio"):
        value = settings[key]
        if key in _RANGES and settings["type"] == POSITION:  # It has no rotation, whose part stays at the default.
            value = _six(key, [*value, *value] if np.shape(value) == (3,) else value)[:3] + getattr(Control, key)[3:]
        settings[key] = _six(key, value)
    for key, floor in [("input_max", "input_min"), ("output_max", "output_min"), ("kp", 0), ("damping_ratio", 0)]:
        if not np.greater(settings[key], settings.get(floor, 0)).all():  # type: ignore[call-overload]
            _refuse(key, settings[key], f"values above {floor}")
    for key in _GAIN_LIMITS:
        if not isinstance(limits := settings[key], tuple | list | np.ndarray) or len(limits) != 2:
            _refuse(key, limits, "a lower and an upper limit")
        settings[key] = tuple(_six(key, limit) for limit in limits)
    control = Control(**settings)
    fixed = {key: getattr(Control, key) for key in _GAIN_LIMITS}
    return replace(control, **fixed) if control.impedance_mode == "fixed" else control


def control_frequency(value: Any) -> int:
    if value not in range(1, 501):
        _refuse("control_freq", value, "a whole number from 1 to 500")
    return int(value)


def flattened(config: Any) -> dict[str, Any]:
    """The settings of an arm, under 1.5's names. 1.5 nests them by part, and settings beside the nest win."""
    given = dict(_mapping({} if config is None else config))
    if composite := "body_parts" in given:
        if (kind := given.pop("type", "BASIC")) != "BASIC":
            raise InputError(f"controller= cannot set up {kind}. Give it to robosuite.make, and register that env.")
        parts = _mapping(given.pop("body_parts"))
        arms = _mapping(parts.get("arms", parts))
        right = _mapping(arms.get("right"))
        if arms.get("left") and _plain(arms["left"]) != _plain(right):
            raise InputError("controller= gives every arm the same settings. Give others to robosuite.make.")
        given = right | given
    if not np.array_equal(damping := given.pop("damping", 1), 1):
        _refuse("damping", damping, "1. robosuite never reads it; its own setting is damping_ratio")
    if "control_delta" in given:
        _read_control_delta(given, composite)
    return given


def _read_control_delta(given: dict[str, Any], composite: bool) -> None:
    """1.4's name for `input_type`, in the world's frame. robosuite 1.5 ignores it, and runs poses as deltas."""
    if not isinstance(delta := given.pop("control_delta"), bool):
        _refuse("control_delta", delta, "true or false")
    if not delta and given.get("input_type") == "delta":
        raise InputError("The controller has control_delta false and input_type 'delta'. Keep the one that is true.")
    if "input_type" not in given:
        given["input_type"] = "delta" if delta else "absolute"
        given.setdefault("version", "1.5" if composite else "1.4")
        if not delta or given["version"] == "1.4":
            given.setdefault("input_ref_frame", "world")


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(dict(settings), default=lambda v: dict(v) if isinstance(v, Mapping) else v.tolist()))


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
