"""Demonstrations with simulator states, whoever recorded them, and the task and controller that they belong to."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from canon_gym.config import EnvConfig
from canon_gym.datasets.recorder import Recording
from canon_gym.datasets.robomimic import Demonstration, RobomimicFile
from canon_gym.envs.robosuite.control import compiled_control, flattened
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import BUILT_IN, TASKS, lookup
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


def open_origin(path: Path, env_id: str | None = None, controller: Mapping[str, Any] | None = None) -> Origin:
    """`path` is an HDF5 file or a `DataCollectionWrapper`'s folder. `controller` replaces the one that it records.

    `env_id` chooses among several tasks that are built on the env that `path` names.
    """
    wanted = lookup(env_id)[0] if env_id else None
    settings: Any
    if path.is_dir():
        recording = Recording(path)
        if controller is None:
            raise InputError(
                f"{path} does not record its controller. Give the controller_configs that it was recorded with as "
                "controller: {} for robosuite 1.5's default, or {\"control_delta\": true} for 1.4's OSC_POSE."
            )
        task = _task_of(path, recording.env_name, None, wanted)  # Another robot is told by its joints.
        settings = _resolved(task, _whole(controller))
        return Origin(task.env_id("ID"), settings, recording.names, recording.demonstrations(), {}, {})

    file = RobomimicFile(path)
    if file.about:
        env_id, settings = str(file.about["env_id"]), file.about.get("controller") if controller is None else controller
        if "env_args" not in (task := lookup(env_id)[0]).adapter.takes:
            raise InputError(
                f"{path} is of {env_id}, whose stored states do not give its images back exactly. For another "
                "variant, `canon-gym collect` with the same seed; for another view, `canon-gym canonicalize`."
            )
    else:
        task, recorded = _foreign(file, controller is None, wanted)
        env_id, settings = task.env_id("ID"), _whole(recorded if controller is None else controller)
    for split, names in file.splits.items():
        if missing := sorted(set(names) - set(file.names)):
            raise InputError(f"mask/{split} of {path} lists {missing[0]}, which the file lacks. Fix or delete it.")
    demonstrations = file.demonstrations(["states", "actions", *filter(file.has, KEPT)])
    return Origin(env_id, _resolved(task, settings), file.names, demonstrations, file.splits, file.about)


def _resolved(task: Task, settings: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return task.resolve(EnvConfig(controller=settings)).controller


def _whole(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a recording leaves out was robosuite's default, whatever the task's own controller is."""
    control = compiled_control(settings)
    return flattened(settings) if control is None else asdict(control)


def _foreign(file: RobomimicFile, needs_controller: bool, wanted: Task | None) -> tuple[Task, dict[str, Any]]:
    """robomimic writes `env_args`. robosuite's own script writes `env` and `env_info`. LIBERO writes either."""
    arguments = file.settings("env_args")
    keywords = arguments.get("env_kwargs", file.settings("env_info"))
    name = arguments.get("env_name", file.attributes.get("env"))
    if name is None or not isinstance(keywords, dict):
        raise InputError(f"{file.path} has neither robomimic's env_args nor robosuite's env, so its task is unknown.")
    robots = keywords.get("robots", "Panda")
    named = _by_bddl(file.attributes.get("bddl_file_name"), arguments.get("bddl_file"), file.path.stem)
    task = named or _task_of(file.path, name, robots if isinstance(robots, list) else [robots], wanted)
    config = keywords.get("controller_configs")
    if isinstance(config, list) and config and all(each == config[0] for each in config):  # One for each robot.
        config = config[0]
    version = str(arguments.get("env_version", file.attributes.get("repository_version")))
    # Before 1.5, the default was a controller of joint velocities.
    if needs_controller and not isinstance(config, dict) and not (config is None and version.startswith("1.5")):
        raise InputError(
            f"{file.path} does not record its controller, or not one for all its robots. Give its controller_configs "
            "as controller."
        )
    rate = {"control_freq": keywords["control_freq"]} if "control_freq" in keywords else {}
    return task, (config if isinstance(config, dict) else {}) | rate


def _by_bddl(*names: Any) -> Task | None:
    """LIBERO's files name the BDDL file of their task, and are named after it."""
    tasks = {PurePath(info["bddl"]).name: task for task in TASKS.values() if "bddl" in (info := task.env_info or {})}
    stems = (PureWindowsPath(name).stem.removesuffix("_demo") for name in names if isinstance(name, str))
    return next((tasks[stem] for stem in stems if stem in tasks), None)


def _env_of(task: Task) -> tuple[str, list[str]] | None:
    """robosuite's name for the task's env, and its robots."""
    if task.env_args:
        return task.env_args["env_name"], task.env_args["env_kwargs"]["robots"]
    info = task.env_info or {}
    return (info["class"], info["robots"]) if "env_args" in task.adapter.takes and "class" in info else None


def _task_of(path: Path, name: Any, robots: list[str] | None, wanted: Task | None) -> Task:
    if str(name).startswith("Libero_"):  # One env serves many tasks.
        if wanted is None or "bddl" not in (wanted.env_info or {}):
            raise InputError(
                f"{path} is of LIBERO, and names none of its 130 tasks. Give its task's id as --env, such as "
                "CanonLibero/object-0-ID."
            )
        return wanted
    envs = {task: env for task in TASKS.values() if (env := _env_of(task))}
    cure = "Register that env with canon_gym.register; for the command, in a module that `--import` names."
    if not (named := [task for task, env in envs.items() if env[0] == name]):
        valid = ", ".join(dict.fromkeys(env[0] for env in envs.values()))
        raise InputError(f"{path} is of the env {name!r}, which no task is built on. Valid: {valid}. {cure}")
    if not (found := [task for task in named if robots in (None, envs[task][1])]):
        raise InputError(f"{path} is of {name} with the robots {robots}, and no task has those. {cure}")
    if wanted in found:
        return wanted
    if found[0].name not in BUILT_IN and len({task.scene for task in found}) > 1:
        raise InputError(f"{path} fits the tasks {', '.join(task.name for task in found)}. Name one's id, as --env.")
    return found[0]
