"""Train the compact segmenter and its depth head, on ID frames alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.config import IMAGE_SIZE, EnvConfig
from canon_gym.envs.motion import StoredEpisodes
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.frames import TARGET_ALONE, Frame, Label, label_names, roles_record
from canon_gym.learning import checkpoint
from canon_gym.learning.loop import TrainingConfig, fit
from canon_gym.learning.runtime import check_batch, half_precision, pick_device, seeded
from canon_gym.learning.workspace import workspace
from canon_gym.perception.augment import augment, reframe
from canon_gym.perception.examples import gather
from canon_gym.perception.learned import KIND, predicted_roles
from canon_gym.perception.losses import mask_loss, outline_loss, silog
from canon_gym.perception.network import WIDTHS, UNet, masks_of

BUDGET = TrainingConfig(steps=2400, batch_size=16, learning_rate=1e-2)
FRAMES = 2400
CLUTTER = 0.25
OUTLINE = 0.3
"""The weight of `outline_loss`, for each role."""
MAX_FRAMES = 100_000
"""They are held in memory, at 85 kB each."""


@reserves_out(folder=True)
def train_segmenter(
    task: Task | str,
    out: StrPath,
    *,
    others: Sequence[Task] = (),
    demonstrations: Sequence[StoredEpisodes] = (),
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
        demonstrations: From `datasets.states.read_states`, for any of the scenes. A scene without follows its expert,
            or else random actions.
        clutter: The share of the frames that has procedural distractors, where the simulator can show any.
        start: A segmenter's folder, to go on from its weights. Its roles may be others.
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
    if unused := [each.record["name"] for each in demonstrations if each.scene not in scenes]:
        raise InputError(f"The demonstrations {unused} are of none of the scenes {list(scenes)}. Leave them out.")
    if demonstrations:
        training["data"] = [each.record for each in demonstrations]
    taught = {scene: each.roles for scene, each in scenes.items()}
    roles, earlier = tuple(sorted(set().union(*taught.values()))), None
    if start is not None:
        opened = checkpoint.Checkpoint.open(start, KIND)
        with seeded(0):
            earlier = opened.restore(UNet(WIDTHS, predicted_roles(opened)))
            earlier.set_roles(roles)
        training["start"] = {"sha256": opened.sha256, **opened["training"]}

    def examples(task: Task) -> Frame:
        stored = [episode for each in demonstrations if each.scene == task.scene for episode in each.episodes]
        return gather(task, cameras, IMAGE_SIZE, renderer, share, seed, clutter, roles=roles, stored=stored)

    recipe = {"scenes": list(scenes), "cameras": cameras, "renderer": renderer, **roles_record(roles)}
    with workspace(out, recipe | training) as space:
        parts = [examples(each) for each in scenes.values()]
        # Popped, so that no more than one channel is held twice.
        data = {channel: np.concatenate([part.pop(channel) for part in parts]) for channel in list(parts[0])}
        network, loss = fit_segmenter(data, budget, seed, where, space.snapshot, earlier, roles)
        save_segmenter(out, network, taught, cameras, IMAGE_SIZE, training, ["labels", "depth"])
    return loss


def save_segmenter(
    out: Path,
    network: UNet,
    scenes: Mapping[str, Sequence[Label]],
    cameras: Sequence[str],
    resolution: int,
    training: dict[str, Any],
    channels: Sequence[str],
) -> None:
    """It knows `cameras`, and these roles in each of `scenes`. `channels` are those that it was taught to predict."""
    known: dict[str, Any] = {"scenes": list(scenes), "cameras": cameras, "channels": channels}
    if fewer := {scene: label_names(roles) for scene, roles in scenes.items() if tuple(roles) != network.roles}:
        known["scene_roles"] = fewer
    labels = label_names([Label.BACKGROUND, Label.ARM, Label.GRIPPER, *network.roles])
    shape = {"labels": labels, "resolution": resolution, "widths": WIDTHS}
    checkpoint.save(out, KIND, {**known, **shape, "training": training}, network)


def fit_segmenter(
    data: Frame,
    budget: TrainingConfig,
    seed: int,
    device: torch.device,
    resume: Path | None = None,
    start: UNet | None = None,
    roles: Sequence[Label] = TARGET_ALONE,
    pick: Callable[[np.ndarray], Frame] | None = None,
) -> tuple[UNet, float]:
    """`data` is as `examples.gather` gives it; without "depth", that head stays untrained.

    `pick` makes a batch of these rows of `data`, where that is more than indexing.
    """

    def sample(count: int) -> Frame:
        rows = torch.randint(len(data["image"]), (count,)).numpy()
        batch = pick(rows) if pick else {channel: values[rows] for channel, values in data.items()}
        batch["image"] = augment(batch["image"], batch.pop("coverage"))
        batch = {channel: torch.from_numpy(values).to(device) for channel, values in batch.items()}
        return reframe({**batch, "image": batch["image"].permute(0, 3, 1, 2) / 255})

    def loss() -> torch.Tensor:
        batch = sample(budget.batch_size)
        with half_precision(device):
            outputs = network(batch["image"])
        logits, log_depth, truth = outputs[:, :-1].float(), outputs[:, -1].float(), batch["labels"]
        masks = masks_of(truth, roles)
        # Each mask keeps its weight against the depth's, however many roles there are.
        value = masks.shape[1] / 3 * mask_loss(logits, masks)
        value = value + OUTLINE * len(roles) * outline_loss(logits[:, 2:], masks[:, 2:])
        if "depth" not in batch:
            return value
        # L1 reads only the differences in depth within a role, so those get a term of their own.
        whole = silog(log_depth, batch["depth"], torch.ones_like(truth))
        relief = sum(silog(log_depth, batch["depth"], mask, focus=1.0) for mask in masks[:, 2:].unbind(dim=1))
        return value + 0.05 * whole + 0.5 * relief

    with seeded(seed, device):
        network = (start or UNet(WIDTHS, roles)).requires_grad_().to(device)
        network.add_norms(sample(256)["image"] if start else None)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        options: dict[str, Any] = {"orthogonal": network.hidden_weights(), "cuda_graph": False, "resume": resume}
        final = fit(network, loss, budget, "Training the segmenter", **options)
    network.fold_norms()
    return network, final
