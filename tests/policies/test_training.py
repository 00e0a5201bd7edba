"""Datasets, policy training and checkpoints."""

import importlib.util
import json
import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from canon_gym import Canonicalizer, evaluate
from canon_gym.datasets import robomimic
from canon_gym.datasets.collect import collect
from canon_gym.datasets.robomimic import Dataset
from canon_gym.errors import CanonError, InputError
from canon_gym.files import BUNDLED
from canon_gym.learning import checkpoint, loop
from canon_gym.learning.loop import TrainingConfig, fit
from canon_gym.learning.muon import orthogonal
from canon_gym.learning.runtime import check_batch, seeded
from canon_gym.learning.workspace import Workspace
from canon_gym.policies.compact import _patched
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext
from canon_gym.policies.train import train_policy
from canon_gym.seeding import EVALUATION_SEEDS
from tests.policy_support import examples_of, predicted, unexplained
from tests.support import ROOT, cli_here, same, stock_lift

TINY = TrainingConfig(3, 4, 1e-3)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "demos.hdf5"
    cli_here("collect", "CanonLift-ID", "--episodes", 11, "--image-size", 32, "--out", path)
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


def test_training_images_equal_the_live_ones(demos, make, tmp_path):
    env = make(view="l1", masks="sim", depth="sim", image_size=32)
    examples = examples_of(demos, tmp_path, view="l1", masks="sim", depth="sim")
    with h5py.File(demos) as file:
        observation, _ = env.reset(seed=file["data/demo_0"].attrs["seed"])
        for step, action in enumerate(file["data/demo_0/actions"]):
            assert same(observation, {k: v[0] for k, v in examples.observations(torch.tensor([step])).items()})
            observation = env.step(action)[0]


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_training_learns_the_experts_actions(demos, tmp_path, device):
    view = {"view": "s2", "masks": "sim", "depth": "sim"}
    train_policy(demos, tmp_path / "p", **view, budget=TrainingConfig(300, 32, 8e-3), device=device)
    policy = load_policy(tmp_path / "p", "CanonLift", device)
    assert policy.inputs | {"cameras": 0} == {**view, "cameras": 0, "image_size": 32, "renderer": "fast"}
    assert unexplained(policy, examples_of(demos, tmp_path, **view)) < 0.3


@pytest.mark.parametrize("mixed", [False, True])
def test_a_stopped_training_resumes_to_the_same_weights(tmp_path, monkeypatch, mixed):
    def train(path, stop_at=None):
        def loss():
            calls.append(None)
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            return network(torch.randn(4, 3, 5, 5)).square().mean()

        with seeded(0):
            network, calls = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)), []
            network.to(memory_format=torch.channels_last)
            options = {"ema": 0.9, "mixed_precision": True} if mixed else {"orthogonal": [network[0].weight]}
            final = fit(network, loss, TrainingConfig(12, 4, 0.1), "", resume=path, **options)
        return final, network.state_dict(), len(calls)

    def cut_short(tensors, path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    loss, weights, _ = train(None)
    with pytest.raises(KeyboardInterrupt):
        train(path := tmp_path / "snapshot", stop_at=6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(safetensors.torch, "save_file", cut_short)
        train(path)
    resumed_loss, resumed_weights, steps = train(path)
    assert (resumed_loss, steps) == (loss, 7)
    assert same(weights, resumed_weights)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{path} is damaged"):
        train(path)


@given(st.integers(0, 100), st.integers(1, 12), st.integers(1, 12))
def test_an_orthogonal_step_keeps_the_directions_and_evens_their_sizes(seed, rows, columns):
    generator = torch.Generator().manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns, generator=generator), full_matrices=False)
    sizes = 50 * (0.1 + torch.rand(len(right), generator=generator))
    after = left.T @ orthogonal(left * sizes @ right) @ right.T
    torch.testing.assert_close(after, after.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < after.diag().min() <= after.diag().max() < 1.3


@pytest.mark.once
def test_a_checkpoint_of_0_1_0_still_opens_the_box():
    (episode,) = evaluate("CanonOpenBox-ID", str(ROOT / "tests" / "data" / "policy-0.1.0"), episodes=1).episodes
    assert episode["success"]


def test_a_checkpoint_of_0_2_0_acts_as_it_did():
    policy = load_policy(ROOT / "tests" / "data" / "policy-0.2.0", "CanonLift")
    image = np.random.default_rng(0).integers(0, 256, (1, 84, 84, 3), np.uint8)
    batch = {"state": np.array([[0, 0, 0.9, 1, 0, 0, 0, 0.05]])} | {
        f"{c}_image": image for c in policy.inputs["cameras"]
    }
    recorded = [0.13461, 0.09016, -0.07255, -0.00096, 0.01727, -0.04282, -0.02861]
    np.testing.assert_allclose(policy.predict(batch, [StepContext(0, 0, 0, "")])[0][0], recorded, atol=2e-5)


def test_an_image_only_policy_ignores_the_state(demos, tmp_path):
    train_policy(demos, tmp_path / "p", view="rgb", settings={"image_only": True}, budget=TINY)
    policy, examples = load_policy(tmp_path / "p"), examples_of(demos, tmp_path, view="rgb")
    before = predicted(policy, examples, [0])
    examples.states += 1
    assert np.array_equal(before, predicted(policy, examples, [0]))


def test_the_moving_average_trails_the_weights_and_frozen_ones_stay():
    def train(**options):
        module = torch.nn.ParameterList([torch.zeros(()), torch.nn.Parameter(torch.ones(()), requires_grad=False)])
        fit(module, lambda: -module[0] * module[1], TrainingConfig(200, 2, 0.01), "", constant_rate=True, **options)
        return [parameter.item() for parameter in module]

    assert train(weight_decay=0) == pytest.approx([2, 1], abs=1e-3)
    # On a ramp, an average of decay d trails by d / (1 - d) steps.
    assert train(weight_decay=0, ema=0.8) == pytest.approx([2 - 4 * 0.01, 1], abs=1e-3)
    with pytest.raises(CanonError, match="diverged"):
        module = torch.nn.Linear(1, 1)
        fit(module, lambda: module.bias.sum() * torch.nan, TINY, "")


def test_the_same_call_resumes_and_another_is_refused(demos, tmp_path, monkeypatch):
    def train(name, **changes):
        train_policy(demos, tmp_path / name, **{"masks": "sim", "budget": TINY, "device": "cpu", **changes})
        return load_policy(tmp_path / name).about["sha256"]

    def stop(*arguments):
        with ThreadPoolExecutor(1) as other, pytest.raises(InputError, match="Another process is writing"):
            other.submit(train, "stopped").result()
        raise KeyboardInterrupt

    whole = train("whole")
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", stop)
        train("stopped")
    with pytest.raises(InputError, match=r"stopped\.partial holds an unfinished training with seed=0, not 1"):
        train("stopped", seed=1)
    monkeypatch.setattr(Canonicalizer, "episode", None)  # The images are on disk already.
    assert train("stopped") == whole
    assert sorted(path.name for path in tmp_path.iterdir()) == ["stopped", "whole"]


def test_images_stream_through_a_file(tmp_path):
    blocks = (np.full((10, 100_000), index, np.uint8) for index in range(40))
    tracemalloc.start()
    try:
        array = Workspace(tmp_path).array("pictures", 400, blocks)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 8
    assert array[::10, -1].tolist() == list(range(40))
    del array
    os.truncate(tmp_path / "pictures.npy", 10**6)
    with pytest.raises(InputError, match=r"pictures\.npy is damaged"):
        Workspace(tmp_path).array("pictures", 400, [])


def test_recolouring_repaints_half_of_the_examples_anew_and_their_frames_alike(demos, tmp_path):
    examples = examples_of(demos, tmp_path, view="rgb", recolour=True)
    with seeded(0):
        # At a demonstration's first step, both frames are the same one.
        images = examples.observations(torch.zeros(64, dtype=torch.long), frames=2)["agentview_image"].float()
    plain = examples_of(demos, tmp_path, view="rgb").observations(torch.zeros(1, dtype=torch.long))["agentview_image"]
    assert (images[32:] == plain).all()
    table = images[:32, :, 24:28, 4:8].mean(dim=(2, 3))
    assert table[:, 0].std(dim=0).min() > 40
    assert (table[:, 0] - table[:, 1]).abs().median() < 5
    with pytest.raises(InputError, match="Recolouring is for raw images"):
        train_policy(demos, tmp_path / "p", view="l0", recolour=True)


def test_a_file_of_canonical_images_and_absolute_actions_is_taken_as_it_is(copy, tmp_path):
    controller = {"type": "OSC_POSE", "input_type": "absolute"}
    with h5py.File(copy, "a") as file:
        about = json.loads(file["data"].attrs["canon_gym"]) | {"view": "l0", "masks": "sim", "controller": controller}
        file["data"].attrs["canon_gym"] = json.dumps(about)
        for demo in file["data"].values():
            demo["actions"][...] = demo["actions"][()] + 5
            for key in ["expert_actions", *(f"obs/{key}" for key in demo["obs"] if key.endswith(("labels", "depth")))]:
                del demo[key]
        first = file["data/demo_0/obs/agentview_image"][0]
    with pytest.raises(InputError, match="already rendered with view='l0', not 'l1'"):
        train_policy(copy, tmp_path / "p", view="l1")
    train_policy(copy, tmp_path / "p", budget=TINY)
    policy = load_policy(tmp_path / "p")
    assert [policy.inputs[key] for key in ("view", "masks", "controller")] == ["l0", "sim", controller]
    batch = {key: rows.numpy() for key, rows in examples_of(copy, tmp_path).observations(torch.tensor([0])).items()}
    assert np.array_equal(batch["agentview_image"][0], first)
    (chunk,) = policy.predict(batch, [StepContext(0, 0, 0, "")])
    assert 4 <= chunk.min() <= chunk.max() <= 6


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"preset": "act"}, "Valid: compact, fmp, diffusion, smolvla"),
        ({"settings": {"depth": 3}}, "Unknown setting 'depth'. Valid: chunk"),
        ({"preset": "fmp", "settings": {"image_only": "no"}}, "image_only takes a value such as false"),
        ({"preset": "fmp", "settings": {"chunk": 10}}, "multiple of 4"),
        ({"preset": "fmp", "settings": {"played": 17}}, "played must be a whole number from 1 to 16"),
        ({"preset": "fmp", "settings": {"image_only": True}, "blind": True}, "sees nothing"),
    ],
)
def test_a_wrong_setting_is_named_and_leaves_nothing(demos, tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        train_policy(demos, tmp_path / "p", masks="sim", **keywords)
    assert not list(tmp_path.iterdir())


def test_a_seed_fixes_the_weights(demos, tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        train_policy(demos, tmp_path / name, view="rgb", recolour=True, budget=TINY, seed=seed, device="cpu")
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
        config.write_text(json.dumps(json.loads(config.read_text()) | {"format": 99}) if damage == "newer" else "")
    with pytest.raises(InputError, match=f"(?s){folder}.*{message}"):
        load_policy(folder, "CanonLift")


def test_a_segmenter_is_not_a_policy_and_wrong_images_are_refused():
    with pytest.raises(InputError, match="holds a segmenter"):
        load_policy(BUNDLED / "lift" / "segmenter")
    policy = load_policy("bundled:fmp-l0", "CanonLift")
    images = {f"{camera}_image": np.zeros((1, 64, 64, 3), np.uint8) for camera in policy.inputs["cameras"]}
    with pytest.raises(InputError, match=r"agentview_image.*\(84, 84, 3\)"):
        policy.predict({"state": np.zeros((1, 8)), **images}, [StepContext(0, 0, 0, "")])


def test_the_bundle_is_within_its_size():
    assert sum(path.stat().st_size for path in BUNDLED.rglob("*")) < 30e6


def test_a_patch_is_one_rectangle_of_other_images():
    images = torch.arange(100, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 20, 30, 3).contiguous()
    with seeded(0):
        changed = (_patched(images, 0.7) != images).all(dim=3)
    assert 55 < changed.any(dim=(1, 2)).sum() < 85
    assert torch.equal(changed, changed.any(dim=2, keepdim=True) & changed.any(dim=1, keepdim=True))
    assert changed.float().mean(dim=(1, 2)).max() <= 0.4


def test_non_square_images_train_from_paths_given_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    collect("CanonLift-ID", "~/d.hdf5", 1, image_size=(32, 48))
    assert next(Dataset("~/d.hdf5").read(["obs/agentview_image"]))["obs/agentview_image"].shape[1:] == (32, 48, 3)
    small = {"pretrained": False, "stages": 1, "widths": [8]}
    for preset, settings in [("compact", {}), *([("fmp", small)] if importlib.util.find_spec("timm") else [])]:
        train_policy("~/d.hdf5", f"~/{preset}", preset=preset, settings=settings, masks="sim", budget=TINY)
        assert json.loads((tmp_path / preset / "config.json").read_text())["inputs"]["image_size"] == [32, 48]


def test_a_batch_that_cannot_fit_is_refused_with_the_limit():
    with pytest.raises(InputError, match=r"The limit is \d+ examples"):
        check_batch(2**16, 2 * 2048**2, torch.device("cpu"))
