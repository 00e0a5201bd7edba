"""Demonstrations with simulator states, whoever recorded them, and the task and controller that they belong to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canon_gym.config import EnvConfig
from canon_gym.datasets.recorder import Recording
from canon_gym.datasets.robomimic import Demonstration, RobomimicFile
from canon_gym.envs.robosuite.control import read_control
from canon_gym.envs.robosuite.tasks import ENV_NAMES
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError

KEPT = ("expert_actions", "rewards", "dones")
"""The arrays that are carried over where they exist, beside `states` and `actions`."""


@dataclass(frozen=True)
class Origin:
    env_id: str
    controller: dict[str, Any] | None
    names: list[str]
    demonstrations: Iterator[Demonstration]
    splits: dict[str, list[str]]
    about: dict[str, Any]
    """Empty unless canon_gym wrote the file."""


def open_origin(path: Path, controller: Mapping[str, Any] | None = None) -> Origin:
    """`path` is an HDF5 file or a `DataCollectionWrapper`'s folder. `controller` replaces the one that it records."""
    if path.is_dir():
        recording = Recording(path)
        if controller is None:
            raise InputError(
                f"{path} does not record its controller. Give the controller_configs that it was recorded with as "
                "controller: {} for robosuite 1.5's default, or {\"control_delta\": true} for 1.4's OSC_POSE."
            )
        env_id = _env_id(path, recording.env_name, "Panda")  # Another robot is told by its joints.
        return Origin(env_id, read_control(controller).changes(), recording.names, recording.demonstrations(), {}, {})

    file = RobomimicFile(path)
    if file.about:
        env_id, recorded = file.about["env_id"], file.about.get("controller")
        if not lookup(env_id)[0].in_robosuite:
            raise InputError(
                f"{path} is of {env_id}, whose stored states do not give its images back exactly. For another "
                "variant, `canon-gym collect` with the same seed; for another view, `canon-gym canonicalize`."
            )
    else:
        env_id, recorded = _foreign(file, controller is None)
    for split, names in file.splits.items():
        if missing := sorted(set(names) - set(file.names)):
            raise InputError(f"mask/{split} of {path} lists {missing[0]}, which the file lacks. Mend or delete it.")
    settings = (
        lookup(env_id)[0].resolve(EnvConfig(controller=recorded if controller is None else controller)).controller
    )
    demonstrations = file.demonstrations(["states", "actions", *filter(file.has, KEPT)])
    return Origin(env_id, settings, file.names, demonstrations, file.splits, file.about)


def _foreign(file: RobomimicFile, needs_controller: bool) -> tuple[str, dict[str, Any]]:
    """robomimic writes `env_args`. robosuite's own script writes `env` and `env_info`."""
    arguments = file.settings("env_args")
    keywords = arguments.get("env_kwargs", file.settings("env_info"))
    name = arguments.get("env_name", file.attributes.get("env"))
    if name is None or not isinstance(keywords, dict):
        raise InputError(f"{file.path} has neither robomimic's env_args nor robosuite's env, so its task is unknown.")
    env_id = _env_id(file.path, name, keywords.get("robots", "Panda"))
    config = keywords.get("controller_configs")
    version = str(arguments.get("env_version", file.attributes.get("repository_version")))
    # Before 1.5, the default was a controller of joint velocities.
    if needs_controller and not isinstance(config, dict) and not (config is None and version.startswith("1.5")):
        raise InputError(f"{file.path} does not record its controller. Give its controller_configs as controller.")
    rate = {"control_freq": keywords["control_freq"]} if "control_freq" in keywords else {}
    return env_id, (config if isinstance(config, dict) else {}) | rate


def _env_id(path: Path, name: Any, robots: Any) -> str:
    if str(name) not in ENV_NAMES:
        raise InputError(f"{path} is of the env {name!r}, which canon_gym lacks. Valid: {', '.join(ENV_NAMES)}.")
    if robots not in ("Panda", ["Panda"]):
        raise InputError(f"{path} is of the robot {robots!r}, and canon_gym has only the Panda.")
    return ENV_NAMES[name].env_id("ID")
