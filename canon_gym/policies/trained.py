"""A checkpoint of one of our own networks, as a `Policy`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from canon_gym.config import image_shape
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.runtime import at_most_threads, pick_device, seeded
from canon_gym.policies.compact import CompactNetwork, CompactShape
from canon_gym.policies.policy import Policy, StepContext, check_batch, noise_for
from canon_gym.policies.unet import UNetNetwork, UNetShape

NETWORKS: dict[str, tuple[Any, Any]] = {
    "flow-policy": (CompactShape, CompactNetwork),
    "unet-policy": (UNetShape, UNetNetwork),
}
"""By the checkpoint's kind."""


class TrainedPolicy(Policy):
    def __init__(self, checkpoint: Checkpoint, device: str, options: Mapping[str, Any]) -> None:
        shape_type, network_type = NETWORKS[checkpoint["kind"]]
        stored = {"stride": 2} if checkpoint["format"] < 3 and shape_type is CompactShape else {}
        try:
            # The backbone's weights are in the checkpoint, so none are fetched.
            stored |= {key: key != "pretrained" and value for key, value in checkpoint["shape"].items()}
            shape = shape_type(**stored)
        except TypeError as error:
            raise InputError(f"The shape in {checkpoint.folder} is damaged: {error}. Restore its config.") from error
        behaviour = {key: value for key, value in checkpoint.config.items() if key != "training"}
        fingerprint = hashlib.sha256(json.dumps([checkpoint.sha256, behaviour], sort_keys=True).encode()).hexdigest()
        super().__init__(
            inputs=checkpoint["inputs"],
            about={
                "sha256": checkpoint.sha256,
                "fingerprint": fingerprint,
                "training": checkpoint["training"],
                **options,
            },
            blind=shape.cameras == 0,
            parallel_episodes=True,
            observed_frames=shape.frames,
            sizes={"state": shape.state, "action": shape.action},
        )
        self._device = pick_device(device)
        self._range = np.array(checkpoint["action_range"] if checkpoint["format"] > 1 else (-1, 1), np.float32)
        with seeded(0):
            self._network = checkpoint.restore(network_type(shape)).to(self._device)
        for name, steps in options.items():
            one_of(f"option of {checkpoint.folder}", name, ["ode_steps"])
            self._network.objective.steps = whole_number(name, steps, 1, self._network.objective.most_steps)

    @torch.no_grad()
    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[np.ndarray]:
        shape = self._network.shape
        keys = [] if self.blind else [f"{camera}_image" for camera in self.inputs["cameras"]]
        frames = (shape.frames,) if shape.frames > 1 else ()
        image = (*frames, *image_shape(self.inputs["image_size"]), shape.channels)
        check_batch(batch, {"state": (*frames, shape.state), **dict.fromkeys(keys, image)})
        arrays = (batch["state"], noise_for(contexts, (shape.chunk, shape.action)), *(batch[key] for key in keys))
        state, noise, *images = (torch.from_numpy(np.array(values)).to(self._device) for values in arrays)
        with at_most_threads(len(contexts) // 32 if isinstance(shape, CompactShape) else len(contexts)):
            chunks = self._network.sample(images, state.float(), noise)[:, : shape.played]
        return list(chunks.cpu().numpy().clip(*self._range))
