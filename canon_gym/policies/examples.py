"""What a policy learns from: demonstrations in its view, sampled in batches from a cache on disk."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from canon_gym.config import image_shape
from canon_gym.datasets.robomimic import Dataset, check_roles
from canon_gym.datasets.rows import target_text
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError
from canon_gym.files import StrPath
from canon_gym.frames import Label, from_observation, roles_record
from canon_gym.learning.checkpoint import pinned
from canon_gym.learning.workspace import Workspace
from canon_gym.perception.augment import TABLE_REGION, augment, regions
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.augmentation import Augmentation
from canon_gym.progress import track
from canon_gym.views import VIEWS, check_recorded_view, view_name

_PERCEPTION = ("view", "masks", "depth", "prompts")
_SETUP = ("cameras", "image_size", "renderer", "controller")
RECOLOURED = 0.5
"""The share of each batch that `recolour` repaints. With no plain image to start from, a policy learns far less."""
_GPU_SHARE = 0.25
"""Images that fit in this share of a GPU's free memory are copied there."""


class Demonstrations:
    """A dataset through a view. `inputs` and `record` are for the checkpoint; no image is read yet."""

    def __init__(
        self,
        data: StrPath,
        split: str | None = None,
        *,
        view: str | None = None,
        masks: Any = "learned",
        depth: Any = "learned",
        prompts: Any = None,
        blind: bool = False,
        recolour: bool = False,
        augment: Callable[..., Any] | str | None = None,
        device: str = "cpu",
    ) -> None:
        self.augmentation = None if augment is None else Augmentation(augment)
        self.reads_labels = recolour or bool(self.augmentation and self.augmentation.reads_labels)
        self.dataset = dataset = Dataset(data, split)
        about, self.recolour = dataset.about, recolour
        self.task, self.cameras = lookup(about["env_id"])[0], [] if blind else list(about["cameras"])
        canonical = not blind and about.get("view", "rgb") != "rgb"
        self._canonicalizer = Canonicalizer(
            "rgb" if blind or canonical else view or "l0", masks, depth,
            prompts=prompts, cameras=self.cameras, task=self.task, device=device,
        )  # fmt: skip
        self.image_shape = image_shape(about["image_size"])
        perception = about if canonical else self._canonicalizer.describe(self.image_shape)
        for key, wanted in zip(_PERCEPTION, (view, masks, depth, prompts), strict=True):
            if canonical and wanted not in (None, "learned") and about.get(key) not in (None, wanted):
                raise InputError(
                    f"The images of {data} are already rendered with {key}={about[key]!r}, not {wanted!r}. Leave "
                    f"{key} out, or train on the raw file."
                )
        if recolour and (blind or perception["view"] != "rgb"):
            raise InputError("Recolouring is for raw images. Use it with the view rgb, on a file that holds them.")
        if self.augmentation and blind:
            raise InputError("A blind policy sees no image to augment. Leave one of blind and augment out.")
        if self.reads_labels and not all(dataset.has(f"obs/{camera}_labels") for camera in self.cameras):
            raise InputError(
                f"{data} holds no labels, which recolouring and an augmentation with `labels` read. Train on the file "
                "that `collect` or `convert` writes, in the view rgb."
            )
        check_recorded_view(perception["view"], perception.get("view_sha256"), data)
        stored_view = canonical and "labels" in VIEWS[view_name(perception["view"])].reads
        if stored_view or self.reads_labels or "labels" in self._canonicalizer.reads:
            check_roles(dataset.path, about, self.task.roles)
        self.channels = VIEWS[perception["view"]].channels
        self.inputs: dict[str, Any] = {key: perception[key] for key in _PERCEPTION if perception.get(key)}
        self.inputs |= {key: about[key] for key in _SETUP if about.get(key)}
        self.inputs = pinned(self.inputs, perception.get("masks_resolution"))

        target = "expert_actions" if dataset.has("expert_actions") else "actions"
        episodes, self.instructions, self._target_texts = [], [], []
        for each in dataset.demonstrations(["obs/state", target]):
            episodes.append(each.arrays)
            self._target_texts.append(target_text(each.attributes, self.task.instruction))
            self.instructions += [each.attributes.get("instruction", self.task.instruction)] * len(each.arrays[target])
        self.lengths = np.array([len(episode[target]) for episode in episodes])
        self.states, self.actions = (
            np.concatenate([episode[key] for episode in episodes], dtype=np.float32) for key in ("obs/state", target)
        )
        if not len(self.states) == len(self.actions) == dataset.steps:
            raise InputError(f"{data} does not have one obs/state and one of {target} for each step. Make it again.")
        if not (np.isfinite(self.states).all() and np.isfinite(self.actions).all()):
            raise InputError(f"{data} has NaN or inf in obs/state or {target}. Leave those demonstrations out.")
        with dataset.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.record: dict[str, Any] = {
            **{key: about.get(key) for key in ("env_id", "shifts", "versions")},
            **{key: perception.get(key) for key in ("masks_sha256", "depth_sha256")},
            **{key: perception[key] for key in ("view_sha256", "restorer_sha256") if key in perception},
            **(self.augmentation.record if self.augmentation else {}),
            **roles_record(self.task.roles),
            "data_sha256": digest,
            "split": split,
            "demonstrations": len(dataset.names),
            "recolour": recolour and RECOLOURED,
        }

    def images(self) -> Iterator[np.ndarray]:
        """Each demonstration's, (steps, cameras, H, W, C)."""
        return map(self._canonicalizer.episode, self._frames(self._canonicalizer.reads), self._target_texts)

    def labels(self) -> Iterator[np.ndarray]:
        return (frame["labels"] for frame in self._frames(("labels",)))

    def _frames(self, channels: tuple[str, ...]) -> Iterator[dict[str, np.ndarray]]:
        cameras, (height, width) = [f"obs/{camera}" for camera in self.cameras], self.image_shape
        read = self.dataset.read([f"{camera}_{channel}" for camera in cameras for channel in channels])
        for name, steps, arrays in zip(
            self.dataset.names, self.lengths.tolist(), track(read, "Reading", len(self.lengths)), strict=True
        ):
            for key, values in arrays.items():
                if values.shape[:3] != (steps, height, width):
                    raise InputError(
                        f"data/{name}/{key} of {self.dataset.path} has shape {values.shape}, not {steps} images "
                        f"of {height}x{width} px. Make the file again."
                    )
            yield from_observation(arrays, cameras, channels, axis=1)


class Examples:
    """Row i is step i of the demonstrations, laid end to end."""

    def __init__(self, source: Demonstrations, space: Workspace, device: torch.device) -> None:
        self._cameras, self._roles, self._device = source.cameras, source.task.roles, device
        ends = source.lengths.cumsum()
        self.states, self.actions, self._first, self._last = (
            torch.from_numpy(values).to(device)
            for values in (
                source.states, source.actions, *np.repeat([ends - source.lengths, ends - 1], source.lengths, axis=1)
            )
        )  # fmt: skip
        self._recolour, self._augmentation = source.recolour, source.augmentation
        labels = space.array("labels", len(self), source.labels()) if source.reads_labels else None
        self._labels = None if labels is None else torch.from_numpy(labels)
        self._images = self._placed(space.array("pictures", len(self), source.images())) if self._cameras else None
        self.varied = bool(self._recolour or self._augmentation)
        """Whether an example's images differ each time that it is sampled."""
        self.on_device = not self.varied and (self._images is None or self._images.device.type == device.type)
        """Whether a batch is made without the host, as a CUDA graph needs."""

    def __len__(self) -> int:
        return len(self.states)

    def _placed(self, array: np.ndarray) -> torch.Tensor:
        fits = self._device.type == "cuda" and array.nbytes < _GPU_SHARE * torch.cuda.mem_get_info(self._device)[0]
        return torch.from_numpy(array).to(self._device if fits and self._labels is None else "cpu")

    def sample(self, count: int) -> torch.Tensor:
        return torch.randint(len(self), (count,), device=self._device)

    def observations(self, rows: torch.Tensor, frames: int = 1) -> dict[str, torch.Tensor]:
        """The batch that the evaluator would give a policy with that many `observed_frames`."""
        steps = (rows[:, None] + torch.arange(1 - frames, 1, device=self._device)).maximum(self._first[rows, None])
        batch = {"state": self.states[steps]}
        if self._images is not None:
            rows = steps.to(self._images.device)
            images = self._images.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            labels = None if self._labels is None else self._labels[rows]
            if labels is not None and self._recolour:
                some = slice(math.ceil(RECOLOURED * len(rows)))
                images[some] = _recoloured(images[some], labels[some], self._roles)
            images = images.to(self._device)
            if self._augmentation:
                images = self._augmentation(images, labels)
            batch |= {f"{camera}_image": images[:, :, index] for index, camera in enumerate(self._cameras)}
        return batch if frames > 1 else {key: values[:, 0] for key, values in batch.items()}

    def chunks(self, rows: torch.Tensor, length: int) -> torch.Tensor:
        """(N, length, action): the actions from each row on. A demonstration's last one is held."""
        return self.actions[(rows[:, None] + torch.arange(length, device=self._device)).minimum(self._last[rows, None])]


def _recoloured(images: torch.Tensor, labels: torch.Tensor, roles: tuple[Label, ...]) -> torch.Tensor:
    """(N, ..., W, 3) uint8. An example's frames and cameras go through as one tall image, so they change alike."""
    parts = labels.flatten(1, -2).numpy()
    masks = [np.logical_or.reduce([parts == int(part) for part in region]) for region in regions(roles)]
    # A dataset's labels do not tell the tabletop from the room, so all the background is repainted as the table.
    masks[0], masks[TABLE_REGION] = masks[TABLE_REGION], masks[0]
    coverage = np.stack(masks, axis=1).view(np.uint8) * np.uint8(255)
    return torch.from_numpy(augment(images.flatten(1, -3).numpy(), coverage)).view(images.shape)
