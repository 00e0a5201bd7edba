"""The paths that only a GPU takes. The other tests with a `device` run on CUDA too, where there is one."""

import json

import numpy as np
import pytest
import torch

import canon_gym
from canon_gym.datasets.collect import collect
from canon_gym.learning import loop
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception.train import train_segmenter
from canon_gym.policies.load import load_policy
from canon_gym.policies.train import train_policy
from tests.policy_support import examples_of, predicted, unexplained
from tests.support import DEVELOPMENT_SEED

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
S2 = {"view": "s2", "masks": "sim", "depth": "sim"}


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    collect("CanonLift-ID", path := tmp_path_factory.mktemp("data") / "demos.hdf5", 3, noise=0)
    return path


def test_a_vector_env_sees_what_it_sees_on_the_cpu(make):
    seen = [make(num_envs=4, view="l1", device=device).reset(seed=DEVELOPMENT_SEED)[0] for device in ("cpu", "cuda")]
    for key, values in seen[0].items():
        assert (np.abs(values.astype(float) - seen[1][key]) > 2).mean() < 2e-3, key


def test_the_bundled_policy_succeeds_as_on_the_cpu():
    options = {"episodes": 16, "seed": DEVELOPMENT_SEED}
    cpu, cuda = (
        canon_gym.evaluate("CanonLift-ID", "bundled:fmp-l0", device=name, **options) for name in ("cpu", "cuda")
    )
    assert sum(episode["success"] for episode in cuda.episodes) >= 15
    assert sum(abs(a["steps"] - b["steps"]) <= 2 for a, b in zip(cpu.episodes, cuda.episodes, strict=True)) >= 14


def test_a_users_module_gets_the_same_noise_whatever_the_number_of_envs():
    class Noisy:
        view, image_size, parallel_episodes = "rgb", 16, True

        def __call__(self, observation):
            drawn.append(torch.randn(2, 7, device="cuda"))
            return drawn[-1]

    runs = []
    for num_envs in (1, 3):
        drawn = []
        canon_gym.evaluate("CanonLift-ID", Noisy(), episodes=3, max_steps=4, num_envs=num_envs)
        runs.append({tuple(noise.flatten().tolist()) for noise in drawn})
    assert runs[0] == runs[1] and len(runs[0]) >= 6


@pytest.mark.parametrize(
    "options", [{"view": "rgb", "recolour": True}, {"view": "l0", "settings": {"patched": 0.5}}, {"blind": True}]
)
def test_the_compact_policy_trains_with_each_augmentation(demos, tmp_path, options):
    short, long = (
        train_policy(demos, tmp_path / str(steps), budget=TrainingConfig(steps, 32, 8e-3), device="cuda", **options)
        for steps in (2, 300)
    )
    assert long < short / 2


@pytest.mark.parametrize("preset", ["fmp", "diffusion"])
def test_the_resnet_policies_learn_in_half_precision(demos, tmp_path, preset):
    pytest.importorskip("timm"), pytest.importorskip("diffusers")
    narrow = {"stages": 1, "resolution": 32, "widths": [16, 16], "chunk": 8, "played": 4, "pretrained": False}
    train_policy(
        demos, tmp_path / "p", preset=preset, settings=narrow, budget=TrainingConfig(250, 16, 6e-3), device="cuda", **S2
    )
    examples, (cpu, cuda) = (
        examples_of(demos, tmp_path, **S2),
        (load_policy(tmp_path / "p", device=d) for d in ("cpu", "cuda")),
    )
    assert unexplained(cuda, examples) < 0.7
    np.testing.assert_allclose(predicted(cuda, examples, [0, 9]), predicted(cpu, examples, [0, 9]), atol=0.03)


def test_a_stopped_training_under_a_cuda_graph_resumes(demos, tmp_path, monkeypatch):
    def stop_after(snapshot, step):
        save(snapshot, step)
        if step == 100:
            raise KeyboardInterrupt

    options, save = {"budget": TrainingConfig(300, 32, 8e-3), "device": "cuda", **S2}, loop.Snapshot.save
    whole = train_policy(demos, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SNAPSHOT_SECONDS", 0)
        patch.setattr(loop.Snapshot, "save", stop_after)
        train_policy(demos, tmp_path / "p", **options)
    assert train_policy(demos, tmp_path / "p", **options) == pytest.approx(whole, rel=0.3)


def test_a_segmenter_learns_and_opens_on_the_cpu(tmp_path):
    train_segmenter("CanonLift", tmp_path / "s", frames=480, budget=TrainingConfig(600, 32, 1e-2), device="cuda")
    scores = canon_gym.score_perception("CanonLift-ID", masks=tmp_path / "s", episodes=2, seed=DEVELOPMENT_SEED)
    assert min(scores["rows"][0][f"iou_{part}"] for part in ("robot", "target")) > 0.8, json.dumps(scores["rows"][0])
