"""The recipe of the bundled weights."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from canon_gym.datasets.collect import collect
from canon_gym.envs.task import Task
from canon_gym.files import BUNDLED
from canon_gym.learning.loop import Budget
from canon_gym.perception.train import train_segmenter
from canon_gym.policies.train import train_policy

SEGMENTER_FRAMES = 24_000
SEGMENTER = Budget(steps=30_000, batch_size=128, learning_rate=6e-3)
DEMONSTRATIONS = 300
POLICY = Budget(steps=4000, batch_size=64, learning_rate=2e-3)
"""Every policy gets the same demonstrations and this same budget."""
POLICY_VIEWS = ("rgb", "l0", "l1", "blind")


def remake(task: Task, device: str = "auto") -> Iterator[Path]:
    """Train what the package's `weights/<scene>` lacks, so that a stopped run goes on. Yield each new checkpoint."""
    segmenter = BUNDLED / task.scene / "segmenter"
    if not segmenter.exists():
        train_segmenter(task, segmenter, frames=SEGMENTER_FRAMES, budget=SEGMENTER, device=device)
        yield segmenter
    missing = {view: out for view in POLICY_VIEWS if not (out := BUNDLED / task.scene / f"fmp-{view}").exists()}
    if not missing:
        return
    with TemporaryDirectory() as scratch:
        collect(task.env_id("ID"), data := Path(scratch, "demos.hdf5"), DEMONSTRATIONS)
        for view, out in missing.items():
            train_policy(data, out, view=view, blind=view == "blind", budget=POLICY, device=device)
            yield out
