"""What `lerobot-eval --env.type=libero` does between the simulator and a checkpoint's own processors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PipelineFeatureType, PolicyFeature
from lerobot.envs.configs import LiberoEnvConfig
from lerobot.envs.factory import make_env_pre_post_processors
from lerobot.envs.utils import prepare_canonical_observation
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE

from canon_gym.config import EnvConfig
from canon_gym.errors import InputError, one_of
from canon_gym.policies import libero_inputs
from canon_gym.policies.libero_inputs import SCENE, WRIST

OPTIONS = ("image_size", "control_mode", "eval_protocol")
KEYS = {f"{SCENE}_image": f"{OBS_IMAGES}.image", f"{WRIST}_image": f"{OBS_IMAGES}.image2", "state": OBS_STATE}
"""LeRobot's name for each of our keys."""


class LiberoProcessing:
    def __init__(self, name: str, config: Any, options: Mapping[str, Any]) -> None:
        env = LiberoEnvConfig()
        self._name, self._features = name, list(config.input_features)
        self._before, self._after = make_env_pre_post_processors(env, config)
        if config.type == "xvla" and "control_mode" not in options:
            raise InputError(
                f"{name} is an X-VLA, and does not record whether its actions are poses. Add the option "
                "control_mode=absolute or control_mode=relative, as you would give --env.control_mode to lerobot-eval."
            )
        mode = one_of("control_mode", options.get("control_mode", env.control_mode), ("relative", "absolute"))
        size = EnvConfig(image_size=options.get("image_size", env.observation_height)).image_size
        self.inputs = libero_inputs.inputs(options.get("eval_protocol", "lerobot"), size, absolute=mode == "absolute")

    def named_sources(self, renames: Mapping[str, str]) -> dict[str, str]:
        """Our key for each feature that has one of the env's names, or had it in the training data."""
        ours = {theirs: key for key, theirs in KEYS.items()}
        found = {feature: ours.get(renames.get(feature, feature), ours.get(feature)) for feature in self._features}
        return {feature: key for feature, key in found.items() if key}

    def check(self, sources: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]]) -> None:
        (size,) = _transformed(self._before, PipelineFeatureType.OBSERVATION, OBS_STATE, FeatureType.STATE, (8,))
        for feature, key in sources.items():
            one_of(f"source for {feature} on LIBERO", key, KEYS)
            if key == "state" and shapes[feature] != (size,):
                raise InputError(
                    f"{self._name} reads a state of shape {shapes[feature]}, and LeRobot's LIBERO env gives {size} "
                    "values. It was trained on other data."
                )

    def action_size(self, shape: tuple[int, ...]) -> int:
        return _transformed(self._after, PipelineFeatureType.ACTION, ACTION, FeatureType.ACTION, shape)[0]

    def features(self, batch: Mapping[str, np.ndarray], sources: Mapping[str, str], instructions: list[str]) -> dict:
        """Entries that the checkpoint does not list are passed on, since some processors read them."""
        arrays = {KEYS[key]: values for key, values in libero_inputs.for_lerobot(batch).items()}
        processed = self._before({**prepare_canonical_observation(arrays), "task": instructions})
        taken = {*self._features, *(KEYS[key] for key in sources.values())}
        others = {key: values for key, values in processed.items() if key not in taken}
        return others | {feature: processed[KEYS[key]] for feature, key in sources.items()}

    def command(self, actions: torch.Tensor) -> torch.Tensor:
        return self._after({ACTION: actions})[ACTION]


def _transformed(pipeline: Any, side: Any, key: str, kind: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    features = {
        PipelineFeatureType.OBSERVATION: {},
        PipelineFeatureType.ACTION: {},
        side: {key: PolicyFeature(kind, shape)},
    }
    return tuple(pipeline.transform_features(features)[side][key].shape)
