"""Train the compact Flow Matching Policy on demonstrations, seen through any view."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError
from canon_gym.files import refuse_existing
from canon_gym.frames import from_observation
from canon_gym.learning import checkpoint
from canon_gym.learning.loop import Budget, fit
from canon_gym.learning.runtime import pick_device, seeded
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.flow import KIND, FlowNetwork, Shape
from canon_gym.progress import track

BUDGET = Budget(steps=3000, batch_size=64, learning_rate=2e-3)
MAX_PICTURE_BYTES = 8 * 2**30
"""Pictures are held in memory. This is 200,000 steps of two 84 px cameras."""


def train_policy(
    data: Path,
    out: Path,
    *,
    view: str = "l0",
    masks: str = "learned",
    depth: str = "learned",
    blind: bool = False,
    split: str | None = None,
    budget: Budget = BUDGET,
    seed: int = 0,
    device: str = "auto",
) -> float:
    """Write a checkpoint folder for `--policy`, and return the final loss. A `blind` one sees only `state`."""
    refuse_existing(out)
    dataset, where = Dataset(data, split), pick_device(device)
    about, (task, _) = dataset.about, lookup(dataset.about["env_id"])
    cameras = [] if blind else about["cameras"]
    eyes = Canonicalizer("rgb" if blind else view, masks, depth, cameras=cameras, task=task, device=str(where))
    pictures, states, chunks = (torch.from_numpy(array).to(where) for array in _examples(dataset, eyes))
    shape = Shape(len(cameras), eyes.view.channels, states.shape[1], chunks.shape[2])

    def loss() -> torch.Tensor:
        batch = torch.randint(len(states), (budget.batch_size,), device=where)
        return network.loss([camera[batch] for camera in pictures], states[batch], chunks[batch])

    with seeded(seed, where):
        network = FlowNetwork(shape).to(where, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network.state_scale.measure(states)
        network.action_scale.measure(chunks[:, 0])
        final = fit(network, loss, budget, f"Training {out.name}")

    perception = eyes.describe()
    inputs: dict[str, Any] = {key: perception[key] for key in ("view", "masks", "depth") if perception[key]}
    inputs |= {key: about[key] for key in ("cameras", "image_size", "renderer")}
    training = {
        **{key: about[key] for key in ("env_id", "shifts", "versions")},
        **{key: perception[key] for key in ("masks_sha256", "depth_sha256")},
        "demonstrations": len(dataset.names),
        "seed": seed,
        **asdict(budget),
    }
    config = {"scene": task.scene, "inputs": inputs, "shape": asdict(shape), "training": training}
    checkpoint.save(out, KIND, config, network)
    return final


def _examples(dataset: Dataset, eyes: Canonicalizer) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pictures (cameras, steps, H, W, C), states, and from each step on, the expert's next actions."""
    size = dataset.about["image_size"]
    shape = (len(eyes.cameras), dataset.steps, size, size, eyes.view.channels)
    if np.prod(shape) > MAX_PICTURE_BYTES:
        raise InputError(
            f"The pictures of {dataset.path} need {np.prod(shape) / 2**30:.0f} GB, and training holds at most "
            f"{MAX_PICTURE_BYTES // 2**30} GB. Collect fewer episodes or smaller pictures."
        )
    keys = [f"obs/{camera}_{channel}" for camera in eyes.cameras for channel in eyes.reads]
    pictures, states, chunks, row = np.empty(shape, np.uint8), [], [], 0
    for arrays in track(dataset.read([*keys, "obs/state", "expert_actions"]), "Reading", len(dataset.names)):
        actions = arrays["expert_actions"]
        if eyes.cameras:
            frame = from_observation(arrays, [f"obs/{camera}" for camera in eyes.cameras], eyes.reads, axis=1)
            pictures[:, row : row + len(actions)] = eyes(frame).swapaxes(0, 1)
        ahead = np.arange(len(actions))[:, None] + np.arange(Shape.chunk)
        chunks.append(actions[np.minimum(ahead, len(actions) - 1)])
        states.append(arrays["obs/state"])
        row += len(actions)
    return pictures, np.concatenate(states, dtype=np.float32), np.concatenate(chunks, dtype=np.float32)
