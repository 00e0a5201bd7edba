"""Train the compact segmenter on a large model's masks of the user's own frames."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from canon_gym.adaptation.data import identity, refuse_presets
from canon_gym.config import IMAGE_SIZE
from canon_gym.datasets.canonicalize import perceived
from canon_gym.datasets.video import open_video_dataset
from canon_gym.datasets.video.dataset import VideoDataset, VideoEpisode
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, whole_number
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.frames import ROLES, Frame, Label
from canon_gym.learning.loop import TrainingConfig
from canon_gym.learning.runtime import check_batch, pick_device
from canon_gym.learning.workspace import workspace
from canon_gym.perception.augment import regions
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.pixels import as_tensor
from canon_gym.perception.source import ORACLE
from canon_gym.perception.train import BUDGET, MAX_FRAMES, fit_segmenter, save_segmenter

_SAME_SURFACE = 0.12
"""How far a colour may lie from the background's commonest, in any channel, and count as the table."""


@reserves_out(folder=True)
def distill(
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    masks: Any,
    *,
    prompts: Any = None,
    cameras: Sequence[str] | None = None,
    every: int = 1,
    resolution: int = IMAGE_SIZE,
    budget: TrainingConfig = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a folder for `masks=`, and return the final loss. The same call again resumes.

    Args:
        data: Videos, folders of images or HDF5 files, all of the same cameras.
        masks, prompts: The teacher, as in `gym.make`.
        every: Use every so-many-th frame. Neighbours teach little more, and cost the teacher as much.
        resolution: Of the student, which squeezes images to a square of this side.
    """
    out = as_path(out)
    datasets = [open_video_dataset(path, cameras) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if len({frozenset(each.cameras) for each in datasets}) != 1:
        raise InputError(f"Give videos of the same cameras, or choose some; not {[f.cameras for f in datasets]}.")
    for each in datasets:
        refuse_presets(each.path, each.about)
    if whole_number("resolution", resolution, 32, 512) % 2:
        raise InputError(f"resolution must be even, not {resolution}.")
    if masks == ORACLE:
        raise InputError("The teacher must be a model. To learn from the simulator, use `canon-gym train segmenter`.")
    cameras, episodes = datasets[0].cameras, [(each, episode) for each in datasets for episode in each.episodes]
    counts = [-(-episode.steps // whole_number("every", every, 1, 10**6)) * len(cameras) for _, episode in episodes]
    if sum(counts) > (most := MAX_FRAMES * IMAGE_SIZE**2 // resolution**2):
        raise InputError(f"That is {sum(counts)} frames, and at most {most} are held at {resolution} px. Raise every.")
    tasks, where = [lookup(each.about["env_id"])[0] for each in datasets if each.about], pick_device(device)
    check_batch(budget.batch_size, resolution**2, where)
    teacher = Canonicalizer(
        masks=masks, prompts=prompts, cameras=cameras, task=next(iter(tasks), None), device=str(where)
    )

    def labelled(source: VideoDataset, episode: VideoEpisode) -> Iterator[np.ndarray]:
        for clip in perceived(source, episode, teacher, every):
            yield from (_example(frame, resolution) for frame in clip.values())

    record = teacher.describe(*(shape for each in datasets for shape in each.shapes))
    taught = {key: value for key, value in record.items() if key.startswith("masks") or key == "prompts"}
    training = {"teacher": taught, "frames": sum(counts), "every": every, "seed": seed, **asdict(budget)}
    recipe = {"data": [identity(each.path) for each in datasets], "cameras": cameras, "resolution": resolution}
    with workspace(out, recipe | training) as space:
        rows = np.concatenate(
            [space.array(f"take-{i}", counts[i], labelled(*episodes[i])) for i in range(len(episodes))]
        )
        # The student claims only the roles that the teacher showed it.
        roles = [role for role in ROLES if role == Label.TARGET or (rows[:, 3] == role).any()]
        coverage = rows[:, 4 : 4 + len(regions(roles))]
        examples = {"image": rows[:, :3].transpose(0, 2, 3, 1), "labels": rows[:, 3], "coverage": coverage}
        network, loss = fit_segmenter(examples, budget, seed, where, space.snapshot, roles=roles)
        save_segmenter(
            out, network, {task.scene: network.roles for task in tasks}, cameras, resolution, training, ["labels"]
        )
    return loss


def _example(frame: Frame, side: int) -> np.ndarray:
    """(N, 10, side, side) uint8: the image, the labels, and the coverage that `augment` repaints by."""
    images, labels = (as_tensor(frame[channel], torch.device("cpu")) for channel in ("image", "labels"))
    shares = torch.stack([labels == int(label) for label in Label], dim=1)
    images, shares = (F.interpolate(x.float(), (side, side), mode="area") for x in (images.permute(0, 3, 1, 2), shares))
    # A teacher's outline is a pixel off here and there. Softened, it leaves no fringe of the old colour to go by.
    behind, arm, gripper, target, *further = shares.lerp(_mean(shares, 3), 0.5).split(1, dim=1)

    # No label tells the table from the room, which change colour apart. The commonest colour stands for the table.
    pure = behind > 0.999
    common = images.where(pure, torch.nan).flatten(2).nanmedian(dim=2).values[..., None, None]
    table = (pure & ((images - common).abs().amax(dim=1, keepdim=True) < 255 * _SAME_SURFACE)).float()
    table = table.where(pure, (_mean(table, 5) + 1e-6) / (_mean(pure.float(), 5) + 1e-6))
    coverage = torch.cat([behind * (1 - table), arm + gripper, target, behind * table, *further], dim=1)
    return torch.cat([images, shares.argmax(dim=1, keepdim=True), 255 * coverage], dim=1).round().byte().numpy()


def _mean(maps: torch.Tensor, width: int) -> torch.Tensor:
    return F.avg_pool2d(maps, width, 1, width // 2, count_include_pad=False)
