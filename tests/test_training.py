"""Datasets, policy training and checkpoints."""

import json
import shutil

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from support import cli, stock_lift

from canon_gym import Canonicalizer
from canon_gym.datasets import robomimic
from canon_gym.datasets.collect import collect
from canon_gym.datasets.robomimic import Dataset
from canon_gym.errors import InputError
from canon_gym.files import BUNDLED
from canon_gym.learning.loop import Budget
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Turn
from canon_gym.policies.train import _examples, train_policy
from canon_gym.seeding import EVALUATION_SEEDS

TINY = Budget(3, 4, 1e-3)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "demos.hdf5"
    cli("collect", "CanonLift-ID", "--episodes", 11, "--image-size", 32, "--out", path)
    return path


@pytest.fixture
def copy(demos, tmp_path):
    return shutil.copyfile(demos, tmp_path / "copy.hdf5")


def test_the_file_has_robomimics_layout(demos):
    with h5py.File(demos) as file:
        data = file["data"]
        assert data.attrs["total"] == sum(demo.attrs["num_samples"] for demo in data.values())
        for demo in data.values():
            steps = demo.attrs["num_samples"]
            assert demo["actions"].shape == (steps, 7)
            assert demo["states"].shape == (steps, 32)
            assert demo["obs/agentview_image"].shape == (steps, 32, 32, 3)
            assert demo["dones"][()].tolist() == demo["rewards"][()].tolist() == [0] * (steps - 1) + [1]
            assert demo.attrs["seed"] >= EVALUATION_SEEDS
    assert Dataset(demos).names == [f"demo_{index}" for index in range(11)]


def test_stock_robosuite_replays_a_demonstration(demos):
    with h5py.File(demos) as file:
        demo = file["data/demo_0"]
        env = stock_lift(**json.loads(file["data"].attrs["env_args"])["env_kwargs"])
        env.reset_from_xml_string(demo.attrs["model_file"])
        env.sim.set_state_from_flattened(demo["states"][0])
        env.robots[0].part_controllers["right"].update_initial_joints(demo["states"][0, 1:8])
        for action in demo["actions"][:-1]:
            env.step(action)
        np.testing.assert_allclose(env.sim.data.qpos, demo["states"][-1, 1:17], atol=1e-3)


def test_training_pictures_equal_the_live_ones(demos, make):
    env, dataset = make(view="l1", masks="sim", depth="sim", image_size=32), Dataset(demos)
    pictures, states, _ = _examples(dataset, Canonicalizer("l1", "sim", "sim", cameras=dataset.about["cameras"]))
    with h5py.File(demos) as file:
        observation, _ = env.reset(seed=file["data/demo_0"].attrs["seed"])
        for step, action in enumerate(file["data/demo_0/actions"]):
            assert np.array_equal(observation["robot0_eye_in_hand_image"], pictures[1, step])
            assert np.array_equal(observation["state"], states[step])
            observation = env.step(action)[0]


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_training_learns_the_experts_actions(demos, tmp_path, device):
    train_policy(
        demos, tmp_path / "p", view="s2", masks="sim", depth="sim", budget=Budget(500, 32, 2e-3), device=device
    )
    policy = load_policy(tmp_path / "p", "CanonLift", device)
    assert policy.inputs | {"cameras": 0} == {
        "view": "s2", "masks": "sim", "depth": "sim", "cameras": 0, "image_size": 32, "renderer": "fast",
    }  # fmt: skip
    cameras = policy.inputs["cameras"]
    pictures, states, chunks = _examples(Dataset(demos), Canonicalizer("s2", "sim", "sim", cameras=cameras))
    batch = {"state": states, **{f"{camera}_image": p for camera, p in zip(cameras, pictures, strict=True)}}
    predicted = np.array(policy.predict(batch, [Turn(0, 0, step, "") for step in range(len(states))]))
    assert np.square(predicted - chunks).mean() < 0.3 * chunks.var(axis=(0, 1)).mean()


def test_a_seed_fixes_the_weights(demos, tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        train_policy(demos, tmp_path / name, view="rgb", budget=TINY, seed=seed, device="cpu")
    a, b, c = (load_policy(tmp_path / name).about["sha256"] for name in "abc")
    assert a == b != c


def test_splits_and_damaged_files_are_named(copy, tmp_path):
    with h5py.File(copy, "a") as file:
        file["mask/train"] = np.array([b"demo_10", b"demo_2"])
        del file["data/demo_2/obs"]
    assert Dataset(copy, "train").names == ["demo_2", "demo_10"]
    with pytest.raises(InputError, match="Valid: train"):
        Dataset(copy, "valid")
    with pytest.raises(InputError, match="lacks data/demo_2/obs/"):
        train_policy(copy, tmp_path / "p", view="rgb", budget=TINY)
    copy.write_bytes(copy.read_bytes()[:10_000])
    with pytest.raises(InputError, match="cut short"):
        Dataset(copy)


def test_nothing_is_overwritten_or_left_half_written(copy, tmp_path):
    before = copy.read_bytes()
    with pytest.raises(InputError, match="exists"):
        collect("CanonLift-ID", copy, 1)
    with pytest.raises(InputError, match="exists"):
        train_policy(copy, tmp_path, budget=TINY)

    def interrupted():
        yield robomimic.Demonstration({"actions": np.zeros((2, 7))})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        robomimic.write(tmp_path / "new.hdf5", interrupted(), {}, {})
    assert list(tmp_path.iterdir()) == [copy]
    assert copy.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("truncated", "damaged"),
        ("statistics", "action_scale.mean"),
        ("newer", "Upgrade"),
        ("empty", "not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(tmp_path, damage, message):
    folder = shutil.copytree(BUNDLED / "lift" / "fmp-l0", tmp_path / "p")
    weights, config = folder / "model.safetensors", folder / "config.json"
    if damage == "truncated":
        weights.write_bytes(weights.read_bytes()[:-100])
    elif damage == "statistics":
        tensors = safetensors.torch.load(weights.read_bytes())
        safetensors.torch.save_file({k: v for k, v in tensors.items() if k != "action_scale.mean"}, weights)
    else:
        config.write_text(config.read_text().replace('"format": 1', '"format": 99') if damage == "newer" else "")
    with pytest.raises(InputError, match=f"(?s){folder}.*{message}"):
        load_policy(folder, "CanonLift")


def test_a_segmenter_is_not_a_policy_and_wrong_pictures_are_refused():
    with pytest.raises(InputError, match="holds a segmenter"):
        load_policy(BUNDLED / "lift" / "segmenter")
    policy = load_policy("bundled:fmp-l0", "CanonLift")
    pictures = {f"{camera}_image": np.zeros((1, 64, 64, 3), np.uint8) for camera in policy.inputs["cameras"]}
    with pytest.raises(InputError, match=r"agentview_image.*\(84, 84, 3\)"):
        policy.predict({"state": np.zeros((1, 8)), **pictures}, [Turn(0, 0, 0, "")])


def test_the_bundle_is_within_its_size():
    assert sum(path.stat().st_size for path in BUNDLED.rglob("*")) < 30e6
