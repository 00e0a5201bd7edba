"""Train a policy on demonstrations, seen through any view."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from canon_gym.errors import InputError, one_of, require
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.learning import checkpoint
from canon_gym.learning.loop import TrainingConfig, fit
from canon_gym.learning.runtime import check_batch, pick_device, seeded
from canon_gym.learning.workspace import Workspace, workspace
from canon_gym.policies.examples import Demonstrations, Examples
from canon_gym.policies.settings import checked
from canon_gym.policies.trained import NETWORKS

BUDGET = TrainingConfig(steps=2000, batch_size=32, learning_rate=8e-3)


@dataclass(frozen=True)
class Training:
    """What `train_policy` hands to a preset's trainer."""

    source: Demonstrations
    out: Path
    settings: Mapping[str, Any]
    budget: TrainingConfig
    device: torch.device
    space: Workspace
    record: dict[str, Any]
    """For the checkpoint: its scene, inputs and training."""
    logs: Path | None

    def fit(self, module: torch.nn.Module, loss: Callable[[], torch.Tensor], **options: Any) -> float:
        name = f"Training {self.out.name}"
        return fit(module, loss, self.budget, name, resume=self.space.snapshot, logs=self.logs, **options)


def _train_network(kind: str, fixed: Mapping[str, Any], options: Mapping[str, Any], run: Training) -> float:
    (shape_type, network_type), source = NETWORKS[kind], run.source
    defaults = {field.name: field.default for field in fields(shape_type) if field.default is not MISSING}
    sizes = (len(source.cameras), source.channels, source.states.shape[1], source.actions.shape[1])
    shape = shape_type(*sizes, **fixed, **checked(run.settings, defaults))
    network = network_type(shape).to(run.device, memory_format=torch.channels_last)
    examples = Examples(source, run.space, run.device)
    network.state_scale.measure(examples.states)
    network.action_scale.measure(examples.actions)

    def loss() -> torch.Tensor:
        rows = examples.sample(run.budget.batch_size)
        batch = examples.observations(rows, shape.frames)
        images = [batch[f"{camera}_image"] for camera in source.cameras]
        return network.loss(images, batch["state"], examples.chunks(rows, shape.chunk))

    final = run.fit(network, loss, orthogonal=network.hidden_weights(), **{"cuda_graph": examples.on_device, **options})
    action_range = [source.actions.min(axis=0).tolist(), source.actions.max(axis=0).tolist()]
    checkpoint.save(run.out, kind, {**run.record, "shape": asdict(shape), "action_range": action_range}, network)
    return final


def _train_smolvla(run: Training) -> float:
    require("lerobot", "lerobot")
    return pkgutil.resolve_name("canon_gym.policies.smolvla:fine_tune")(run)


class Preset(NamedTuple):
    train: Callable[[Training], float]
    budget: TrainingConfig


_FULL_SIZE = {"ema": 0.999, "mixed_precision": True, "cuda_graph": False}
PRESETS = {
    "compact": Preset(partial(_train_network, "flow-policy", {}, {}), BUDGET),
    "fmp": Preset(
        partial(_train_network, "unet-policy", {"objective": "flow"}, _FULL_SIZE), TrainingConfig(30_000, 64, 2e-4)
    ),
    "diffusion": Preset(
        partial(_train_network, "unet-policy", {"objective": "diffusion"}, _FULL_SIZE), TrainingConfig(30_000, 64, 2e-4)
    ),
    "smolvla": Preset(_train_smolvla, TrainingConfig(20_000, 64, 1e-4)),
}


@reserves_out(folder=True)
def train_policy(
    data: StrPath,
    out: StrPath,
    *,
    preset: str = "compact",
    settings: Mapping[str, Any] | None = None,
    view: str | None = None,
    masks: Any = "learned",
    depth: Any = "learned",
    prompts: Any = None,
    blind: bool = False,
    recolour: bool = False,
    augment: Callable[..., Any] | str | None = None,
    split: str | None = None,
    budget: TrainingConfig | None = None,
    seed: int = 0,
    device: str = "auto",
    logs: StrPath | None = None,
) -> float:
    """Write a checkpoint folder for `--policy`, and return the final loss. The same call again resumes.

    Args:
        preset: A key of `PRESETS`.
        settings: Changes to the preset's network; docs/training.md lists them.
        view, masks, depth, prompts: As in `gym.make`. A file of canonical images brings its own.
        blind: See `state` alone.
        recolour: Repaint half of the raw images at random, as in the segmenter's training.
        augment: Your function, or "module:function", from each batch of images in the view to another of its kind:
            a uint8 tensor (examples, frames x cameras, H, W, C). If it has a parameter `labels`, it gets the dataset's.
        logs: A folder for TensorBoard.
    """
    data, out, logs = as_path(data), as_path(out), as_path(logs) if logs else None
    chosen, where, settings = PRESETS[one_of("preset", preset, PRESETS)], pick_device(device), dict(settings or {})
    budget = budget or chosen.budget
    if logs:
        if logs.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{out} appears only when it is whole, so the logs need a folder outside it.")
        require("tensorboard", "policies")
    source = Demonstrations(
        data,
        split,
        view=view,
        masks=masks,
        depth=depth,
        prompts=prompts,
        blind=blind,
        recolour=recolour,
        augment=augment,
        device=str(where),
    )
    check_batch(budget.batch_size, len(source.cameras) * math.prod(source.image_shape), where)
    training = {**source.record, "preset": preset, "settings": settings, "seed": seed, **asdict(budget)}
    record = {"scene": source.task.scene, "inputs": source.inputs, "training": training}
    with workspace(out, {**source.inputs, **training, "blind": blind}) as space, seeded(seed, where):
        return chosen.train(Training(source, out, settings, budget, where, space, record, logs))
