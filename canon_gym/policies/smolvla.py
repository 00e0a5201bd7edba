"""Fine-tune LeRobot's SmolVLA on our demonstrations."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE

from canon_gym.errors import InputError, whole_number
from canon_gym.learning.workspace import Workspace
from canon_gym.policies import lerobot_checkpoint as files
from canon_gym.policies.examples import Demonstrations, Examples
from canon_gym.policies.lerobot_policy import to_lerobot
from canon_gym.policies.network import Scale
from canon_gym.policies.settings import checked
from canon_gym.policies.train import Training
from canon_gym.progress import track

BASE = "lerobot/smolvla_base"
EXECUTED = 10
"""Actions executed of a chunk. LeRobot executes all 50, which is a whole episode of most tasks here."""
_SETTINGS = ("chunk_size", "n_action_steps", "num_steps", "resize_imgs_with_padding")
_SETTINGS_OF_TRAINING = ("train_expert_only", "freeze_vision_encoder", "train_state_proj")
_SETTINGS_OF_NEW_EXPERT = ("num_vlm_layers", "expert_width_multiplier", "self_attn_every_n_layers")
_BLOCK = 16
"""Steps whose images are encoded at a time."""


def fine_tune(run: Training) -> float:
    source, settings = run.source, dict(run.settings)
    if not source.cameras or source.channels != 3:
        raise InputError("SmolVLA reads images of three channels, so it cannot be blind or take the view s2.")
    base = str(settings.pop("base", BASE))
    weights, config = _configure(base, source, settings, str(run.device))
    model = files.read_model(weights, config) if weights else _with_new_expert(config)
    # LeRobot builds most layers in bfloat16, too coarse for the optimizer's steps. They are rounded once, at the end.
    dtypes = [parameter.dtype for parameter in model.parameters()]
    model.float()
    examples = Examples(source, run.space, run.device)
    statistics = {OBS_STATE: _statistics(source.states), ACTION: _statistics(source.actions)}
    before, after = make_pre_post_processors(config, dataset_stats=statistics)

    batch_of = _batches(before, source, examples, config.chunk_size)
    if config.train_expert_only and not examples.varied:
        batch_of = _encode_once(model, batch_of, run.space, examples)
    final = run.fit(
        model, lambda: model(batch_of(examples.sample(run.budget.batch_size)))[0],
        weight_decay=config.optimizer_weight_decay, cuda_graph=False, mixed_precision=True,
    )  # fmt: skip
    for parameter, dtype in zip(model.parameters(), dtypes, strict=True):
        parameter.data = parameter.data.to(dtype)
    files.save(run.out, (model, before, after), {**run.record, "training": {**run.record["training"], "base": base}})
    return final


def _configure(base: str, source: Demonstrations, settings: Mapping[str, Any], device: str) -> tuple[Path | None, Any]:
    """The folder with the starting weights, or None for a new expert on a SmolVLM; and the config."""
    folder, names = files.locate(base), [*_SETTINGS, *_SETTINGS_OF_TRAINING]
    found, state, action = files.read_json(folder / "config.json"), source.states.shape[1], source.actions.shape[1]
    if found.get("type") == "smolvla":
        weights, config = folder, files.read_config(folder, device)
        if config.use_peft:
            raise InputError(f"{base} is an adapter. Fine-tune the model that it adapts, or merge the two first.")
        if state > config.max_state_dim or action > config.max_action_dim:
            raise InputError(
                f"{base} takes a state of up to {config.max_state_dim} values and an action of up to "
                f"{config.max_action_dim}, and this task has {state} and {action}. Choose another base."
            )
    elif found.get("model_type") == "smolvlm":
        # An action is not padded: nothing trains the padding's velocity, and yet sampling would feed it back.
        backbone = str(folder.resolve()) if Path(base).expanduser().exists() else base
        config = SmolVLAConfig(device=device, vlm_model_name=backbone, load_vlm_weights=True, max_action_dim=action)
        weights, names = None, [*names, *_SETTINGS_OF_NEW_EXPERT]
    else:
        raise InputError(f"{base} is neither a SmolVLA checkpoint nor a SmolVLM model. Use a base such as {BASE}.")

    changes = checked(settings, {"base": BASE, **{name: getattr(config, name) for name in names}})
    chunk = changes.get("chunk_size", config.chunk_size)
    changes.setdefault("n_action_steps", min(EXECUTED, chunk))
    for name, high in {"chunk_size": 1024, "n_action_steps": chunk, "num_steps": 100, "num_vlm_layers": 128}.items():
        whole_number(name, changes.get(name, 1), 1, high)
    sides = changes.get("resize_imgs_with_padding", (64, 64))
    # The connector merges 4 x 4 patches of 16 px into a token.
    if not isinstance(sides, list | tuple) or list(sides) not in [[side, side] for side in range(64, 2049, 64)]:
        raise InputError(f"resize_imgs_with_padding must be a square of a multiple of 64, such as [128,128]: {sides}.")
    shape = (3, *source.image_shape)
    images = {f"{OBS_IMAGES}.{name}": PolicyFeature(FeatureType.VISUAL, shape) for name in source.cameras}
    return weights, replace(
        config, **changes, empty_cameras=0, push_to_hub=False, repo_id=None, pretrained_path=None,
        adapt_to_pi_aloha=False, rtc_config=None,
        input_features={**images, OBS_STATE: PolicyFeature(FeatureType.STATE, (state,))},
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (action,))},
    )  # fmt: skip


def _with_new_expert(config: Any) -> Any:
    try:
        with files.quietly():
            return SmolVLAPolicy(config).to(config.device)
    except Exception as error:
        raise InputError(
            f"LeRobot cannot build an expert on {config.vlm_model_name}. Check that model's files, and that "
            f"expert_width_multiplier gives a multiple of its attention heads. {type(error).__name__}: {error}"
        ) from error


def _statistics(rows: np.ndarray) -> dict[str, torch.Tensor]:
    scale = Scale(rows.shape[1])
    scale.measure(torch.from_numpy(rows))
    return {"mean": scale.mean, "std": scale.deviation}


Batches = Callable[[torch.Tensor], dict[str, Any]]
"""From rows of the examples to what the model is called with."""


def _batches(before: Any, source: Demonstrations, examples: Examples, chunk: int) -> Batches:
    sources = {OBS_STATE: "state", **{f"{OBS_IMAGES}.{camera}": f"{camera}_image" for camera in source.cameras}}

    def batch_of(rows: torch.Tensor) -> dict[str, Any]:
        features = to_lerobot(examples.observations(rows), sources, [source.instructions[row] for row in rows.tolist()])
        return before({**features, ACTION: examples.chunks(rows, chunk)})

    return batch_of


def _encode_once(model: Any, batch_of: Batches, space: Workspace, examples: Examples) -> Batches:
    """Put each image through the frozen vision tower once, and have `model` take its tokens from then on."""
    backbone, device = model.model.vlm_with_expert, examples.states.device

    @torch.no_grad()
    def encoded() -> Iterator[np.ndarray]:
        for rows in track(torch.arange(len(examples), device=device).split(_BLOCK), "Encoding the images"):
            images, _ = model.prepare_images(batch_of(rows))
            yield backbone.embed_image(torch.cat(images)).unflatten(0, (len(images), -1)).transpose(0, 1).cpu().numpy()

    model.eval()
    tokens = torch.from_numpy(space.array("tokens", len(examples), encoded()))

    def prepared(batch: Mapping[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        cameras = list(batch["tokens"].unbind(1))
        return cameras, [torch.ones(len(each), dtype=torch.bool, device=device) for each in cameras]

    model.prepare_images, backbone.embed_image = prepared, lambda tokens: tokens
    return lambda rows: {**batch_of(rows), "tokens": tokens[rows.cpu()].to(device)}
