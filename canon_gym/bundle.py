"""The recipe of the bundled weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from canon_gym.datasets.collect import collect
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import TASKS
from canon_gym.files import BUNDLED
from canon_gym.learning.loop import Budget
from canon_gym.perception.train import train_segmenter
from canon_gym.policies.train import train_policy


@dataclass(frozen=True)
class Recipe:
    frames: int = 24_000
    segmenter: Budget = Budget(steps=30_000, batch_size=128, learning_rate=6e-3)  # noqa: RUF009
    demonstrations: int = 300
    policy: Budget = Budget(steps=4000, batch_size=64, learning_rate=2e-3)  # noqa: RUF009
    """Every policy gets the same demonstrations and this same budget."""
    played: int | None = None
    """Actions played of each chunk, if not all."""
    views: tuple[str, ...] = ("rgb", "l0", "l1")


RECIPES = {
    "lift": Recipe(views=("rgb", "l0", "l1", "blind")),
    "hinged": Recipe(
        frames=28_800,
        segmenter=Budget(steps=12_000, batch_size=128, learning_rate=6e-3),
        policy=Budget(steps=6000, batch_size=64, learning_rate=2e-3),
    ),
    "ycb": Recipe(
        frames=7200, segmenter=Budget(steps=40_000, batch_size=128, learning_rate=6e-3), demonstrations=240, played=4
    ),
}
"""By `Task.segmenter_home`. Any other gets the defaults."""


def remake(task: Task, device: str = "auto") -> Iterator[Path]:
    """Train what the package's `weights` lacks for a task, so that a stopped run goes on. Yield each new checkpoint."""
    recipe = RECIPES.get(task.segmenter_home, Recipe())
    segmenter = BUNDLED / task.segmenter_home / "segmenter"
    if not segmenter.exists():
        # In the table's order, so that the weights do not depend on which task of a family asks first.
        first, *others = [each for each in TASKS.values() if each.segmenter_home == task.segmenter_home] or [task]
        train_segmenter(first, segmenter, others=others, frames=recipe.frames, budget=recipe.segmenter, device=device)
        yield segmenter
    missing = {view: out for view in recipe.views if not (out := BUNDLED / task.scene / f"fmp-{view}").exists()}
    if not missing:
        return
    with TemporaryDirectory() as scratch:
        collect(task.env_id("ID"), data := Path(scratch, "demos.hdf5"), recipe.demonstrations)
        for view, out in missing.items():
            settings = {"played": recipe.played} if recipe.played else None
            train_policy(
                data, out, settings=settings, view=view, blind=view == "blind", budget=recipe.policy, device=device
            )
            yield out
