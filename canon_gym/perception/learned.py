"""The compact segmenter with its depth head, from a checkpoint."""

from collections.abc import Collection, Sequence

import torch
from torch.nn import functional as F

from canon_gym.cores import MAX_THREADS, has_idle_cores, side_by_side
from canon_gym.errors import InputError
from canon_gym.frames import Frame, Label, label_names, named_roles
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.runtime import at_most_threads, pick_device, seeded
from canon_gym.perception.network import UNet, labels_from
from canon_gym.perception.pixels import as_tensor, averaged, interpolated, like
from canon_gym.perception.source import ModelConfig, Rows, Source, TaskContext

KIND = "segmenter"
_CPU_BATCH = 8
"""Images per thread and pass. More fall out of the cache, and run slower."""


class LearnedPerception(Source):
    """It works at its own resolution, and refuses scenes, cameras and roles that it never saw."""

    def __init__(self, config: ModelConfig) -> None:
        """Without a checkpoint, the task's bundled weights."""
        super().__init__(config)
        task, cameras = config.task, config.cameras
        folder = config.checkpoint or (task.segmenter if task else None)
        if folder is None:
            raise _refusal(f"No bundled segmenter knows {task.name if task else 'this env'}", task, cameras)
        checkpoint = Checkpoint.open(folder, KIND)
        if task is not None and task.scene not in checkpoint["scenes"]:
            known = f"knows the scenes {checkpoint['scenes']}, not {task.scene!r}"
            raise _refusal(f"The segmenter {self.name!r} {known}", task, cameras)
        if unknown := [camera for camera in cameras if camera not in checkpoint["cameras"]]:
            known = f"knows the cameras {checkpoint['cameras']}, not {unknown}"
            raise _refusal(f"The segmenter {self.name!r} {known}", task, cameras)
        self._roles = task.roles if task else predicted_roles(checkpoint)
        if not set(self._roles) <= set(learned := predicted_roles(checkpoint, task.scene if task else None)):
            known = f"predicts the roles {label_names(learned)}, and the task has {label_names(self._roles)}"
            raise _refusal(f"The segmenter {self.name!r} {known}", task, cameras)
        self.sha256, self.channels = checkpoint.sha256, tuple(checkpoint.config.get("channels", ("labels", "depth")))
        self._resolution, self._device = checkpoint["resolution"], pick_device(config.device)
        training = checkpoint.config.get("training", {})
        self._shape = tuple(training.get("shape", [self._resolution] * 2)) if "teacher" in training else None
        with seeded(0):
            self._network = checkpoint.restore(UNet(checkpoint["widths"], predicted_roles(checkpoint)))
            if self._network.roles != self._roles:
                self._network.set_roles(self._roles)
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        pixels, on_cpu = as_tensor(frame["image"], self._device), self._device.type == "cpu"

        def see(share: torch.Tensor) -> list[Frame]:
            return [self._see(channels, part) for part in share.split(_CPU_BATCH if on_cpu else 1024)]

        # torch's own threads gain little on such small layers, and nothing on the resizing.
        lanes = min(torch.get_num_threads(), MAX_THREADS) if on_cpu and has_idle_cores() else 1
        with at_most_threads(1 if lanes > 1 else len(pixels) // 4):
            parts = [part for share in side_by_side(see, pixels.chunk(lanes)) for part in share]
            seen = {channel: torch.cat([part[channel] for part in parts]) for channel in parts[0]}
        return like(frame["image"], seen)

    def _inner_shape(self, height: int, width: int) -> tuple[int, int]:
        """Objects must have the proportions of its training. A distilled student saw images resized to one shape. Any
        other saw the simulator's, whose vertical field of view is the same at every width."""
        if self._shape:
            return self._shape
        if height == width:
            return self._resolution, self._resolution
        return self._resolution, 2 * max(round(self._resolution * width / height / 2), 2)

    @torch.no_grad()
    def _see(self, channels: Collection[str], images: torch.Tensor) -> Frame:
        size = images.shape[1:3]
        inner = self._inner_shape(*size)
        if size[0] > inner[0]:
            x = averaged(images, inner) / 255
        else:
            x = images.permute(0, 3, 1, 2) / 255
            x = x if size == inner else F.interpolate(x, inner, mode="bilinear")
        outputs = self._network(x)
        seen = {"labels": labels_from(interpolated(outputs[:, :-1], size), self._roles)} if "labels" in channels else {}
        if "depth" in channels:
            seen["depth"] = interpolated(outputs[:, -1:], size)[:, 0].exp()
        return seen


def predicted_roles(checkpoint: Checkpoint, scene: str | None = None) -> tuple[Label, ...]:
    """Those that a segmenter has outputs for, or those of them that it was taught in this scene."""
    return named_roles(checkpoint.config.get("scene_roles", {}).get(scene, checkpoint["labels"]))


def _refusal(reason: str, task: TaskContext | None, cameras: Sequence[str]) -> InputError:
    flags = "".join(f" --camera {camera}" for camera in cameras)
    return InputError(
        f"{reason}. Train one with `canon-gym train segmenter {task.name if task else 'TASK'}{flags} --out FOLDER` "
        'and pass masks="FOLDER" (and depth="FOLDER"); or pass "sam3", "sam2", "sim" for the simulator\'s oracle, '
        "or your own model."
    )
