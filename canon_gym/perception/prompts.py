"""What `prompts=` may say: for each camera and label, how a promptable model is to find it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canon_gym.config import TARGET_MARK
from canon_gym.errors import InputError
from canon_gym.frames import ROLES, Label, label_names
from canon_gym.perception.source import TaskContext

GRIPPER = "robot gripper"
"""The paper's text."""
_LABELS = {label.name.lower(): label for label in (Label.ARM, Label.GRIPPER, *reversed(ROLES))}
"""Where masks overlap, the later one wins: a target lies in its goal."""
_FORMS = (
    'Valid: text, {"text": ..., "model": ...}, {"pick": ..., "model": ...}, {"box": [left, top, right, bottom]}, '
    '{"points": [[x, y], ...]}, or a list of those.'
)


@dataclass(frozen=True)
class Text:
    """For SAM 3 itself, or for the detector that starts SAM 2."""

    words: str
    model: str | None = None


@dataclass(frozen=True)
class Pick:
    """For a vision-language model, which chooses among numbered regions."""

    words: str
    model: str | None = None


@dataclass(frozen=True)
class Marks:
    """Points on one thing, or the two corners of its box, as (x, y) in pixels from the top left."""

    points: tuple[tuple[float, float], ...]
    box: bool


Prompt = Text | Pick | Marks
Prompts = dict[Label, tuple[Prompt, ...]]


class NothingFound(InputError):
    """A prompt failed on the first frame of these `streams`. The other streams of the batch are as they were."""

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
    if prompts.keys() & _LABELS.keys():
        return dict.fromkeys(cameras, _by_label(prompts, "prompts", task))
    if missing := [camera for camera in cameras if camera not in prompts]:
        raise InputError(
            f"prompts has the keys {list(prompts)}. Give the labels {list(_LABELS)}, or a dict of them for each "
            f"camera, which {missing} lack."
        )
    return {camera: _by_label(prompts[camera], f"prompts[{camera!r}]", task) for camera in cameras}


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
            parsed[label] = tuple(_prompt(each, f"{place}[{name!r}]") for each in several)
    if not parsed:
        raise InputError(f"{place} names nothing to look for. Give a prompt, or leave that camera out.")
    return parsed


def _prompt(value: Any, place: str) -> Prompt:
    entry = {"text": value} if isinstance(value, str) else value if isinstance(value, Mapping) else {}
    for key, kind in (("text", Text), ("pick", Pick)):
        if entry.keys() - {"model"} == {key} and all(isinstance(v, str) and v.strip() for v in entry.values()):
            return kind(" ".join(entry[key].split()), entry.get("model"))
    if entry.keys() in ({"box"}, {"points"}):
        box = "box" in entry
        try:
            numbers = np.array(entry["box" if box else "points"], float)
        except (TypeError, ValueError):
            numbers = np.empty(0)
        shaped = numbers.shape == (4,) and all(numbers[2:] > numbers[:2]) if box else numbers.shape[1:] == (2,)
        if shaped and np.isfinite(numbers).all():
            return Marks(tuple(map(tuple, numbers.reshape(-1, 2).tolist())), box)
    raise InputError(f"{place} is {value!r}. {_FORMS}")
