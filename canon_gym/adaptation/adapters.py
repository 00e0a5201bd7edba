"""Train LoRA adapters by the recipes of section IV-B, on ID demonstrations with the simulator's truth."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from canon_gym.adaptation.data import identity, refuse_presets
from canon_gym.datasets.robomimic import Dataset, check_roles
from canon_gym.errors import InputError, whole_number
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.frames import Label
from canon_gym.learning.loop import TrainingConfig, fit
from canon_gym.learning.runtime import half_precision, seeded
from canon_gym.learning.workspace import workspace
from canon_gym.perception import da3, lora, sam3
from canon_gym.perception.losses import mask_loss, silog
from canon_gym.perception.pixels import resized
from canon_gym.perception.source import ModelConfig
from canon_gym.perception.task_context import context_of

Loss = Callable[[torch.Tensor, torch.Tensor, str], torch.Tensor]
"""Of one camera's images, their truth, and its name."""


@dataclass(frozen=True)
class Recipe:
    kind: str
    truth: str
    epochs: int
    learning_rate: float
    weight_decay: float
    batch_size: int = 8
    """The paper gives none."""


SAM3 = Recipe(sam3.KIND, "labels", epochs=50, learning_rate=5e-4, weight_decay=1e-2)
DA3 = Recipe(da3.KIND, "depth", epochs=100, learning_rate=1e-4, weight_decay=0)


@reserves_out(folder=True)
def train_sam3(
    data: StrPath,
    out: StrPath,
    *,
    model: StrPath | None = None,
    prompts: Any = None,
    device: str = "auto",
    **options: Any,
) -> float:
    """Write a folder for `masks=`, and return the final loss. The same call again resumes.

    `options` are `epochs`, `batch_size`, `split` and `seed`.
    """
    run = _Run(SAM3, as_path(data), as_path(out), **options)
    source = sam3.Sam3(
        replace(run.config, model=None if model is None else os.fspath(model), prompts=prompts, device=device)
    )

    def loss(images: torch.Tensor, labels: torch.Tensor, camera: str) -> torch.Tensor:
        texts = source.texts[camera]
        # As in the paper, without a text for the arm, the gripper's means all the robot.
        if all(label != Label.ARM for label, _ in texts):
            labels = labels.masked_fill(labels == int(Label.ARM), int(Label.GRIPPER))
        with half_precision(source.device):
            vision = source.appearance(images)
            logits = torch.stack([union_logits(source.find(vision, source.read(words))) for _, words in texts], dim=1)
        truth = torch.stack([resized(labels == int(label), logits.shape[2:]) for label, _ in texts], dim=1)
        return mask_loss(logits, truth > 0.5)

    return run.train(source, loss, prompts=source.prompts)


def union_logits(outputs: Any) -> torch.Tensor:
    """(N, h, w), above 0 just where an instance that counts has its mask: the union, in a form with a gradient."""
    scores = outputs.pred_logits.float().sigmoid() * outputs.presence_logits.float().sigmoid()
    counts = scores.logit(eps=1e-30) - torch.tensor(sam3.THRESHOLD).logit()
    return outputs.pred_masks.float().minimum(counts[..., None, None]).amax(dim=1)


@reserves_out(folder=True)
def train_da3(
    data: StrPath,
    out: StrPath,
    *,
    model: StrPath | None = None,
    resolution: int | None = None,
    device: str = "auto",
    **options: Any,
) -> float:
    """The same, of a folder for `depth=`."""
    run = _Run(DA3, as_path(data), as_path(out), **options)
    source = da3.DepthAnything3(
        replace(run.config, model=None if model is None else os.fspath(model), resolution=resolution, device=device)
    )

    def loss(images: torch.Tensor, depth: torch.Tensor, camera: str) -> torch.Tensor:
        known = depth.isfinite() & (depth > 0)
        return silog(source.forward(images).clamp(min=1e-6).log(), depth.where(known, 1), known)

    return run.train(source, loss, resolution=source.resolution)


class _Run:
    """The arguments are checked before a model is loaded."""

    def __init__(
        self,
        recipe: Recipe,
        data: Path,
        out: Path,
        epochs: int | None = None,
        batch_size: int | None = None,
        split: str | None = None,
        seed: int = 0,
    ) -> None:
        self._recipe, self._out, self._seed, self._dataset = recipe, out, seed, Dataset(data, split)
        about = self._dataset.about
        refuse_presets(data, about)
        self.config = ModelConfig(str(out), about["cameras"], task := context_of(about["env_id"]))
        if recipe.truth == "labels":
            check_roles(data, about, task.roles)
        truth = [f"obs/{camera}_{recipe.truth}" for camera in about["cameras"]]
        if about.get("view", "rgb") != "rgb" or not all(map(self._dataset.has, truth)):
            raise InputError(f"{data} lacks raw images with true {recipe.truth}. `collect` and `convert` write both.")
        epochs = whole_number("epochs", recipe.epochs if epochs is None else epochs, 1, 10**4)
        size = whole_number("batch_size", recipe.batch_size if batch_size is None else batch_size, 2, 2**16)
        self._budget = TrainingConfig(-(-epochs * self._dataset.steps * len(truth) // size), size, recipe.learning_rate)
        self._training = {"env_id": about["env_id"], "split": split, "epochs": epochs, "seed": seed}
        self._training |= {"weight_decay": recipe.weight_decay, **asdict(self._budget)}

    def train(self, source: sam3.Sam3 | da3.DepthAnything3, loss: Loss, **config: Any) -> float:
        dataset, cameras = self._dataset, self.config.cameras

        def blocks(key: str) -> Iterator[np.ndarray]:
            return (arrays[key] for arrays in dataset.read([key]))

        def batch_loss() -> torch.Tensor:
            camera, rows = cameras[int(torch.randint(len(cameras), ()))], torch.randint(dataset.steps, (size,)).numpy()
            images, truth = (torch.from_numpy(array[rows]).to(source.device) for array in arrays[camera])
            return loss(images, truth, camera)

        recipe, size = (
            {"data": identity(dataset.path), "base": source.sha256, **config, **self._training},
            self._budget.batch_size,
        )
        with workspace(self._out, recipe) as space, seeded(self._seed, source.device):
            arrays = {
                camera: [
                    space.array(f"{index}-{channel}", dataset.steps, blocks(f"obs/{camera}_{channel}"))
                    for channel in ("image", self._recipe.truth)
                ]
                for index, camera in enumerate(cameras)
            }
            adapter = lora.inject(source.model, source.adapted_layers()).to(source.device)
            final = fit(
                adapter, batch_loss, self._budget, f"Training {self._out.name}", resume=space.snapshot,
                weight_decay=self._recipe.weight_decay, constant_rate=True, cuda_graph=False,
            )  # fmt: skip
            lora.save(
                self._out, self._recipe.kind, adapter, source.base, source.sha256, **config, training=self._training
            )
        return final
