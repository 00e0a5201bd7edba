"""The recipes of the bundled weights, which the papers' tables follow too."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from canon_gym.adaptation.fit import defaults_for
from canon_gym.datasets.collect import collect
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import TASKS, first_of_scene
from canon_gym.errors import InputError
from canon_gym.files import BUNDLED
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception.learned import bundled_weights
from canon_gym.perception.task_context import context_of
from canon_gym.perception.train import train_segmenter
from canon_gym.perception.weights import PRETRAINED, fitted_folder
from canon_gym.policies.train import BUDGET, train_policy

_PRETRAINING = ("Lift", "Pick", "CloseGrill", "ToiletSeatDown", "CloseMicrowave", "OpenBox", "Can", "Square")
"""Stack is left out, so that it shows what `fit` does for a new scene."""


@dataclass(frozen=True)
class Recipe:
    demonstrations: int = 100
    policy: TrainingConfig = BUDGET
    """Every policy gets the same demonstrations, this budget and these `settings`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    views: tuple[str, ...] = ("rgb", "l0", "l1")
    perception: Mapping[str, Any] = field(default_factory=dict)
    """Changes to the recipe of `fit`, as keywords of `train_segmenter`."""

    def train_segmenter(self, task: Task, out: Path, device: str) -> None:
        # In the table's order, so that the weights do not depend on which task of a family asks first.
        family = [each for each in TASKS.values() if each.segmenter_home == task.segmenter_home] or [task]
        options = {**defaults_for(len({each.scene for each in family})), **self.perception}
        train_segmenter(family[0], out, others=family[1:], device=device, **options)


_PLACING = Recipe(
    300,
    TrainingConfig(3000, 64, 6e-3),
    {"hidden": 256, "keypoints": 32, "played": 4, "patched": 0.3},
    ("rgb", "l0", "blind"),
)
_RECIPES = {
    "can": _PLACING,
    "stack": _PLACING,
    "square": replace(_PLACING, demonstrations=200),
    "lift": Recipe(200, settings={"patched": 0.7}, views=("rgb", "l0", "l1", "blind")),
    "ycb": Recipe(240, settings={"played": 4}),
    "pick": Recipe(200, views=("rgb", "l0", "arro")),
}
"""By `Task.segmenter_home`."""


def recipe_of(task: Task) -> Recipe:
    return _RECIPES.get(task.segmenter_home, Recipe())


def remake(task: Task, device: str = "auto") -> Iterator[Path]:
    """Train what the package's `weights` lacks for a task, so that a stopped run goes on. Yield each new checkpoint."""
    recipe, task = recipe_of(task), first_of_scene(task)
    if (fitted := fitted_folder(task.scene)).exists():
        raise InputError(f"The policies would learn from the masks of {fitted}, not the bundled ones. Move it away.")
    if not PRETRAINED.exists():
        first, *others = (TASKS[f"Canon{name}"] for name in _PRETRAINING)
        options: dict[str, Any] = {"frames": 9600, "budget": TrainingConfig(6000, 16, 5e-3)}
        train_segmenter(
            first, PRETRAINED, others=others, start=BUNDLED / "lift" / "segmenter", device=device, **options
        )
        yield PRETRAINED
    for channel, name in (("labels", "segmenter"), ("restored", "restorer")):
        if not bundled_weights(context_of(task), channel):
            recipe.train_segmenter(task, out := BUNDLED / task.segmenter_home / name, device)
            yield out
    missing = {view: out for view in recipe.views if not (out := BUNDLED / task.scene / f"fmp-{view}").exists()}
    if not missing:
        return
    with TemporaryDirectory() as scratch:
        collect(task.env_id("ID"), data := Path(scratch, "demos.hdf5"), recipe.demonstrations)
        for view, out in missing.items():
            options = {"settings": recipe.settings, "budget": recipe.policy, "device": device}
            train_policy(data, out, view=view, blind=view == "blind", **options)
            yield out
