"""What a table of results is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from canon_gym.learning.loop import TrainingConfig


@dataclass(frozen=True)
class Method:
    """A row. Methods that differ only in `scoring` or `episodes` share their policies."""

    label: str
    view: str
    recolour: bool = False
    blind: bool = False
    without: tuple[str, ...] = ()
    """Settings of the scene's recipe that it does not take."""
    scoring: Mapping[str, Any] = field(default_factory=dict)
    """`masks`, `depth` or `prompts` to evaluate with, in place of those that it was trained with."""
    episodes: int | None = None
    """At most, for perception that is slow."""


@dataclass(frozen=True)
class Experiment:
    """Policies learn from the ID demonstrations of each scene's first task, and are evaluated on `tasks`."""

    title: str
    tasks: tuple[str, ...]
    methods: tuple[Method, ...]
    paper: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The published figures by task and label, in the order of the variants."""
    paper_is: str = ""
    """What those are of, if not of the same tasks and models."""
    seeds: int = 1
    mean: bool = False
    """Whether the table ends with the mean over its tasks."""
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    budget: TrainingConfig | None = None
    variants: Callable[[], Mapping[str, Any]] = dict
    """Makes `variants` or `suite`, as keywords of `evaluate`. A shift may need an extra that other tables do not."""


@dataclass(frozen=True)
class Segmenter:
    label: str
    masks: str
    prompts: Any = None
    adapted: bool = False
    """Whether SAM 3 first gets a LoRA adapter, from the ID demonstrations."""
    episodes: int | None = None


@dataclass(frozen=True)
class MaskExperiment:
    """Segmenters are scored against the simulator, on the expert's episodes."""

    title: str
    tasks: tuple[str, ...]
    methods: tuple[Segmenter, ...]
    paper: Mapping[tuple[str, str], str] = field(default_factory=dict)
    paper_is: str = ""
