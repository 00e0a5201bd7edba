"""Train the compact segmenter and its depth head, on ID frames alone."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.config import IMAGE_SIZE, EnvConfig
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.frames import Frame, Label, is_target
from canon_gym.learning import checkpoint
from canon_gym.learning.loop import TrainingConfig, fit
from canon_gym.learning.runtime import check_batch, half_precision, pick_device, seeded
from canon_gym.learning.workspace import workspace
from canon_gym.perception.augment import augment, reframe
from canon_gym.perception.examples import gather
from canon_gym.perception.learned import KIND
from canon_gym.perception.losses import mask_loss, silog
from canon_gym.perception.network import WIDTHS, UNet, masks_of

BUDGET = TrainingConfig(steps=2400, batch_size=16, learning_rate=1e-2)
FRAMES = 2400
CLUTTER = 0.25
MAX_FRAMES = 100_000
"""They are held in memory, at 85 kB each."""


@reserves_out(folder=True)
def train_segmenter(
    task: Task | str,
    out: StrPath,
    *,
    others: Sequence[Task] = (),
    cameras: Sequence[str] | None = None,
    renderer: str | None = None,
    frames: int = FRAMES,
    clutter: float = CLUTTER,
    start: StrPath | None = None,
    budget: TrainingConfig = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a checkpoint folder for `masks=` and `depth=`, and return the final loss. The same call again resumes.

    Args:
        others: Further scenes to learn, through the same cameras. The scenes share `frames` equally.
        clutter: The share of the frames that has procedural distractors, where the simulator can show any.
        start: A segmenter's folder, to go on from its weights.
    """
    out = as_path(out)
    task = lookup(task)[0] if isinstance(task, str) else task
    cameras, where = task.resolve(EnvConfig(cameras=cameras)).cameras, pick_device(device)
    if not 0 <= clutter <= 1:
        raise InputError(f"clutter is a share of the frames, from 0 to 1; not {clutter}.")
    check_batch(budget.batch_size, IMAGE_SIZE**2, where)
    scenes: dict[str, Task] = {}
    for each in (task, *others):
        scenes.setdefault(each.scene, each)
    share = -(-whole_number("frames", frames, 1, MAX_FRAMES) // len(scenes))
    training = {"variant": "ID", "frames": frames, "clutter": clutter, "seed": seed, **asdict(budget)}
    earlier = None
    if start is not None:
        opened = checkpoint.Checkpoint.open(start, KIND)
        with seeded(0):
            earlier = opened.restore(UNet(WIDTHS))
        training["start"] = {"sha256": opened.sha256, **opened["training"]}
    with workspace(out, {"scenes": list(scenes), "cameras": cameras, "renderer": renderer, **training}) as space:
        parts = [gather(each, cameras, IMAGE_SIZE, renderer, share, seed, clutter) for each in scenes.values()]
        # Popped, so that no more than one channel is held twice.
        data = {channel: np.concatenate([part.pop(channel) for part in parts]) for channel in list(parts[0])}
        network, loss = fit_segmenter(data, budget, seed, where, space.snapshot, earlier)
        save_segmenter(out, network, list(scenes), cameras, IMAGE_SIZE, training, ["labels", "depth"])
    return loss


def save_segmenter(
    out: Path,
    network: UNet,
    scenes: Sequence[str],
    cameras: Sequence[str],
    resolution: int,
    training: dict[str, Any],
    channels: Sequence[str],
) -> None:
    """`scenes` and `cameras` are those that it knows, and `channels` those that it was taught to predict."""
    known = {"scenes": list(dict.fromkeys(scenes)), "cameras": cameras, "channels": channels}
    shape = {"labels": [label.name.lower() for label in Label], "resolution": resolution, "widths": WIDTHS}
    checkpoint.save(out, KIND, {**known, **shape, "training": training}, network)


def fit_segmenter(
    data: Frame,
    budget: TrainingConfig,
    seed: int,
    device: torch.device,
    resume: Path | None = None,
    start: UNet | None = None,
) -> tuple[UNet, float]:
    """`data` is as `examples.gather` gives it; without "depth", that head stays untrained."""

    def sample(count: int) -> Frame:
        rows = torch.randint(len(data["image"]), (count,)).numpy()
        batch = {channel: values[rows] for channel, values in data.items()}
        batch["image"] = augment(batch["image"], batch.pop("coverage"))
        batch = {channel: torch.from_numpy(values).to(device) for channel, values in batch.items()}
        return reframe({**batch, "image": batch["image"].permute(0, 3, 1, 2) / 255})

    def loss() -> torch.Tensor:
        batch = sample(budget.batch_size)
        with half_precision(device):
            outputs = network(batch["image"])
        logits, log_depth, truth = outputs[:, :3].float(), outputs[:, 3].float(), batch["labels"]
        value = mask_loss(logits, masks_of(truth))
        if "depth" not in batch:
            return value
        # L1 reads only the differences in depth within the target, so those get a term of their own.
        whole = silog(log_depth, batch["depth"], torch.ones_like(truth))
        relief = silog(log_depth, batch["depth"], is_target(truth), focus=1.0)
        return value + 0.05 * whole + 0.5 * relief

    with seeded(seed, device):
        network = (start or UNet(WIDTHS)).requires_grad_().to(device)
        network.add_norms(sample(256)["image"] if start else None)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        options: dict[str, Any] = {"orthogonal": network.hidden_weights(), "cuda_graph": False, "resume": resume}
        final = fit(network, loss, budget, "Training the segmenter", **options)
    network.fold_norms()
    return network, final
