"""A task's spec: how to build its env, and what is what in it. No simulator is imported here."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

from canon_gym.config import EVAL_PROTOCOLS, IMAGE_SIZE, TARGET_MARK, EnvConfig, names
from canon_gym.envs.robosuite.control import Control, complete_control, normalized
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.frames import Label
from canon_gym.ood_variants import (
    CameraPose,
    Clutter,
    Distractors,
    Factor,
    Recolor,
    Scene,
    Shift,
    as_shifts,
    paints_goal,
)
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, VARIANTS, presets

Function = Callable[..., Any] | str
"""A function, or "module:function" for one that is imported only when an env is built."""
_NAME = r"[A-Za-z]\w*(/\w+(-(?!(ID|OOD[1-3]|v\d+)$)\w+)*)?"
"""After a family's name and a slash, it may have dashes, but does not end like a variant or like a version."""


class Adapter(NamedTuple):
    """What is known of a simulator without importing it."""

    simulator: str
    """`module:Class` of a `Simulator`."""
    renderers: tuple[str, ...]
    """The default comes first."""
    packages: tuple[str, ...]
    """Whose versions decide the physics and the pixels."""
    takes: tuple[str, ...] = ()
    """The fields of `OPTIONAL` that it honours."""
    threads: bool = False
    """Whether its envs may be built and stepped on several threads."""
    own_expert: bool = False
    """Whether it brings an expert for every task."""
    exclusive: bool = False
    """Whether a process can hold only one of its envs."""
    eval_protocols: tuple[str, ...] = ()
    """The default comes first."""


_FUNCTIONS = ("expert", "initial_state", "episode_target", "stage", "progress", "state", "layout", "check_stored")
_PLAIN_MUJOCO = ("robot", "gripper", "success")
"""What the other simulators know of themselves."""
_ROBOSUITE = ("initial_states", "controller", "env_args", "mipmaps")
OPTIONAL = (*_FUNCTIONS, "goal", "others", "twins", *_ROBOSUITE, *_PLAIN_MUJOCO, "horizons")
_NOT_ROBOSUITE = (*_PLAIN_MUJOCO, "horizons")
ADAPTERS = {
    "robosuite": Adapter(
        "canon_gym.envs.robosuite.adapter:RobosuiteAdapter",
        ("fast", "native"),
        ("robosuite", "mujoco", "numba"),
        tuple(name for name in OPTIONAL if name not in _NOT_ROBOSUITE),
        threads=True,
    ),
    "libero": Adapter(
        "canon_gym.envs.libero.adapter:LiberoAdapter",
        ("fast", "native"),
        ("robosuite", "mujoco", "numba"),
        tuple(name for name in OPTIONAL if name not in (*_PLAIN_MUJOCO, "initial_state", "episode_target")),
        threads=True,
        eval_protocols=tuple(EVAL_PROTOCOLS),
    ),
    "mujoco": Adapter(
        "canon_gym.envs.gymnasium_mujoco.adapter:MujocoAdapter",
        ("fast", "native"),
        ("mujoco", "numba"),
        (*_PLAIN_MUJOCO, "expert", "stage", "progress", "state", "layout", "goal", "others"),
        threads=True,
    ),
    "maniskill": Adapter(
        "canon_gym.envs.maniskill.adapter:ManiSkillAdapter",
        ("native",),
        ("mani_skill", "sapien"),
        (
            "expert",
            "initial_state",
            "episode_target",
            "stage",
            "progress",
            "state",
            "layout",
            "goal",
            "others",
            "twins",
        ),
    ),
    "rlbench": Adapter(
        "canon_gym.envs.rlbench.simulator:RLBenchAdapter",
        ("native",),
        ("rlbench", "pyrep"),
        own_expert=True,
        exclusive=True,
    ),
}


@dataclass(frozen=True, eq=False)
class Task:
    """The keywords of `canon_gym.register`. docs/own-environment.md describes each; `env` is what `make` returns."""

    name: str
    make: Function
    _: KW_ONLY
    simulator: str
    instruction: str

    # Each is a name or several, of the simulator's objects, and is held as a tuple.
    target: Any
    table: Any = ()
    goal: Any = ()
    others: Any = ()
    twins: Any = ()
    """Background in the labels, but painted with the target, so that no shift tells them from it."""
    robot: Any = ()
    """The topmost body of each arm, in a plain MuJoCo env."""
    gripper: Any = ()
    """The topmost body of each gripper there; by default, where an arm forks into fingers."""

    target_text: str = ""
    """What to call the target, for a model that finds things by name. Likewise the next two."""
    goal_text: str = ""
    others_text: str = ""

    presets: Any = None
    """The shifts of each variant."""
    cameras: Any = None
    """The scene camera comes first."""
    image_size: Any = None
    horizon: Any = None
    horizons: Mapping[str, int] | None = None
    """An evaluation's time limit under each `eval_protocol` that has another."""
    episodes: int | None = None
    """How many different evaluation episodes it has, if not one for every seed. An evaluation of more is refused."""
    controller: Mapping[str, Any] | None = None
    mipmaps: str | None = None
    """How the fast renderer shrinks textures: as OpenGL does by default, or "box", which is smoother."""

    success: Function | None = None
    """`success(env.unwrapped)` says whether the task is done, for a plain MuJoCo env whose `info` does not."""
    expert: Function | None = None
    """`expert(env)` is an action for the controller that `make` builds."""
    initial_state: Function | None = None
    """`initial_state(env, rng)` sets the joints and the objects, in place of the env's own reset."""
    initial_states: Any = None
    """Flattened simulator states, or a `Function` that returns them. Evaluation seed k starts in state k."""
    episode_target: Function | None = None
    """`episode_target(env)` is what this episode calls its target: see `TARGET_MARK`."""
    stage: Function | None = None
    """`stage(env)` is the `Stage` at this instant, short of success."""
    progress: Function | None = None
    """`progress(env)` rises from 0 to 1 towards success."""
    state: Function | None = None
    """`state(env)` is the observation's `state`."""
    layout: Function | None = None
    """`layout(env)` has what the seed decided that the simulator's state leaves out, for `init_hash`."""
    check_stored: Function | None = None
    """`check_stored(env)` raises an `InputError` if a dataset's scene, now loaded, is not one of this task's."""
    env_args: Mapping[str, Any] | None = None
    """robomimic's `env_name` and `env_kwargs` that rebuild the env, for the datasets that are written."""

    scene: str = ""
    """Tasks that differ only in their presets share a scene, and with it their data and weights."""
    family: str | None = None
    """The scenes of a family share one bundled segmenter."""
    practice: int | None = None
    """Steps in an episode of the segmenter's training frames, if two fifths of `horizon` would cut the expert short."""
    gpu_batch: str | None = None
    """`module:Class` of the simulator's own vector env, for `gym.make_vec(..., backend="gpu")`."""
    packages: Any = ()
    """Those besides the simulator's whose versions decide its scenes. Runs and datasets record them."""
    sources: Function | None = None
    """`sources()` has strings by name, such as the hashes of its files, which are recorded beside those versions."""

    # `register` reads these from the env. A lazy task states them, or does without.
    carried: Any = None
    """The cameras that the robot carries, if not all of `cameras` but the first."""
    unsupported: Any = ()
    """The factors that it cannot show."""
    env_info: Mapping[str, Any] | None = None
    """How the env was built, for a run's record."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(_NAME, self.name, re.ASCII):
            raise InputError(
                f'A task\'s name is letters, digits and "_", such as "MyStack" or "Mine/pick-place"; not {self.name!r}.'
            )
        if not isinstance(self.instruction, str) or not self.instruction.strip():
            raise InputError(
                f'instruction must be the task in words, such as "open the door"; not {self.instruction!r}.'
            )
        one_of("simulator", self.simulator, ADAPTERS)
        if not _is_function(self.make):
            raise InputError(f"make must be a function that builds the env, such as `lambda: ...`; not {self.make!r}.")
        for name in (*_FUNCTIONS, "success", "sources"):
            if (value := getattr(self, name)) is not None and not _is_function(value):
                raise InputError(f'{name} must be a function of the env, or "module:function"; not {value!r}.')
        for name in ("target", "table", "goal", "others", "twins", "robot", "gripper", "packages", "unsupported"):
            self._set(name, () if getattr(self, name) is None else names(name, getattr(self, name)))
        if not self.target:
            raise InputError("target must be a name, or a list of different names; not an empty list.")
        for name in OPTIONAL:
            value = getattr(self, name)
            if name not in self.adapter.takes and value is not None and not (isinstance(value, tuple) and not value):
                raise InputError(f"A task on {self.simulator} takes no {name}. Leave it out.")
        if "robot" in self.adapter.takes and not self.robot:
            raise InputError('A plain MuJoCo env needs robot=, the name of the robot\'s topmost body, such as "base".')
        if TARGET_MARK in self.instruction and self.episode_target is None:
            raise InputError(f"The instruction has {TARGET_MARK}. Give an episode_target, or write the words out.")
        if self.horizon is not None:
            whole_number("horizon", self.horizon, 1, 10**6)
        if self.episodes is not None:
            whole_number("episodes", self.episodes, 1, 10**9)
        config = EnvConfig(cameras=self.cameras, image_size=self.image_size, controller=self.controller)
        self._set("cameras", config.cameras)
        self._set("image_size", config.image_size or IMAGE_SIZE)
        self._set("presets", self._presets())
        self._set("scene", self.scene or f"own-{self.name}")
        self._set(
            "target_text", self.target_text or (TARGET_MARK if self.episode_target else " and ".join(self.target))
        )
        self._set("goal_text", self.goal_text or " and ".join(self.goal))
        self._set("others_text", self.others_text or " and ".join(self.others))
        if not self.table:
            absent = ("table-colour", "table-texture", Distractors.name, "look-alikes")
            self._set("unsupported", tuple(dict.fromkeys([*self.unsupported, *absent])))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _presets(self) -> dict[str, tuple[Shift, ...]]:
        if self.presets is None:
            return presets(CUBE_COLOURS, TABLE_COLOURS) if self.table else presets(CUBE_COLOURS)
        given = self.presets if isinstance(self.presets, Mapping) else {}
        shifted = {variant: found for variant, shifts in given.items() if (found := as_shifts(shifts))}
        if shifted.keys() != set(VARIANTS[1:]) or given.keys() - set(VARIANTS):
            raise InputError(
                f"presets must be a dict that gives shifts to each of OOD1, OOD2 and OOD3; not {self.presets!r}."
            )
        return {variant: shifted.get(variant, ()) for variant in VARIANTS}

    @property
    def adapter(self) -> Adapter:
        return ADAPTERS[self.simulator]

    @property
    def roles(self) -> tuple[Label, ...]:
        """The labels that its objects have."""
        named = {Label.TARGET: self.target, Label.GOAL: self.goal, Label.OTHER: self.others}
        return tuple(label for label, objects in named.items() if objects)

    @property
    def control(self) -> Control | None:
        """Its controller's settings, if they are known and the compiled controller has them."""
        return complete_control(self.controller)

    @property
    def segmenter_home(self) -> str:
        """The folder of the bundled weights that holds its segmenter."""
        return self.family or self.scene

    @property
    def has_expert(self) -> bool:
        return self.expert is not None or self.adapter.own_expert

    def require_expert(self) -> None:
        if not self.has_expert:
            raise InputError(
                f"{self.name} has no scripted expert, and this needs one. Give canon_gym.register an `expert`: a "
                "function from your env to an action."
            )

    def require_goal(self) -> None:
        if not self.goal:
            raise InputError(f"{self.name} has no goal to paint. Leave that shift out, or register it with a `goal`.")

    def function(self, name: str) -> Any:
        """The field of this name, imported if need be. None if it is not set."""
        value = getattr(self, name)
        try:
            return pkgutil.resolve_name(value) if isinstance(value, str) else value
        except (ImportError, AttributeError) as error:
            raise InputError(f"The {name} of {self.name}, {value!r}, does not import: {error}.") from error

    def check(self, shifts: Iterable[Shift], cameras: Sequence[str]) -> None:
        """Refuse a shift that these cameras would not show, since its score would be ID's under another name."""
        carried = self.cameras[1:] if self.carried is None else self.carried
        for shift in shifts:
            if paints_goal(shift):
                self.require_goal()
            if (name := _factor_of(shift)) in self.unsupported:
                raise InputError(f"{self.name} cannot show {name}. Leave out each of: {', '.join(self.unsupported)}.")
            if isinstance(shift, CameraPose) and set(cameras) <= set(carried):
                fixed = "a fixed camera" if self.cameras[0] in carried else f"the camera {self.cameras[0]}"
                raise InputError(
                    f"{name} moves no camera that the robot carries, so it would not show in {', '.join(cameras)}. "
                    f"Leave it out, or add {fixed}."
                )

    def check_painted(self, scene: Scene) -> None:
        """The same for what the shifts have painted, since `check` cannot see into the user's own."""
        for surface, *_ in scene.appearance.overrides:
            if surface == "goal":
                self.require_goal()
            if {f"{surface}-colour", f"{surface}-texture"} <= set(self.unsupported):
                raise InputError(f"{self.name} cannot show a shift that paints the {surface}. Leave that shift out.")

    def resolve(self, config: EnvConfig) -> EnvConfig:
        """`config` with this task's defaults filled in. Its controller keeps only what is not the default."""
        if config.controller and "controller" not in self.adapter.takes:
            raise InputError(f"{self.name} is not a robosuite task, so it takes no controller settings.")
        renderers, protocols = self.adapter.renderers, self.adapter.eval_protocols
        for keyword in () if protocols else ("eval_protocol", "physics"):
            if getattr(config, keyword):
                raise InputError(f"{self.name} is not a LIBERO task, so it takes no {keyword}.")
        return replace(
            config,
            cameras=config.cameras or self.cameras,
            image_size=config.image_size or self.image_size,
            renderer=one_of("renderer", config.renderer or renderers[0], renderers),
            controller=normalized(config.controller, self.controller),
            eval_protocol=config.eval_protocol or next(iter(protocols), None),
            physics=config.physics or ("exact" if protocols else None),
        )

    def env_id(self, variant: str) -> str:
        return f"{self.name}-{variant}"

    def versions(self) -> dict[str, str]:
        from importlib.metadata import distributions

        packages = ("gymnasium", "numpy", "torch", *self.adapter.packages, *self.packages)
        others = {name: next((found.version for found in distributions(name=name)), "unknown") for name in packages}
        sources = self.function("sources")() if self.sources else {}
        # An editable install's metadata keeps the version that it was made at.
        return {"canon_gym": sys.modules["canon_gym"].__version__, **others, **sources}


def _is_function(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value) is not None)


def _factor_of(shift: Shift) -> str | None:
    if isinstance(shift, Recolor):
        return f"{shift.part}-colour"
    return shift.name if isinstance(shift, Factor) else Distractors.name if isinstance(shift, Clutter) else None
