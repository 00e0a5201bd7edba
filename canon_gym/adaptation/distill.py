"""Train the compact segmenter on a large model's masks of the user's own frames."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from canon_gym.adaptation.crops import SIDE, cropped
from canon_gym.adaptation.data import identity, refuse_presets
from canon_gym.config import IMAGE_SIZE
from canon_gym.datasets.video import open_video_dataset
from canon_gym.datasets.video.perception import EpisodePerception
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

RESOLUTION = 208
"""The default's most. A student then keeps up with a camera on one core."""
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
    resolution: int | None = None,
    budget: TrainingConfig = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a folder for `masks=`, and return the final loss. The same call again resumes.

    Args:
        data: Videos, folders of images, or HDF5 or LeRobot datasets, all of the same cameras.
        masks, prompts: The teacher, as in `gym.make`. Where prompts name episodes, it labels those alone.
        every: Use every so-many-th frame. Neighbours teach little more, and cost the teacher as much.
        resolution: The student works on as many pixels as a square of this side, in the frames' proportions.
    """
    out = as_path(out)
    datasets = [open_video_dataset(path, cameras) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if len({frozenset(each.cameras) for each in datasets}) != 1:
        raise InputError(f"Give videos of the same cameras, or choose some; not {[f.cameras for f in datasets]}.")
    for each in datasets:
        refuse_presets(each.path, each.about)
    shape = student_shape([shape for each in datasets for shape in each.shapes], resolution)
    if masks == ORACLE:
        raise InputError("The teacher must be a model. To learn from the simulator, use `canon-gym train segmenter`.")
    tasks, where = [lookup(each.about["env_id"])[0] for each in datasets if each.about], pick_device(device)
    build = partial(Canonicalizer, masks=masks, task=next(iter(tasks), None), device=str(where))
    cameras, pixels = datasets[0].cameras, shape[0] * shape[1]
    teacher = EpisodePerception(datasets, prompts, build, whole_number("every", every, 1, 10**6))
    counts = [len(teacher.frames(index)) * len(teacher.cameras(index)) for index in range(len(teacher.episodes))]
    if sum(counts) > (most := MAX_FRAMES * IMAGE_SIZE**2 // pixels):
        raise InputError(
            f"That is {sum(counts)} frames, and at most {most} are held at {shape[1]} x {shape[0]} pixels. Raise every."
        )
    check_batch(budget.batch_size, min(pixels, SIDE**2), where)

    def labelled(episode: int) -> Iterator[np.ndarray]:
        for clip in teacher.clips(episode):
            yield from (_example(frame, shape) for frame in clip.values())

    taught = {key: value for key, value in teacher.describe().items() if key.startswith("masks") or key == "prompts"}
    training = {"teacher": taught, "frames": sum(counts), "every": every, "seed": seed, **asdict(budget)}
    recipe = {"data": [identity(each.path) for each in datasets], "cameras": cameras, "shape": shape}
    with workspace(out, recipe | training) as space:
        rows = np.concatenate([space.array(f"take-{i}", count, labelled(i)) for i, count in enumerate(counts) if count])
        # The student claims only the roles that the teacher showed it.
        roles = [role for role in ROLES if role == Label.TARGET or (rows[:, 3] == role).any()]
        coverage = rows[:, 4 : 4 + len(regions(roles))]
        examples = {"image": rows[:, :3].transpose(0, 2, 3, 1), "labels": rows[:, 3], "coverage": coverage}
        pick = partial(cropped, examples) if pixels > SIDE**2 else None
        network, loss = fit_segmenter(examples, budget, seed, where, space.snapshot, roles=roles, pick=pick)
        scenes = {task.scene: network.roles for task in tasks}
        save_segmenter(out, network, scenes, cameras, shape[0], training | {"shape": shape}, ["labels"])
    return loss


def student_shape(shapes: Collection[tuple[int, int]], resolution: int | None = None) -> tuple[int, int]:
    """The even (height, width) at which a student works on frames of these shapes, in their mean proportions."""
    height, width = np.exp(np.log(list(shapes)).mean(axis=0))
    if resolution is None:
        resolution = np.clip(np.sqrt(height * width), IMAGE_SIZE, RESOLUTION)
    elif whole_number("resolution", resolution, 32, 512) % 2:
        raise InputError(f"resolution must be even, not {resolution}.")
    height, width = (2 * max(round(resolution * (width / height) ** power / 2), 4) for power in (-0.5, 0.5))
    return height, width


def _example(frame: Frame, shape: tuple[int, int]) -> np.ndarray:
    """(N, 10, *shape) uint8: the image, the labels, and the coverage that `augment` repaints by."""
    images, labels = (as_tensor(frame[channel], torch.device("cpu")) for channel in ("image", "labels"))
    shares = torch.stack([labels == int(label) for label in Label], dim=1)
    images, shares = (F.interpolate(x.float(), shape, mode="area") for x in (images.permute(0, 3, 1, 2), shares))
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
