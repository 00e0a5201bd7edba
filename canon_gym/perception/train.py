"""Train the compact segmenter and its depth head, on ID frames alone."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.envs.task import Task
from canon_gym.envs.task_env import IMAGE_SIZE, camera_names
from canon_gym.errors import whole_number
from canon_gym.files import refuse_existing
from canon_gym.frames import Frame, Label, is_target
from canon_gym.learning import checkpoint
from canon_gym.learning.loop import Budget, fit
from canon_gym.learning.runtime import pick_device, seeded
from canon_gym.perception.augment import augment
from canon_gym.perception.examples import gather
from canon_gym.perception.learned import KIND
from canon_gym.perception.losses import mask_loss, silog
from canon_gym.perception.network import WIDTHS, UNet, masks_of
from canon_gym.perception.pixels import mixed_precision

BUDGET = Budget(steps=3000, batch_size=16, learning_rate=6e-3)
FRAMES = 6000
MAX_FRAMES = 100_000
"""They are held in memory, at 85 kB each."""


def train_segmenter(
    task: Task,
    out: Path,
    *,
    others: Sequence[Task] = (),
    cameras: Sequence[str] | None = None,
    renderer: str | None = None,
    frames: int = FRAMES,
    budget: Budget = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a checkpoint folder for `masks=` and `depth=`, and return the final loss.

    It also learns the scenes of `others`, through the same cameras. The scenes share `frames` equally.
    """
    refuse_existing(out)
    cameras, where = camera_names(task, cameras), pick_device(device)
    scenes: dict[str, Task] = {}
    for each in (task, *others):
        scenes.setdefault(each.scene, each)
    share = -(-whole_number("frames", frames, 1, MAX_FRAMES) // len(scenes))
    parts = [gather(each, cameras, IMAGE_SIZE, renderer, share, seed) for each in scenes.values()]
    # Popped, so that no more than one channel is held twice.
    data = {channel: np.concatenate([part.pop(channel) for part in parts]) for channel in list(parts[0])}
    network, loss = fit_segmenter(data, budget, seed, where)
    training = {"variant": "ID", "frames": len(data["image"]), "seed": seed, **asdict(budget)}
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
    data: Frame, budget: Budget, seed: int, device: torch.device, resume: Path | None = None
) -> tuple[UNet, float]:
    """`data` is as `examples.gather` gives it; without "depth", that head stays untrained."""
    held = {channel: torch.from_numpy(values).to(device) for channel, values in data.items()}

    def loss() -> torch.Tensor:
        rows = torch.randint(len(held["image"]), (budget.batch_size,), device=device)
        batch = {channel: values[rows] for channel, values in held.items()}
        pictures = augment(batch["image"].permute(0, 3, 1, 2) / 255, batch["coverage"] / 255)
        with mixed_precision(device):
            outputs = network(pictures.contiguous(memory_format=torch.channels_last))
        logits, log_depth, truth = outputs[:, :3].float(), outputs[:, 3].float(), batch["labels"]
        value = mask_loss(logits, masks_of(truth))
        if "depth" not in batch:
            return value
        # L1 reads only the differences in depth within the target, so those get a term of their own.
        whole = silog(log_depth, batch["depth"], torch.ones_like(truth))
        relief = silog(log_depth, batch["depth"], is_target(truth), focus=1.0)
        return value + 0.05 * whole + 0.5 * relief

    with seeded(seed, device):
        network = UNet(WIDTHS)
        network.add_norms()
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        final = fit(network, loss, budget, "Training the segmenter", resume=resume)
    network.fold_norms()
    return network, final
