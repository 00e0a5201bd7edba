"""The recipes of the bundled weights, which the papers' tables follow too."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from canon_gym.datasets.collect import collect
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import TASKS, first_of_scene
from canon_gym.files import BUNDLED
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception import train as segmenters
from canon_gym.policies.train import BUDGET, train_policy


@dataclass(frozen=True)
class Recipe:
    frames: int = segmenters.FRAMES
    clutter: float = segmenters.CLUTTER
    segmenter: TrainingConfig = segmenters.BUDGET
    demonstrations: int = 100
    start: str | None = None
    """The home of the bundled segmenter that this one goes on from."""
    policy: TrainingConfig = BUDGET
    """Every policy gets the same demonstrations, this budget and these `settings`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    views: tuple[str, ...] = ("rgb", "l0", "l1")

    def train_segmenter(self, task: Task, out: Path, device: str) -> None:
        # In the table's order, so that the weights do not depend on which task of a family asks first.
        first, *others = [each for each in TASKS.values() if each.segmenter_home == task.segmenter_home] or [task]
        options: dict[str, Any] = {"frames": self.frames, "clutter": self.clutter, "budget": self.segmenter}
        start = self.start and BUNDLED / self.start / "segmenter"
        segmenters.train_segmenter(first, out, others=others, start=start, device=device, **options)


_PLACING = Recipe(
    8000,
    0.3,
    TrainingConfig(8000, 64, 5e-3),
    300,
    start="lift",
    policy=TrainingConfig(15_000, 128, 5e-3),
    settings={"stride": 2, "hidden": 256, "keypoints": 32, "played": 4, "patched": 0.3},
    views=("rgb", "l0", "blind"),
)
_RECIPES = {
    **dict.fromkeys(("can", "square", "stack"), _PLACING),
    "lift": Recipe(
        24_000,
        0.85,
        TrainingConfig(30_000, 128, 6e-3),
        200,
        settings={"patched": 0.7},
        views=("rgb", "l0", "l1", "blind"),
    ),
    "hinged": Recipe(28_800, 0, TrainingConfig(12_000, 128, 6e-3)),
    "ycb": Recipe(7200, 0.92, TrainingConfig(40_000, 128, 6e-3), 240, settings={"played": 4}),
    "pick": Recipe(3600, 0.5, TrainingConfig(1800, 16, 5e-3), 200, start="lift", views=("rgb", "l0", "arro")),
}
"""By `Task.segmenter_home`."""


def recipe_of(task: Task) -> Recipe:
    return _RECIPES.get(task.segmenter_home, Recipe())


def remake(task: Task, device: str = "auto") -> Iterator[Path]:
    """Train what the package's `weights` lacks for a task, so that a stopped run goes on. Yield each new checkpoint."""
    recipe, task = recipe_of(task), first_of_scene(task)
    if not (segmenter := BUNDLED / task.segmenter_home / "segmenter").exists():
        recipe.train_segmenter(task, segmenter, device)
        yield segmenter
    missing = {view: out for view in recipe.views if not (out := BUNDLED / task.scene / f"fmp-{view}").exists()}
    if not missing:
        return
    with TemporaryDirectory() as scratch:
        collect(task.env_id("ID"), data := Path(scratch, "demos.hdf5"), recipe.demonstrations)
        for view, out in missing.items():
            options: dict[str, Any] = {"settings": recipe.settings, "budget": recipe.policy, "device": device}
            train_policy(data, out, view=view, blind=view == "blind", **options)
            yield out
