"""`protocol=lerobot-libero`, against LeRobot's own LIBERO code around small networks with random weights."""

import importlib
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext

pytest.importorskip("lerobot")

from lerobot.configs import FeatureType, PolicyFeature
from lerobot.envs.configs import LiberoEnvConfig
from lerobot.envs.factory import make_env_pre_post_processors
from lerobot.envs.utils import prepare_canonical_observation
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

from canon_gym.policies.lerobot_libero import LiberoProcessing
from canon_gym.policies.lerobot_policy import _sources

IMAGE, IMAGE2, STATE = "observation.images.image", "observation.images.image2", "observation.state"


@pytest.fixture
def lerobots_inputs(monkeypatch):
    """What `lerobot-eval` makes of a raw observation. LIBERO cannot be installed beside this robosuite."""
    for name in ("libero", "libero.libero", "libero.libero.envs"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    module = importlib.import_module("lerobot.sim.integrations.libero")
    del sys.modules[module.__name__]

    def inputs(raw):
        state = {"eef": {"pos": raw["robot0_eef_pos"], "quat": raw["robot0_eef_quat"]}}
        state["gripper"] = {"qpos": raw["robot0_gripper_qpos"]}
        pixels = {"image": raw["agentview_image"], "image2": raw["robot0_eye_in_hand_image"]}
        found = module.canonical_observation({"pixels": pixels, "robot_state": state})
        return {**prepare_canonical_observation({key: values[None] for key, values in found.items()}), "task": ["go"]}

    return inputs


def observations(count, size=32):
    """robosuite's raw observation, and ours as a batch."""
    rng = np.random.default_rng(0)
    for quaternion in [np.array([0, 0, 0, 1.0]), *Rotation.random(count - 1, rng).as_quat()]:
        raw = {"robot0_eef_pos": rng.random(3), "robot0_eef_quat": quaternion, "robot0_gripper_qpos": rng.random(2)}
        images = {
            f"{c}_image": rng.integers(0, 256, (size, size, 3), np.uint8) for c in ("agentview", "robot0_eye_in_hand")
        }
        ours = {**raw, "state": np.zeros(8, np.float32), **{key: image[::-1] for key, image in images.items()}}
        yield raw | images, {key: values[None] for key, values in ours.items()}


def config_of(kind, images=(IMAGE, IMAGE2), state=8, action=7, **settings):
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, 256, 256)) for key in images}
    inputs[STATE] = PolicyFeature(FeatureType.STATE, (state,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action,))}
    return make_policy_config(kind, device="cpu", input_features=inputs, output_features=outputs, **settings)


def saved_act(folder, **features):
    config = config_of(
        "act", **features, pretrained_backbone_weights=None, dim_model=16, n_heads=2, chunk_size=4, n_action_steps=4,
        dim_feedforward=16, n_encoder_layers=1, use_vae=False,
    )  # fmt: skip
    shapes = {key: f.shape for key, f in (config.input_features | config.output_features).items()}
    shapes |= dict.fromkeys(config.image_features, (3, 1, 1))
    statistics = {key: {"mean": torch.rand(shape), "std": torch.rand(shape) + 1} for key, shape in shapes.items()}
    parts = get_policy_class("act")(config).eval(), *make_pre_post_processors(config, dataset_stats=statistics)
    for part in parts:
        part.save_pretrained(folder)
    return parts


def test_a_checkpoint_acts_as_under_lerobot_eval(tmp_path, lerobots_inputs):
    model, before, after = saved_act(tmp_path)
    declared = load_policy(f"{tmp_path}?protocol=lerobot-libero").inputs
    assert (declared["image_size"], declared["eval_protocol"], declared["view"]) == (360, "lerobot", "rgb")
    policy = load_policy(f"{tmp_path}?protocol=lerobot-libero&image_size=32&n_action_steps=2")
    model.config.n_action_steps = 2
    model.reset()
    for step, (raw, ours) in enumerate(observations(5)):
        (action,) = policy.predict(ours, [StepContext(0, 0, step, "go")])
        assert action.tobytes() == after(model.select_action(before(lerobots_inputs(raw))))[0].numpy().tobytes()
    assert policy.about["protocol"] == "lerobot-libero"
    with pytest.raises(InputError, match="for LIBERO's tasks, and CanonLift is none"):
        evaluate("CanonLift-ID", policy)


def test_a_feature_or_state_that_libero_lacks_is_refused(tmp_path):
    saved_act(tmp_path, images=(IMAGE, "observation.images.wrist"), state=9)
    spec = f"{tmp_path}?protocol=lerobot-libero"
    for options, message in [
        ("", "reads observation.images.wrist, and nothing here has that name"),
        ("&observation.images.wrist=frontview", "Unknown source"),
        ("&observation.images.wrist=robot0_eye_in_hand", r"state of shape \(9,\).* gives 8"),
    ]:
        with pytest.raises(InputError, match=message):
            load_policy(spec + options)


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [("pi05", {"empty_cameras": 1}, {}), ("xvla", {"state": 9, "action": 20}, {"control_mode": "absolute"})],
)
def test_each_kind_gets_its_env_processors(kind, settings, options, lerobots_inputs):
    config = config_of(kind, **settings)
    config.validate_features()
    processing = LiberoProcessing(kind, config, options)
    sources = _sources(kind, config, {}, None, processing.named_sources({}))
    processing.check(sources, {key: feature.shape for key, feature in config.input_features.items()})
    before, after = make_env_pre_post_processors(LiberoEnvConfig(), config)
    for raw, ours in observations(50, size=4):
        found, wanted = processing.features(ours, sources, ["go"]), before(lerobots_inputs(raw))
        assert found.keys() == wanted.keys()
        assert all(found[k].numpy().tobytes() == v.numpy().tobytes() for k, v in wanted.items() if torch.is_tensor(v))
    actions = torch.rand(1, *config.action_feature.shape)
    assert torch.equal(processing.command(actions), after({"action": actions})["action"])
    assert processing.action_size(config.action_feature.shape) == 7
    assert ("controller" in processing.inputs) == bool(options)
    if options:
        with pytest.raises(InputError, match="control_mode=absolute or control_mode=relative"):
            LiberoProcessing(kind, config, {})
