"""What is known of a task without loading its simulator."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from canon_gym.config import IMAGE_SIZE, EnvConfig
from canon_gym.envs.robosuite.control import Control, read_control
from canon_gym.errors import InputError, one_of
from canon_gym.ood_variants import CameraPose, Clutter, Distractors, Factor, Recolor, Shift


@dataclass(frozen=True)
class Task:
    name: str
    scene: str
    """Tasks that differ only in their presets share a scene, and with it their data and weights."""
    simulator: str | Callable[[str], Any]
    """`module:Class` of a `Simulator`, or a function that builds one for a renderer's name."""
    presets: Mapping[str, tuple[Shift, ...]]
    instruction: str
    target: str
    """What to call the target, for a model that finds things by name."""
    horizon: int
    cameras: tuple[str, ...]
    """The scene camera comes first."""
    renderers: tuple[str, ...]
    """The default comes first."""
    packages: tuple[str, ...]
    """Whose versions decide the physics and the pixels."""
    threads: bool = True
    """Whether simulators may be built and stepped on several threads. If not, each stays on the caller's."""
    exclusive: bool = False
    """Whether a process can hold only one such simulator."""
    gpu_batch: str | None = None
    """`module:Class` of the simulator's own vector env, for `gym.make_vec(..., backend="gpu")`."""
    practice: int | None = None
    """Steps in an episode of the segmenter's training frames, if two fifths of `horizon` would cut the expert short."""
    family: str | None = None
    """The scenes of a family share one bundled segmenter."""
    lacks: tuple[str, ...] = ()
    """The factors that its simulator cannot show."""
    control: Control | None = None
    """Its controller's settings, where they are not robosuite's default."""
    carried: tuple[str, ...] | None = None
    """The cameras that the robot carries, if not all of `cameras` but the first."""
    has_expert: bool = True
    own: Mapping[str, Any] | None = None
    """What a run records of a user's own env. None for a built-in task."""

    @property
    def segmenter_home(self) -> str:
        """The folder of the bundled weights that holds its segmenter."""
        return self.family or self.scene

    @property
    def in_robosuite(self) -> bool:
        """Whether its simulator is a `simulator.Robosuite`."""
        return "robosuite" in self.packages and not self.own

    def check(self, shifts: Iterable[Shift], cameras: Sequence[str]) -> None:
        """Refuse a shift that these cameras would not show, since its score would be ID's under another name."""
        carried = self.cameras[1:] if self.carried is None else self.carried
        for shift in shifts:
            if (name := _factor_of(shift)) in self.lacks:
                raise InputError(
                    f"{self.name} cannot show {name}: its simulator lacks {', '.join(self.lacks)}. Leave those out, "
                    "or use a built-in MuJoCo or ManiSkill task."
                )
            if isinstance(shift, CameraPose) and set(cameras) <= set(carried):
                fixed = "a fixed camera" if self.cameras[0] in carried else f"the camera {self.cameras[0]}"
                raise InputError(
                    f"{name} moves no camera that the robot carries, so it would not show in {', '.join(cameras)}. "
                    f"Leave it out, or add {fixed}."
                )

    def resolve(self, config: EnvConfig) -> EnvConfig:
        """`config` with this task's defaults filled in. Its controller keeps only what is not the default."""
        if config.controller and not self.in_robosuite:
            raise InputError(f"{self.name} is not a built-in robosuite task, so it takes no controller settings.")
        return replace(
            config,
            cameras=config.cameras or self.cameras,
            image_size=config.image_size or IMAGE_SIZE,
            renderer=one_of("renderer", config.renderer or self.renderers[0], self.renderers),
            controller=read_control(config.controller, self.control).changes(self.control),
        )

    def env_id(self, variant: str) -> str:
        return f"{self.name}-{variant}"

    def versions(self) -> dict[str, str]:
        from importlib.metadata import distributions

        names = ("gymnasium", "numpy", "torch", *self.packages)
        others = {name: next((found.version for found in distributions(name=name)), "unknown") for name in names}
        # An editable install's metadata keeps the version that it was made at.
        return {"canon_gym": sys.modules["canon_gym"].__version__, **others}


def _factor_of(shift: Shift) -> str | None:
    if isinstance(shift, Recolor):
        return f"{shift.part}-colour"
    return shift.name if isinstance(shift, Factor) else Distractors.name if isinstance(shift, Clutter) else None
