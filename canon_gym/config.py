"""What an env shows, and what its actions mean: one object for `gym.make`, workers, datasets and checkpoints."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.views import Palette, view_name

IMAGE_SIZE = 84
IMAGE_SIZES = (16, 2048)
TARGET_MARK = "{target}"
"""In an instruction or a prompt, stands for what the episode calls its target."""
CHANNELS = ("labels", "depth", "intrinsics", "extrinsics")
"""What `channels=` can add to an observation: see `frames.Frame`."""
PROPRIO = ("state", "robomimic", "joints", "env")
EVAL_PROTOCOLS = {"openpi": (7, False), "openvla": (0, False), "lerobot": (1000, True)}
"""The projects whose evaluation loops a LIBERO task can follow: each one's env seed, and whether episode k is seeded
anew, with that seed plus k. The first is the default."""

ImageSize = int | tuple[int, int]
"""The side of a square image, or (height, width)."""


def image_shape(size: Any) -> tuple[int, int]:
    """(height, width) of an `image_size`."""
    sides = size if isinstance(size, tuple | list) or np.ndim(size) == 1 else (size, size)
    if len(sides) != 2:
        raise InputError(f"image_size must be a number of pixels or (height, width), not {size!r}.")
    height, width = (whole_number("image_size", side, *IMAGE_SIZES) for side in sides)
    return height, width


def names(what: str, value: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping | set | frozenset)
    found = tuple(value) if several else (value,)
    if not all(isinstance(name, str) for name in found) or len(set(found)) < len(found):
        raise InputError(f"{what} must be a name, or a list of different names; not {value!r}.")
    return tuple(map(str, found))


def _image_size(size: Any) -> ImageSize:
    height, width = image_shape(size)
    return height if height == width else (height, width)


def _cameras(value: Any) -> tuple[str, ...]:
    if not (cameras := names("cameras", value)):
        raise InputError('cameras must name at least one camera, each once, such as ["agentview"].')
    return cameras


def _proprio(value: Any) -> tuple[str, ...]:
    chosen = {one_of("proprio", name, PROPRIO) for name in names("proprio", value)}
    return tuple(name for name in PROPRIO if name in chosen or name == "state")


def _channels(value: Any) -> tuple[str, ...]:
    chosen = {one_of("channel", name, CHANNELS) for name in names("channels", () if value is None else value)}
    return tuple(name for name in CHANNELS if name in chosen)


def _controller(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"Controller settings are a dict like robosuite's controller_configs, not {value!r}.")
    return dict(value)


def _palette(value: Any) -> Palette:
    if not isinstance(value, Palette):
        raise InputError(f"palette must be a canon_gym.views.Palette, not {value!r}.")
    return value


def _source(value: Any) -> Any:
    """A model is checked where it is opened: see `perception.sources.check_choice`."""
    return os.fspath(value) if isinstance(value, os.PathLike) and not callable(value) else value


def _keyword(default: Any, check: Callable[[Any], Any], *, simulator: bool, policy: bool = True) -> Any:
    """`check` returns the value in its one normal form, or refuses it. A default of None stands for the task's.

    `simulator` says whether the simulator depends on it, and `policy` whether a policy may declare it.
    """
    return field(default=default, metadata={"check": check, "simulator": simulator, "policy": policy})


@dataclass(frozen=True)
class EnvConfig:
    """The keywords of `gym.make`: see docs/environments.md. `Task.resolve` fills in those that are None."""

    view: str = _keyword("l0", view_name, simulator=False)
    masks: Any = _keyword("learned", _source, simulator=False)
    depth: Any = _keyword("learned", _source, simulator=False)
    prompts: Any = _keyword(None, lambda prompts: prompts, simulator=False)
    palette: Palette | None = _keyword(None, _palette, simulator=False)
    channels: Any = _keyword((), _channels, simulator=False)
    cameras: Any = _keyword(None, _cameras, simulator=True)
    image_size: Any = _keyword(None, _image_size, simulator=True)
    renderer: Any = _keyword(None, lambda name: one_of("renderer", name, ("fast", "native")), simulator=True)
    controller: Any = _keyword(None, _controller, simulator=True)
    proprio: Any = _keyword(("state",), _proprio, simulator=True)
    eval_protocol: Any = _keyword(None, lambda name: one_of("eval_protocol", name, EVAL_PROTOCOLS), simulator=True)
    physics: Any = _keyword(None, lambda name: one_of("physics", name, ("exact", "compiled")), simulator=True)
    reward: str = _keyword(
        "sparse", lambda name: one_of("reward", name, ("sparse", "dense")), simulator=True, policy=False
    )

    def __post_init__(self) -> None:
        for keyword in dataclasses.fields(self):
            if (value := getattr(self, keyword.name)) is not None or keyword.default is not None:
                object.__setattr__(self, keyword.name, keyword.metadata["check"](value))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        return cls(**{one_of("keyword", name, KEYWORDS): value for name, value in keywords.items()})

    @property
    def image_shape(self) -> tuple[int, int]:
        """(height, width), once resolved."""
        return image_shape(self.image_size)

    def for_simulator(self) -> Self:
        """Without the view and its models. Two envs of a task that agree on this can serve each other's episodes."""
        kept = (keyword.name for keyword in dataclasses.fields(self) if keyword.metadata["simulator"])
        return type(self)(**{name: getattr(self, name) for name in kept})

    def simulator_record(self) -> dict[str, Any]:
        """The simulator's keywords that are set, as JSON values that `from_keywords` takes back."""
        record, default = vars(self.for_simulator()), vars(EnvConfig())
        return json.loads(json.dumps({name: value for name, value in record.items() if value != default[name]}))


KEYWORDS = tuple(keyword.name for keyword in dataclasses.fields(EnvConfig))
POLICY_KEYWORDS = tuple(keyword.name for keyword in dataclasses.fields(EnvConfig) if keyword.metadata["policy"])
"""Those that decide what a policy is shown and what its actions mean."""
