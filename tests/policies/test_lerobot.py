"""SmolVLA and other LeRobot checkpoints, on the real LeRobot. The quick tests shrink SmolVLM2 to random weights."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from canon_gym import evaluate
from canon_gym.datasets.collect import collect
from canon_gym.errors import InputError, SetupError
from canon_gym.learning.loop import TrainingConfig
from canon_gym.learning.runtime import seeded
from canon_gym.policies.examples import Demonstrations
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext, noise_for
from canon_gym.policies.train import train_policy
from tests.policy_support import examples_of, predicted, unexplained
from tests.support import DEVELOPMENT_SEED

pytest.importorskip("lerobot")

import transformers
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

from canon_gym.policies import smolvla
from canon_gym.policies.lerobot_checkpoint import read_model

SMOLVLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
SMALL = {"chunk_size": 4, "n_action_steps": 3, "num_steps": 3, "resize_imgs_with_padding": [64, 64]}
SCENE, WRIST = "observation.images.agentview", "observation.images.robot0_eye_in_hand"
QUICK = {"episodes": 2, "seed": DEVELOPMENT_SEED, "max_steps": 5, "num_envs": 1}


def fine_tune(demos, out, base, steps=2, rate=1e-3, **settings):
    settings = {"base": str(base), **SMALL, **settings}
    return train_policy(
        demos, out, preset="smolvla", settings=settings, masks="sim", budget=TrainingConfig(steps, 16, rate)
    )


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    collect("CanonLift-ID", path := tmp_path_factory.mktemp("data") / "demos.hdf5", 1, image_size=32, noise=0)
    return path


@pytest.fixture(scope="module")
def trained(demos, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("smolvla"), transformers.AutoConfig.from_pretrained(SMOLVLM)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config.text_config.update({**sizes, "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16})
    config.vision_config.update({**sizes, "num_hidden_layers": 1})
    with seeded(0):
        transformers.SmolVLMForConditionalGeneration(config).save_pretrained(folder / "vlm")
    transformers.AutoProcessor.from_pretrained(SMOLVLM).save_pretrained(folder / "vlm")
    fine_tune(demos, folder / "p", folder / "vlm", steps=100, rate=1e-2, expert_width_multiplier=1.0)
    return folder / "p"


@pytest.fixture(scope="module")
def policy(trained):
    return load_policy(trained, "CanonLift")


@pytest.fixture(scope="module")
def examples(demos, tmp_path_factory):
    return examples_of(demos, tmp_path_factory.mktemp("cache"), masks="sim")


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def edit(folder, pattern, old, new):
    for path in folder.glob(pattern):
        path.write_text(path.read_text().replace(old, new))


def test_smolvla_learns_and_reads_the_instruction_whatever_the_batch(policy, examples):
    assert unexplained(policy, examples) < 0.7
    together = predicted(policy, examples, [0, 9, 20])
    assert together.shape == (3, 3, 7)
    np.testing.assert_allclose(together[1], predicted(policy, examples, [9])[0], atol=1e-4)
    assert not np.array_equal(together, predicted(policy, examples, [0, 9, 20], "open a box"))


def test_lerobot_alone_gives_the_same_actions(trained, policy, examples):
    model = get_policy_class("smolvla").from_pretrained(trained, strict=True).float()
    before, after = make_pre_post_processors(model.config, str(trained))
    seen = {key: rows[0] for key, rows in examples.observations(torch.tensor([9])).items()}
    frame = {key: seen[f"{key.rpartition('.')[2]}_image"].permute(2, 0, 1) / 255 for key in (SCENE, WRIST)}
    batch = before({**frame, "observation.state": seen["state"], "task": "lift the cube"})
    noise = torch.from_numpy(noise_for([StepContext(0, 0, 9, "")], (4, 7)))
    theirs = [after(model.select_action(batch, noise=noise))[0] for _ in range(3)]
    np.testing.assert_allclose(predicted(policy, examples, [9])[0], np.array(theirs), atol=1e-5)


def test_fine_tuning_starts_from_the_base_and_cached_tokens_change_nothing(demos, trained, tmp_path, monkeypatch):
    cached = fine_tune(demos, tmp_path / "cached", trained)
    monkeypatch.setattr(smolvla, "_encode_once", lambda model, batch_of, *_: batch_of)
    assert fine_tune(demos, tmp_path / "live", trained) == pytest.approx(cached, rel=1e-4)
    base, tuned = (safetensors.torch.load_file(p / "model.safetensors") for p in (trained, tmp_path / "cached"))
    moved = {key: (base[key] - tuned[key]).abs().max() for key in base}
    assert 0 < max(moved.values()) < 0.02
    assert not any(distance for key, distance in moved.items() if ".vlm." in key)


def test_a_foreign_checkpoint_needs_its_mapping_and_its_view(trained, policy, copy, examples):
    (copy / "canon_gym.json").unlink()
    edit(copy, "*.json", SCENE, "observation.images.top")
    with pytest.raises(InputError, match=rf"'{copy}\?observation.images.top=agentview'"):
        load_policy(copy, "CanonLift")
    spec = f"{copy}?observation.images.top=agentview"
    with pytest.raises(InputError, match="does not record the view"):
        evaluate("CanonLift-ID", spec, **QUICK)
    results = evaluate("CanonLift-ID", {"ours": policy, "theirs": spec}, view="l0", masks="sim", **QUICK)
    assert [(r["steps"], r["error"]) for r in results.episodes] == [(5, None)] * 4
    assert np.array_equal(predicted(load_policy(spec), examples, [9]), predicted(policy, examples, [9]))
    assert load_policy(f"{spec}&{WRIST}=none&image_size=48").inputs == {"cameras": ["agentview"], "image_size": 48}


def test_another_view_camera_or_scene_is_refused(trained, policy):
    with pytest.raises(InputError, match="trained with view='l0' and never saw 'rgb'"):
        evaluate("CanonLift-ID", policy, view="rgb")
    with pytest.raises(InputError, match="trained with cameras="):
        evaluate("CanonLift-ID", policy, cameras=["frontview"])
    with pytest.raises(InputError, match=f"{trained} was trained on the scene 'lift'"):
        load_policy(trained, "CanonOpenBox")


@pytest.mark.parametrize(
    ("pattern", "lost", "message"),
    [
        ("model.safetensors", None, r"model\.safetensors is damaged"),
        ("config.json", None, r"config\.json is damaged"),
        ("model.safetensors", "model.action_out_proj.bias", "action_out_proj.bias"),
        ("policy_preprocessor*.safetensors", "observation.state.std", "statistics mean and std of observation.state"),
        ("policy_postprocessor*.safetensors", "action.", "statistics mean and std of action"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(copy, pattern, lost, message):
    (path,) = copy.glob(pattern)
    if lost:
        tensors = safetensors.torch.load(path.read_bytes())
        safetensors.torch.save_file({key.replace(lost, f"so100.{lost}"): v for key, v in tensors.items()}, path)
    else:
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"(?s){copy}.*{message}"):
        load_policy(copy, "CanonLift")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "No tensor was read"),
        ({"model.b.bias": None}, "lacks model.b.bias"),
        ({"model.b.bias": torch.ones(3)}, "size mismatch"),
        ({"model.c.bias": torch.ones(2)}, "no place for model.c.bias"),
        ({}, None),
    ],
)
def test_pi0_is_refused_unless_every_weight_loads(tmp_path, monkeypatch, change, message):
    """Its real loader, which only prints its errors, around a small network with tied weights."""
    from lerobot.policies.pi0 import configuration_pi0, modeling_pi0

    class Small(torch.nn.Module):
        def __init__(self, *_, **__):
            super().__init__()
            self.a, self.b = torch.nn.Linear(2, 2, bias=False), torch.nn.Linear(2, 2)
            self.b.weight = self.a.weight

    monkeypatch.setattr(modeling_pi0, "PI0Pytorch", Small)
    if change is not None:
        tensors = {"model.a.weight": torch.ones(2, 2), "model.b.bias": torch.ones(2), **change}
        safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, tmp_path / "model.safetensors")
    config = configuration_pi0.PI0Config(device="cpu")
    if message:
        with pytest.raises(InputError, match=f"(?s)did not load completely.*{message}"):
            read_model(tmp_path, config)
    else:
        model = read_model(tmp_path, config)
        assert all((weights == 1).all() for weights in model.parameters())
        assert (type(model), model.training) == (modeling_pi0.PI0Policy, False)


def test_missing_weights_give_one_message_and_no_other_model(demos, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SetupError, match=r"Cannot get lerobot/smolvla_base.*hf auth login"):
        train_policy(demos, tmp_path / "p", preset="smolvla", view="rgb")
    with pytest.raises(SetupError, match="Cannot get lerobot/smolvla_base"):
        load_policy("lerobot/smolvla_base", "CanonLift")
    with pytest.raises(InputError, match="three channels"):
        train_policy(demos, tmp_path / "p", preset="smolvla", view="s2", masks="sim", depth="sim")
    assert not list(tmp_path.glob("p*"))


def test_a_hub_name_loads_through_the_hubs_cache(trained, policy, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shutil.copytree(trained, tmp_path / "models--someone--lift" / "snapshots" / ("0" * 40))
    (refs := tmp_path / "models--someone--lift" / "refs").mkdir()
    (refs / "main").write_text("0" * 40)
    assert load_policy("someone/lift", "CanonLift").about == policy.about


def test_a_lora_adapter_is_applied_to_its_base(trained, policy, copy, examples):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(target_modules=["action_out_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(get_policy_class("smolvla").from_pretrained(trained), lora)
    adapted.peft_config["default"].base_model_name_or_path = str(trained)
    adapted.save_pretrained(copy)
    (copy / "model.safetensors").unlink()
    assert not np.allclose(predicted(load_policy(copy), examples, [9]), predicted(policy, examples, [9]), atol=1e-3)
    tensors = safetensors.torch.load((path := copy / "adapter_model.safetensors").read_bytes())
    safetensors.torch.save_file({key: values for key, values in tensors.items() if "lora_B" not in key}, path)
    with pytest.raises(InputError, match="missing adapter keys"):
        load_policy(copy)


def test_another_kind_runs_one_episode_at_a_time_and_its_action_must_fit(tmp_path):
    def act(folder, action):
        inputs = {"observation.state": PolicyFeature(FeatureType.STATE, (8,))}
        inputs[SCENE] = PolicyFeature(FeatureType.VISUAL, (3, 32, 48))
        config = make_policy_config(
            "act", device="cpu", input_features=inputs, pretrained_backbone_weights=None, dim_model=16, n_heads=2,
            output_features={"action": PolicyFeature(FeatureType.ACTION, (action,))}, chunk_size=3, n_action_steps=3,
            dim_feedforward=16, n_encoder_layers=1, use_vae=False,
        )  # fmt: skip
        shapes = {"observation.state": 8, SCENE: (3, 1, 1), "action": action}
        statistics = {key: {"mean": torch.zeros(shape), "std": torch.ones(shape)} for key, shape in shapes.items()}
        for part in (get_policy_class("act")(config), *make_pre_post_processors(config, dataset_stats=statistics)):
            part.save_pretrained(folder)
        return folder

    def ask(step, brightness):
        batch = {"state": np.zeros((1, 8)), "agentview_image": np.full((1, 32, 48, 3), brightness, np.uint8)}
        return policy.predict(batch, [StepContext(0, 0, step, "")])[0].tolist()

    policy = load_policy(act(tmp_path / "act", 6), "CanonLift")
    assert not policy.parallel_episodes
    first, queued = ask(0, 0), ask(1, 0)
    assert [ask(0, 0), ask(1, 255)] == [first, queued]
    assert ask(0, 255) != first
    with pytest.raises(InputError, match="action of act has 6 values, and that of CanonLift has 7"):
        evaluate("CanonLift-ID", {"act": policy}, view="rgb", **QUICK)


@pytest.mark.slow
def test_the_real_smolvlm_fine_tunes_and_plays(demos, tmp_path):
    fine_tune(demos, tmp_path / "p", SMOLVLM, num_vlm_layers=2, expert_width_multiplier=0.25)
    assert json.loads((tmp_path / "p" / "config.json").read_text())["vlm_model_name"] == SMOLVLM
    assert evaluate("CanonLift-ID", tmp_path / "p", **QUICK).summary["errors"] == 0


def test_each_example_brings_its_own_demonstrations_instruction(tmp_path):
    collect("CanonChoose-ID", data := tmp_path / "demos.hdf5", 3, image_size=16, noise=0)
    source, examples = Demonstrations(data, view="rgb"), examples_of(data, tmp_path, view="rgb")
    said = [each.attributes["instruction"] for each in source.dataset.demonstrations([])]
    batch_of, ends = smolvla._batches(dict, source, examples, 1), torch.tensor(source.lengths.cumsum())
    assert len(set(said)) > 1
    assert batch_of(ends - 1)["task"] == batch_of(ends - torch.tensor(source.lengths))["task"] == said
