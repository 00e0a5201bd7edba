"""The compact segmenter with its depth head and its restorer, from a checkpoint."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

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
from canon_gym.perception.weights import PRETRAINED

KIND = "segmenter"
_CPU_BATCH = 8
"""Images per thread and pass. More fall out of the cache, and run slower."""


class LearnedPerception(Source):
    """It works at its own resolution, and refuses scenes, cameras and roles that it never saw."""

    def __init__(self, config: ModelConfig) -> None:
        """Without a checkpoint, the task's own weights: those that the user has fitted, or else the bundled ones."""
        super().__init__(config)
        task, cameras = config.task, config.cameras
        checkpoint = Checkpoint.open(config.checkpoint, KIND) if config.checkpoint else _weights_of(config)
        refusal = partial(_refusal, config)
        if task is not None and task.scene not in checkpoint["scenes"]:
            raise refusal(f"knows the scenes {checkpoint['scenes']}, not {task.scene!r}")
        seen = _cameras(checkpoint, task.scene if task else None)
        if unknown := [camera for camera in cameras if camera not in seen]:
            raise refusal(f"knows the cameras {seen}, not {unknown}")
        self._roles = task.roles if task else predicted_roles(checkpoint)
        if not set(self._roles) <= set(learned := predicted_roles(checkpoint, task.scene if task else None)):
            raise refusal(f"predicts the roles {label_names(learned)}, and the task has {label_names(self._roles)}")
        self.sha256, self.channels = checkpoint.sha256, _channels(checkpoint)
        self._resolution, self._device = checkpoint["resolution"], pick_device(config.device)
        training = checkpoint.config.get("training", {})
        self._shape = tuple(training.get("shape", [self._resolution] * 2)) if "teacher" in training else None
        self._network = network_of(checkpoint, self._roles)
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
        features, seen = self._network.features(x), {}
        if "restored" in channels:
            assert self._network.restorer
            whole = x if size == inner else images.permute(0, 3, 1, 2) / 255
            restored = self._network.restorer(features, whole).mul_(255).round_().clamp_(0, 255)
            seen["restored"] = restored.to(torch.uint8).permute(0, 2, 3, 1)
        if "labels" in channels or "depth" in channels:
            outputs = self._network.segment(features)
        if "labels" in channels:
            seen["labels"] = labels_from(interpolated(outputs[:, :-1], size), self._roles)
        if "depth" in channels:
            seen["depth"] = interpolated(outputs[:, -1:], size)[:, 0].exp()
        return seen


def network_of(checkpoint: Checkpoint, roles: Sequence[Label]) -> UNet:
    """With outputs for `roles`, whichever it has learned."""
    with seeded(0):
        network = UNet(checkpoint["widths"], predicted_roles(checkpoint), "restored" in _channels(checkpoint))
        if checkpoint.restore(network).roles != tuple(roles):
            network.set_roles(roles)
    return network


def bundled_weights(task: TaskContext, channel: str) -> Checkpoint | None:
    """A bundled segmenter that does not restore has a restorer beside it, or leaves that to the pretrained network."""
    further = [task.bundled / "restorer", PRETRAINED] if channel == "restored" else []
    for folder in filter(Path.exists, [task.bundled / "segmenter", *further]):
        if channel in _channels(found := Checkpoint.open(folder, KIND)) and task.scene in found["scenes"]:
            return found
    return None


def _channels(checkpoint: Checkpoint) -> tuple[str, ...]:
    return tuple(checkpoint.config.get("channels", ("labels", "depth")))


def predicted_roles(checkpoint: Checkpoint, scene: str | None = None) -> tuple[Label, ...]:
    """Those that a segmenter has outputs for, or those of them that it was taught in this scene."""
    return named_roles(checkpoint.config.get("scene_roles", {}).get(scene, checkpoint["labels"]))


def _cameras(checkpoint: Checkpoint, scene: str | None) -> list[str]:
    return checkpoint.config.get("scene_cameras", {}).get(scene, checkpoint["cameras"])


def _weights_of(config: ModelConfig) -> Checkpoint:
    """Weights that were fitted for other cameras leave a task's own cameras to the bundled ones."""
    if (task := config.task) is None:
        raise _refusal(config, "has not been trained for this env")
    bundled = bundled_weights(task, config.channel)
    if task.fitted.exists():
        fitted = Checkpoint.open(task.fitted, KIND)
        if fitted.config.get("specs", {}).get(task.scene) != task.spec:
            raise _refusal(config, f"in {task.fitted} was fitted when {task.name} was another env, or had other roles")
        if set(config.cameras) <= set(_cameras(fitted, task.scene)) or bundled is None:
            return fitted
    if bundled is None:
        raise _refusal(config, f"has not been trained for {task.name}")
    return bundled


def _refusal(config: ModelConfig, fault: str) -> InputError:
    if task := config.task:
        words = [] if tuple(config.cameras) == task.cameras else [f"--camera {camera}" for camera in config.cameras]
        words += ["--replace"] if task.fitted.exists() else []
        cure = f"Run `{' '.join(['canon-gym fit', task.name, *words])}`"
    else:
        cure = "Register the env as a task, run `canon-gym fit TASK`, and use that task"
    if config.channel == "restored":
        return InputError(f"The restorer {fault}. {cure}.")
    return InputError(
        f'The segmenter {config.name!r} {fault}. {cure}, for masks="learned"; or pass "sam3", "sam2", "sim" for the '
        "simulator's oracle, or your own model."
    )
