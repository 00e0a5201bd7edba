"""Train the compact network: its masks, its depth and its restorer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.config import IMAGE_SIZE, EnvConfig
from canon_gym.envs.motion import StoredEpisodes
from canon_gym.envs.mujoco.release import release_scenes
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
from canon_gym.perception.examples import GATHERED, gather
from canon_gym.perception.learned import KIND, network_of
from canon_gym.perception.losses import mask_loss, outline_loss, restoration_loss, silog
from canon_gym.perception.network import WIDTHS, Restorer, UNet, masks_of
from canon_gym.perception.weights import PRETRAINED, spec_digest

BUDGET = TrainingConfig(steps=2400, batch_size=16, learning_rate=4e-3)
FRAMES = 4000
CLUTTER = 0.4
OUTLINE = 0.3
"""The weight of `outline_loss`, for each role."""
MAX_FRAMES = 100_000
"""At 84 px, where each takes about 110 kB of memory and of disk."""
_REPAINTED, _REFRAMED = 0.5, 0.15
"""The shares of a batch that are augmented as images, where the frames were rendered in random appearances."""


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
    resolution: int = IMAGE_SIZE,
    start: StrPath | None = PRETRAINED,
    budget: TrainingConfig = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a checkpoint folder for `masks=` and `depth=`, and return the final loss. The same call again resumes.

    Args:
        others: Further scenes to learn. The scenes share `frames` equally.
        demonstrations: From `datasets.states.read_states`, for any of the scenes. A scene without follows its expert,
            or else random actions.
        cameras: By default, each scene's own.
        clutter: The share of the frames that has procedural distractors, where the simulator can show any.
        resolution: The height at which the network works, in pixels.
        start: A segmenter's folder, to go on from its weights. Its roles may be others. None is for random weights.
    """
    out, where = as_path(out), pick_device(device)
    scenes: dict[str, Task] = {}
    for each in (lookup(task)[0] if isinstance(task, str) else task, *others):
        scenes.setdefault(each.scene, each)
    views = {scene: list(each.resolve(EnvConfig(cameras=cameras)).cameras) for scene, each in scenes.items()}
    if not 0 <= clutter <= 1:
        raise InputError(f"clutter is a share of the frames, from 0 to 1; not {clutter}.")
    if whole_number("resolution", resolution, 32, 512) % 2:
        raise InputError(f"resolution must be even, not {resolution}.")
    check_batch(budget.batch_size, resolution**2, where)
    share = -(-whole_number("frames", frames, 1, MAX_FRAMES * IMAGE_SIZE**2 // resolution**2) // len(scenes))
    training = {"variant": "randomized", "frames": frames, "clutter": clutter, "seed": seed, **asdict(budget)}
    if unused := [each.record["name"] for each in demonstrations if each.scene not in scenes]:
        raise InputError(f"The demonstrations {unused} are of none of the scenes {list(scenes)}. Leave them out.")
    if demonstrations:
        training["data"] = [each.record for each in demonstrations]
    taught = {scene: each.roles for scene, each in scenes.items()}
    roles, earlier = tuple(sorted(set().union(*taught.values()))), None
    if start is not None:
        opened = checkpoint.Checkpoint.open(start, KIND)
        earlier = network_of(opened, roles)
        training["start"] = {"sha256": opened.sha256, **opened["training"]}

    def render(task: Task) -> Frame:
        stored = [episode for each in demonstrations if each.scene == task.scene for episode in each.episodes]
        data = gather(task, views[task.scene], resolution, renderer, share, seed, clutter, roles=roles, stored=stored)
        release_scenes()
        return data

    def examples(index: int, task: Task) -> Frame:
        """A resumed training renders nothing again."""
        rendered = cache(partial(render, task))

        def rows(channel: str) -> Iterator[np.ndarray]:
            yield rendered()[channel][:share]

        return {channel: space.array(f"{index}-{channel}", share, rows(channel)) for channel in GATHERED}

    known: dict[str, Any] = {
        "specs": {scene: spec_digest(each) for scene, each in scenes.items()},
        "renderer": renderer,
    }
    recipe = {**known, "cameras": views, "resolution": resolution, **roles_record(roles)}
    with workspace(out, recipe | training) as space:
        parts = [examples(*each) for each in enumerate(scenes.values())]
        data = {channel: np.concatenate([part.pop(channel) for part in parts]) for channel in GATHERED}
        network, loss = fit_segmenter(data, budget, seed, where, space.snapshot, earlier, roles)
        every = list(dict.fromkeys(camera for each in views.values() for camera in each))
        known["scene_cameras"] = views
        save_segmenter(out, network, taught, every, resolution, training, ["labels", "depth", "restored"], **known)
    return loss


def save_segmenter(
    out: Path,
    network: UNet,
    scenes: Mapping[str, Sequence[Label]],
    cameras: Sequence[str],
    resolution: int,
    training: dict[str, Any],
    channels: Sequence[str],
    **known: Any,
) -> None:
    """It knows `cameras`, and these roles in each of `scenes`. `channels` are those that it was taught to predict."""
    known = {"scenes": list(scenes), "cameras": cameras, "channels": channels, **known}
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
    """`data` is as `examples.gather` gives it. Without "depth" that head stays untrained, and without "restored"
    there is no restorer.

    `pick` makes a batch of these rows of `data`, where that is more than indexing.
    """
    restores = "restored" in data

    def sample(count: int) -> Frame:
        rows = torch.randint(len(data["image"]), (count,)).numpy()
        batch = pick(rows) if pick else {channel: values[rows] for channel, values in data.items()}
        some = slice(round(_REPAINTED * count) if restores else count)
        batch["image"][some] = augment(batch["image"][some], batch.pop("coverage")[some])
        batch = {channel: torch.from_numpy(values).to(device) for channel, values in batch.items()}
        batch |= {key: images.permute(0, 3, 1, 2) / 255 for key, images in batch.items() if images.ndim == 4}
        return reframe(batch, _REFRAMED) if restores else reframe(batch)

    def loss() -> torch.Tensor:
        batch = sample(budget.batch_size)
        with half_precision(device):
            outputs = network.segment(features := network.features(batch["image"]))
            restored = network.restorer(features, batch["image"]) if network.restorer else None
        logits, log_depth, truth = outputs[:, :-1].float(), outputs[:, -1].float(), batch["labels"]
        masks = masks_of(truth, roles)
        # Each mask keeps its weight against the depth's, however many roles there are.
        value = masks.shape[1] / 3 * mask_loss(logits, masks)
        value = value + OUTLINE * len(roles) * outline_loss(logits[:, 2:], masks[:, 2:])
        if restored is not None:
            value = value + restoration_loss(restored, batch["restored"], masks[:, 1:])
        if "depth" not in batch:
            return value
        # L1 reads only the differences in depth within a role, so those get a term of their own.
        whole = silog(log_depth, batch["depth"], torch.ones_like(truth))
        relief = sum(silog(log_depth, batch["depth"], mask, focus=1.0) for mask in masks[:, 2:].unbind(dim=1))
        return value + 0.05 * whole + 0.5 * relief

    with seeded(seed, device):
        network = start or UNet(WIDTHS, roles)
        network.restorer = (network.restorer or Restorer(WIDTHS)) if restores else None
        network.requires_grad_().to(device)
        network.add_norms(sample(256)["image"] if start else None)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        options: dict[str, Any] = {"orthogonal": network.hidden_weights(), "cuda_graph": False, "resume": resume}
        final = fit(network, loss, budget, "Training the segmenter", **options)
    network.fold_norms()
    return network, final
