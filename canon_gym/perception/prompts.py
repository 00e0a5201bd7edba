"""What `prompts=` may say: for each camera and label, how a promptable model is to find it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canon_gym.config import TARGET_MARK
from canon_gym.errors import InputError, whole_number
from canon_gym.frames import ROLES, Label, label_names
from canon_gym.perception.source import TaskContext

GRIPPER = "robot gripper"
"""The paper's text."""
PRECEDENCE = (Label.ARM, Label.GRIPPER, *reversed(ROLES))
"""Where masks overlap, the later one wins: a target lies in its goal."""
_LABELS = {label.name.lower(): label for label in PRECEDENCE}
FORMAT = 1
"""Of a file of prompts, which may state it under "format"."""
_FORMS = (
    'Valid: text, {"text": ..., "model": ...}, {"pick": ..., "model": ...}, {"box": [left, top, right, bottom]}, '
    '{"points": [[x, y], ...]}, or a list of those. A box and points go together, and with "negative": [[x, y], ...]. '
    'Any may have a "frame" and an "episode".'
)

Points = tuple[tuple[float, float], ...]
"""(x, y) in pixels from the top left."""


@dataclass(frozen=True, kw_only=True)
class _Placed:
    frame: int = 0
    """Counted from the start of the episode."""
    episode: int | None = None
    """Of recorded frames. None is every episode."""


@dataclass(frozen=True)
class Text(_Placed):
    """For SAM 3 itself, or for the detector that starts SAM 2."""

    words: str
    model: str | None = None


@dataclass(frozen=True)
class Pick(_Placed):
    """For a vision-language model, which chooses among numbered regions."""

    words: str
    model: str | None = None


@dataclass(frozen=True)
class Marks(_Placed):
    """Points on one thing, points off it, and the two corners of its box."""

    points: Points = ()
    negative: Points = ()
    box: Points = ()

    def check(self, height: int, width: int) -> None:
        for x, y in (*self.points, *self.negative, *self.box):
            if not (0 <= x <= width and 0 <= y <= height):
                raise InputError(
                    f"The prompt ({x:g}, {y:g}) on frame {self.frame} lies outside the image, which is {width} x "
                    f"{height} pixels. Give x and y from the top left, or click them with `canon-gym prompt`."
                )
        if self.box and max(self.box[1]) <= 1:
            raise InputError(f"The box {self.box} is within the first pixel. Give pixels, not shares of the image.")


Prompt = Text | Pick | Marks
Prompts = dict[Label, tuple[Prompt, ...]]


class NothingFound(InputError):
    """A prompt failed on a frame of these `streams`. The other streams of the batch are as they were."""

    def __init__(self, message: str, streams: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.streams = streams


def worded(prompt: Prompt, target_text: str) -> Prompt:
    """With an episode's own words for its target in place of the mark."""
    if isinstance(prompt, Marks):
        return prompt
    return replace(prompt, words=prompt.words.replace(TARGET_MARK, target_text))


def spelt_out(prompts: Any, task: TaskContext | None, gripper: Any, named: Any = TARGET_MARK) -> Any:
    """Put the task's own texts and the model's usual prompt for the `gripper` where the user gave none.

    `named` is the model's usual prompt for a target that each episode names.
    """
    if prompts is None:
        if task is None:
            raise InputError('Say what to look for, as in prompts="red cube", or name a task, which has its own text.')
        return {"gripper": gripper, **task.texts, **({"target": named} if task.texts["target"] == TARGET_MARK else {})}
    return (
        {"gripper": gripper, **(task.texts if task else {}), "target": prompts} if isinstance(prompts, str) else prompts
    )


def by_camera(prompts: Any, cameras: Sequence[str], task: TaskContext | None = None) -> dict[str, Prompts]:
    """With a task, each of its roles needs an entry, and no other role may have a prompt."""
    if not isinstance(prompts, Mapping):
        raise InputError(f'prompts must be the target\'s text, "sim" or a dict by label, not {prompts!r}.')
    prompts = without_format(prompts)
    if not names_cameras(prompts):
        return dict.fromkeys(cameras, _by_label(prompts, "prompts", task))
    if missing := [camera for camera in cameras if camera not in prompts]:
        raise InputError(
            f"prompts has the keys {list(prompts)}. Give the labels {list(_LABELS)}, or a dict of them for each "
            f"camera, which {missing} lack."
        )
    return {camera: _by_label(prompts[camera], f"prompts[{camera!r}]", task) for camera in cameras}


def without_format(prompts: Mapping[str, Any]) -> dict[str, Any]:
    if (version := prompts.get("format", FORMAT)) != FORMAT:
        raise InputError(f"These prompts are in format {version!r}, and this canon_gym reads {FORMAT}. Upgrade it.")
    return {key: value for key, value in prompts.items() if key != "format"}


def names_cameras(prompts: Mapping[str, Any]) -> bool:
    """Whether its keys are cameras. A camera may be called "gripper" too."""
    nested = any(isinstance(value, Mapping) and value.keys() & _LABELS.keys() for value in prompts.values())
    return nested or not prompts.keys() & _LABELS.keys()


def flat(prompts: Prompts) -> list[Prompt]:
    return [prompt for several in prompts.values() for prompt in several]


def written(prompts: Prompts, change: Callable[[Prompt], Prompt | None] = lambda prompt: prompt) -> dict[str, Any]:
    """One camera's prompts as `prompts=` takes them, each after a `change`, which drops it by giving None."""
    kept = {label: [as_entry(new) for old in several if (new := change(old))] for label, several in prompts.items()}
    return {"gripper": None, "target": None} | {label.name.lower(): each or None for label, each in kept.items()}


def as_entry(prompt: Prompt) -> dict[str, Any]:
    """The inverse of `parse_entry`."""
    entry: dict[str, Any]
    if isinstance(prompt, Marks):
        entry = {"points": list(map(list, prompt.points)), "negative": list(map(list, prompt.negative))}
        entry["box"] = [value for corner in prompt.box for value in corner]
    else:
        entry = {"text" if isinstance(prompt, Text) else "pick": prompt.words, "model": prompt.model}
    entry = {key: value for key, value in {**entry, "frame": prompt.frame}.items() if value}
    return entry if prompt.episode is None else {**entry, "episode": prompt.episode}


def _by_label(prompts: Any, place: str, task: TaskContext | None) -> Prompts:
    needed = ["gripper", *(label_names(task.roles) if task else ["target"])]
    optional = ["arm"] if task else ["arm", "goal", "other"]
    if not isinstance(prompts, Mapping) or not set(needed) <= prompts.keys() <= {*needed, *optional}:
        needs, may = (" and ".join(f'"{name}"' for name in names) for names in (needed, optional))
        raise InputError(
            f"{place} must be a dict with {needs}, and may have {may}; not {prompts!r}. To go without one of them, "
            "give it None."
        )
    parsed = {}
    for name, label in _LABELS.items():
        if (value := prompts.get(name)) is not None:
            several = value if isinstance(value, list | tuple) and value else [value]
            parsed[label] = tuple(parse_entry(each, f"{place}[{name!r}]") for each in several)
    if not parsed:
        raise InputError(f"{place} names nothing to look for. Give a prompt, or leave that camera out.")
    return parsed


def parse_entry(value: Any, place: str) -> Prompt:
    """One prompt. `place` names it in an error."""
    entry = {"text": value} if isinstance(value, str) else dict(value) if isinstance(value, Mapping) else {}
    when: dict[str, Any] = {
        key: whole_number(f"The {key} of {place}", entry.pop(key), 0, 10**9)
        for key in ("frame", "episode")
        if key in entry
    }
    for key, kind in (("text", Text), ("pick", Pick)):
        if entry.keys() - {"model"} == {key} and all(isinstance(v, str) and v.strip() for v in entry.values()):
            return kind(" ".join(entry[key].split()), entry.get("model"), **when)
    if entry.keys() <= {"points", "negative", "box"}:
        with suppress(TypeError, ValueError):
            marks = Marks(**{key: _points(numbers, key == "box") for key, numbers in entry.items()}, **when)
            if marks.points or marks.box:
                return marks
    cause = "Negative points need a point or a box on the thing itself. " if entry.keys() == {"negative"} else ""
    raise InputError(f"{place} is {value!r}. {cause}{_FORMS}")


def _points(given: Any, box: bool) -> Any:
    numbers = np.array(given, float)
    shaped = numbers.shape == (4,) and all(numbers[2:] > numbers[:2]) if box else numbers.shape[1:] == (2,)
    if not (shaped or numbers.shape == (0,)) or not np.isfinite(numbers).all():
        raise ValueError(given)
    return tuple(map(tuple, numbers.reshape(-1, 2).tolist()))
