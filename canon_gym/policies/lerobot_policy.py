"""A LeRobot checkpoint as a `Policy`, run by LeRobot's own model and processors."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from lerobot.processor import (
    RenameObservationsProcessorStep,
    bind_relative_anchor,
    policy_output_to_transition,
    transition_to_policy_action,
)
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE

from canon_gym.config import EnvConfig, ImageSize, image_shape
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.learning.checkpoint import pinned
from canon_gym.learning.runtime import pick_device, seeded
from canon_gym.policies import lerobot_checkpoint as files
from canon_gym.policies import lerobot_libero
from canon_gym.policies.policy import Policy, StepContext, check_batch, check_scene, noise_for
from canon_gym.policies.protocols import LIBERO, check_protocol, read_protocol
from canon_gym.seeding import Stream, stream

_STATE, _UNUSED = "state", "none"
_UNRECORDED = ("image_size", "controller")


def to_lerobot(batch: Mapping[str, torch.Tensor], sources: Mapping[str, str], instructions: list[str]) -> dict:
    """`sources` gives our key for each of LeRobot's, whose images are (N, 3, H, W) from 0 to 1."""
    features = {
        feature: batch[key].float() if key == _STATE else batch[key].permute(0, 3, 1, 2) / 255
        for feature, key in sources.items()
    }
    return {**features, "task": instructions}


class LeRobotPolicy(Policy):
    """SmolVLA has no memory, and runs in batches. Any other kind is stepped as `lerobot-eval` does, one at a time."""

    def __init__(self, name: str, task: Task | None, device: str, options: Mapping[str, Any]) -> None:
        folder, self._device = files.locate(name), pick_device(device)
        record, config = files.read_record(folder), files.read_config(folder, str(self._device))
        self._batched = config.type == "smolvla"
        if record:
            check_scene(name, record["scene"], task)
        if not config.input_features or config.action_feature is None:
            raise InputError(f"{name} does not say what it reads and what it gives. Fine-tune it first.")
        protocol = read_protocol(options.get("protocol"), ["lerobot"])
        unrecorded = ["protocol", *(lerobot_libero.OPTIONS if protocol.convention == LIBERO else _UNRECORDED)]
        _tune(name, config, options, [] if record else [*unrecorded, *config.input_features])
        if task and not record:
            check_protocol(name, protocol, task)
        self._libero = lerobot_libero.LiberoProcessing(name, config, options) if protocol.convention == LIBERO else None

        self._before, self._after = files.read_processors(folder, config)
        known = record["inputs"]["cameras"] if record else task.cameras if task else None
        renames, chosen = self._take_renames(), options
        if self._libero:
            known, chosen = self._libero.inputs["cameras"], {**self._libero.named_sources(renames), **options}
        self._sources = _sources(name, config, renames, known, chosen)
        shapes = {key: files.measured_shape(folder, config, self._before, key) for key in self._sources}
        cameras = [key.removesuffix("_image") for key in self._sources.values() if key != _STATE]
        action = files.measured_shape(folder, config, self._after, ACTION)
        if self._libero:
            self._libero.check(self._sources, shapes)
            inputs, cameras = self._libero.inputs, self._libero.inputs["cameras"]
            sizes, action = {}, (self._libero.action_size(action),)
        else:
            inputs = pinned(record["inputs"]) if record else {"cameras": cameras} if cameras else {}
            if cameras and not record:
                inputs["image_size"] = _image_size(name, config, shapes, options)
            if "controller" in options:
                inputs["controller"] = options["controller"]
            sizes = {key: shapes[feature][0] for feature, key in self._sources.items() if key == _STATE}
        self._wanted: dict[str, tuple[int, ...]] = {key: (size,) for key, size in sizes.items()}
        self._wanted |= {f"{camera}_image": (*image_shape(inputs["image_size"]), 3) for camera in cameras}
        super().__init__(
            inputs=inputs,
            about={
                **files.hashes(folder, config),
                "lerobot": version("lerobot"),
                "type": config.type,
                "features": self._sources,
                "training": record and record["training"],
                "options": dict(options),
                **({} if record else {"protocol": str(protocol)}),
            },
            blind=not cameras,
            parallel_episodes=self._batched,
            sizes={**sizes, "action": action[0]},
        )
        with seeded(0):
            self._model = files.read_model(folder, config)
        if self._batched and self._device.type == "cpu":
            self._model.float()  # Most CPUs only emulate bfloat16.
        if not self._batched:
            bind_relative_anchor(self._model, self._before)

    def _take_renames(self) -> dict[str, str]:
        """For each feature that the processor renames, its name in the training data. We feed the features' own."""
        renames: dict[str, str] = {}
        for step in self._before.steps:
            if isinstance(step, RenameObservationsProcessorStep):
                renames |= {new: old for old, new in step.rename_map.items()}
                step.rename_map = {}
        return renames

    @torch.no_grad()
    def predict(self, batch: Mapping[str, np.ndarray], contexts: Sequence[StepContext]) -> Sequence[np.ndarray]:
        check_batch(batch, self._wanted)
        config, instructions = self._model.config, [context.instruction for context in contexts]
        if self._libero:
            features = self._libero.features(batch, self._sources, instructions)
        else:
            tensors = {key: torch.from_numpy(np.array(batch[key])) for key in self._wanted}
            features = to_lerobot(tensors, self._sources, instructions)
        if self._batched:
            noise = torch.from_numpy(noise_for(contexts, (config.chunk_size, config.max_action_dim)))
            actions = self._model.predict_action_chunk(self._before(features), noise=noise)[:, : config.n_action_steps]
        else:
            (context,) = contexts
            if context.step == 0:
                for part in (self._model, self._before, self._after):
                    part.reset()
            with seeded(int(stream(context.seed, Stream.POLICY, context.step).integers(2**32)), self._device):
                output = self._model.select_action(self._before(features))
            actions = transition_to_policy_action(policy_output_to_transition(output))
        actions = self._after(actions)
        return list((self._libero.command(actions) if self._libero else actions).float().cpu().numpy())


def _tune(name: str, config: Any, options: Mapping[str, Any], others: Sequence[str]) -> None:
    """Put the options that are LeRobot's settings into its config. Any that is not among `others` is refused."""
    limits = {"num_steps": 100} if config.type == "smolvla" else {}
    # Under temporal ensembling, ACT predicts at every step.
    if {"chunk_size", "n_action_steps"} <= vars(config).keys() and vars(config).get("temporal_ensemble_coeff") is None:
        limits["n_action_steps"] = config.chunk_size
    for key, value in options.items():
        if one_of(f"option of {name}", key, [*limits, *others]) in limits:
            setattr(config, key, whole_number(key, value, 1, limits[key]))


def _sources(
    name: str, config: Any, renames: Mapping[str, str], cameras: Sequence[str] | None, options: Mapping[str, Any]
) -> dict[str, str]:
    """Our key for each of its features. Nothing is matched by order or by likeness."""
    sources = {}
    for feature in config.input_features:
        own, image = renames.get(feature, feature), feature in config.image_features
        camera = own.removeprefix(f"{OBS_IMAGES}.")
        if feature in options:
            source = str(options[feature])
        elif image and camera.startswith("empty_camera_"):
            continue  # The model fills it in.
        elif image and camera != own and (cameras is None or camera.removesuffix("_image") in cameras):
            source = camera
        elif not image and own == OBS_STATE:
            source = _STATE
        else:
            example = (cameras[0] if cameras else "CAMERA") if image else _STATE
            raise InputError(
                f"{name} reads {feature}, and nothing here has that name. Say what to feed it, as in "
                f"'{name}?{feature}={example}'. Its features: {', '.join(config.input_features)}. The task's cameras: "
                f"{', '.join(cameras or ['unknown'])}."
            )
        if image and source == _UNUSED:
            if config.type != "smolvla":
                raise InputError(f"{name} needs an image for {feature}. Only SmolVLA can leave a camera out.")
        elif image:
            sources[feature] = f"{source.removesuffix('_image')}_image"
        else:
            sources[feature] = one_of(f"source for {feature} of {name}", source, [_STATE])
    taken = list(sources.values())
    if len(set(taken)) < len(taken) or (config.image_features and set(taken) <= {_STATE}):
        raise InputError(f"Each feature of {name} needs a source of its own, and one a camera; not {sources}.")
    return sources


def _image_size(
    name: str, config: Any, features: Mapping[str, tuple[int, ...]], options: Mapping[str, Any]
) -> ImageSize:
    shapes = [shape for feature, shape in features.items() if feature in config.image_features]
    resizes = config.type == "smolvla" and config.resize_imgs_with_padding is not None
    size = EnvConfig(image_size=options.get("image_size", shapes[0][-2:])).image_size
    if not (resizes and "image_size" in options) and set(shapes) != {(3, *image_shape(size))}:
        cure = f"Choose the size to render, as in '{name}?image_size=256'." if resizes else "Train it on such images."
        raise InputError(
            f"{name} reads images of shape {shapes}, and all of ours are {(3, *image_shape(size))}. {cure}"
        )
    return size
