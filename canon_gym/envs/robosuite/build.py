"""Builds a task's robosuite env without renderers, and so that building it again and resetting it are quick."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.light_model import LightModel
from canon_gym.envs.robosuite import patches
from canon_gym.envs.robosuite.configure import ArmSettings, configure
from canon_gym.envs.robosuite.control import control_frequency
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.seeding import Stream, global_streams_seeded

_NO_RENDERERS = dict.fromkeys(("has_renderer", "has_offscreen_renderer", "use_camera_obs"), False)
_SET_UP = ("__init__", "_load_model", "_setup_references", "_setup_observables", "_reset_internal")
_robots: dict[str, list[Any]] = {}
"""As loaded, by their names and settings. robosuite 1.5 compiles each robot alone at every reset, for 60 ms."""


class BuiltEnv:
    """`env` is what the task's `make` returned, with a few methods replaced on that object alone."""

    light: LightModel
    """The source of the env's present model."""
    arm_settings: list[ArmSettings]

    def __init__(self, task: Task, config: EnvConfig, textured: bool = True) -> None:
        self._task, self._settings, self._textured, prepared = task, config.controller or {}, textured, []

        def prepare(env: Any, keywords: dict[str, Any]) -> None:
            keywords |= _NO_RENDERERS
            if "seed" in keywords and keywords["seed"] is None:
                keywords["seed"] = 0
            if rate := self._settings.get("control_freq", task.control and task.control.control_freq):
                keywords["control_freq"] = control_frequency(rate)
            env._load_robots = lambda: self._load_robots(env)
            env._initialize_sim = lambda xml_string=None: self._initialize_sim(env, xml_string)
            env._destroy_sim = lambda: _free(env)
            prepared.append(env)

        # Always the same seed, so that what is random only here is the same in every process.
        with global_streams_seeded(0), contained_robosuite() as robosuite:
            make = task.function("make")
            with patches.seeded_generators(robosuite), patches.before_construction(robosuite, prepare):
                self.env = env = make()
            self._robosuite, self._base = robosuite, robosuite.environments.robot_env.RobotEnv
        if not prepared or env is not prepared[-1]:
            raise InputError(
                f"The make of {task.name} must return a new env of robosuite.make, without wrappers; not {env!r}."
            )
        if getattr(env, "single_object_mode", None) == 1:
            raise InputError(
                "With single_object_mode=1, robosuite picks the object from a set whose order differs between "
                "processes, so no seed fixes it. Register a task for each object."
            )
        env.ignore_done = True

    def _load_robots(self, env: Any) -> None:
        load, key = type(env)._load_robots, repr((env.robot_names, env.robot_configs))
        stock = load.__module__.startswith("robosuite.")
        if not stock or key not in _robots:
            load(env)
        loaded = _robots.setdefault(key, list(env.robots)) if stock else env.robots
        compiled = (getattr(robot.robot_model, "mujoco_model", None) for robot in loaded)
        env.robots[:] = copy.deepcopy(loaded, {id(model): model for model in compiled})
        self.arm_settings = [
            arm for robot in env.robots for arm in configure(robot, self._settings, self._task.control)
        ]

    def _initialize_sim(self, env: Any, xml: str | None) -> None:
        def lighten(processed: str) -> str:
            self.light = LightModel(processed, self._textured)
            return self.light.xml

        _free(env)
        with _last_processor(env, lighten):
            type(env)._initialize_sim(env, xml)
        self.light.complete(env.sim.model._model)

    def reset(self, seed: int | None) -> None:
        """The env's own reset, within seeded global streams. Without a seed, it moves no object."""
        env = self.env
        for index, rng in enumerate(() if seed is None else _generators(env)):
            entropy = np.random.SeedSequence(seed, spawn_key=(Stream.SCENE, 0, 0, index))
            rng.bit_generator.state = type(rng.bit_generator)(entropy).state
        env.deterministic_reset = seed is None
        try:
            with contained_robosuite(), patches.seeded_generators(self._robosuite):
                env.reset()
        finally:
            env.deterministic_reset = False

    def overrides(self, *methods: str) -> bool:
        """Whether the env has a version of its own of any of these."""
        env = self.env
        return any(name in vars(env) or getattr(type(env), name) is not getattr(self._base, name) for name in methods)

    def step_methods(self) -> list[FunctionType]:
        """Those that the env adds to robosuite's base class, and that a step may call."""
        classes = [kind for kind in type(self.env).__mro__ if not issubclass(self._base, kind)]
        members = [each for owner in (self.env, *classes) for name, each in vars(owner).items() if name not in _SET_UP]
        functions = (each.fget if isinstance(each, property) else getattr(each, "__func__", each) for each in members)
        return [function for function in functions if isinstance(function, FunctionType)]


def _free(env: Any) -> None:
    """A `sim` hangs in cycles, with 200 MB reserved. robosuite collects garbage, which takes longer than a reset."""
    if getattr(env, "sim", None) is not None:
        vars(env.sim).clear()
        env.sim = None


@contextmanager
def _last_processor(env: Any, processor: Any) -> Iterator[None]:
    """robosuite 1.5 passes its XML through a list of functions, and 1.4 through one."""
    name = "_xml_processors" if hasattr(env, "_xml_processors") else "_xml_processor"
    own = getattr(env, name)
    setattr(env, name, [*own, processor] if isinstance(own, list) else lambda xml: processor(own(xml) if own else xml))
    try:
        yield
    finally:
        setattr(env, name, own)


def _generators(env: Any) -> Iterator[np.random.Generator]:
    """Those that outlive a reset: the env's own, and those of the samplers and objects that it holds."""
    found, waiting = set(), list(vars(env).values())
    for held in waiting:
        if id(held) in found:
            continue
        found.add(id(held))
        if isinstance(held, np.random.Generator):
            yield held
        elif isinstance(held, list | tuple | dict):
            waiting += held.values() if isinstance(held, dict) else held
        elif "rng" in getattr(held, "__dict__", ()):
            waiting += vars(held).values()
