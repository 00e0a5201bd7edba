"""What the Canonicalizer asks of a segmenter or a depth model, and what it tells one."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from canon_gym.frames import Frame, Label

ORACLE = "sim"


class Stream(NamedTuple):
    """The frames of one camera, in the episodes of one slot."""

    slot: Hashable
    camera: str


class Rows(NamedTuple):
    """What each image of a batch belongs to."""

    streams: Sequence[Stream]
    first: Sequence[bool]
    """Whether it starts an episode, or else continues its stream."""
    target_texts: Sequence[str]
    """What its episode calls the target, for `TARGET_MARK` in a prompt. Empty strings where no prompt has that."""


class TaskContext(NamedTuple):
    """All that perception knows of a task."""

    name: str
    scene: str
    env_ids: frozenset[str]
    """All those that show this scene."""
    cameras: tuple[str, ...]
    roles: tuple[Label, ...]
    instruction: str
    texts: Mapping[str, str | list[str]]
    """The default prompt of each role, by its name."""
    spec: str
    """A digest of what decides its images and labels."""
    fitted: Path
    """Where `canon-gym fit` puts its checkpoint."""
    bundled: Path
    """The folder in which the package would have its checkpoints."""


@dataclass(frozen=True)
class ModelConfig:
    """A source is built as `Class(config)`."""

    name: str
    """For the record. Given as `masks=` or `depth=`, it opens the same source again."""
    cameras: Sequence[str]
    task: TaskContext | None = None
    device: str = "cpu"
    prompts: Any = None
    model: str | None = None
    """Pretrained weights other than the source's usual ones: a name on the Hub, or a folder."""
    resolution: int | None = None
    tracking_size: tuple[int, int] | None = None
    """The (height, width) at which SAM 2 follows what it found at `resolution`."""
    checkpoint: Path | None = None
    """A folder that `canon-gym train` wrote."""
    channel: str = "labels"
    """The first that it is opened for."""


class Source:
    channels: tuple[str, ...] = ("labels",)
    """What it can predict."""
    sha256: str | None = None
    prompts: Any = None
    """As it took them, with its defaults spelt out."""
    large = False
    """Whether it costs far more than the simulators, and so should have their cores."""
    tracks = False
    """Whether it remembers earlier frames, and so must be shown every one."""

    def __init__(self, config: ModelConfig) -> None:
        self.name = config.name

    def resolution_for(self, shape: tuple[int, int]) -> int | str | None:
        """For the record: what follows `@` in its name on images of this (height, width), if it chooses that."""
        return None

    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        """`frame["image"]` is (N, H, W, 3) uint8."""
        raise NotImplementedError
