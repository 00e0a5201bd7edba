"""What the Canonicalizer asks of a segmenter or a depth model, and what it tells one."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from canon_gym.envs.task import Task
from canon_gym.frames import Frame

ORACLE = "sim"


class Stream(NamedTuple):
    """The frames of one camera, in the episodes of one slot."""

    slot: Hashable
    camera: str


@dataclass(frozen=True)
class ModelConfig:
    """A source is built as `Class(config)`."""

    name: str
    """For the record. Given as `masks=` or `depth=`, it opens the same source again."""
    cameras: Sequence[str]
    task: Task | None = None
    device: str = "cpu"
    prompts: Any = None
    model: str | None = None
    """Pretrained weights other than the source's usual ones: a name on the Hub, or a folder."""
    resolution: int | None = None
    checkpoint: Path | None = None
    """A folder that `canon-gym train` wrote."""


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

    def resolution_for(self, shape: tuple[int, int]) -> int | None:
        """For the record: the side at which it runs on images of this (height, width), if it chooses one."""
        return None

    def predict(
        self, frame: Frame, channels: Collection[str], streams: Sequence[Stream], first: Sequence[bool]
    ) -> Frame:
        """`frame["image"]` is (N, H, W, 3) uint8. Each continues its stream, or starts an episode where `first`."""
        raise NotImplementedError
