"""CanonGraspYCB on the real ManiSkill, beyond what tests/tasks/test_contract.py asks of every task."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch

from canon_gym.envs.maniskill import library
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError, SetupError
from canon_gym.frames import PARTS, Label
from canon_gym.ood_variants import Recolor
from canon_gym.tasks.paper import grasp_ycb, grasp_ycb_batch
from tests.ood_variants.test_clutter import FEW, SCANS, assert_well_placed, needs_scans
from tests.support import DEVELOPMENT_SEED, same

TASK = TASKS["CanonGraspYCB"]
CHANNELS = ("image", "parts", "depth")


@pytest.fixture(scope="module")
def env():
    try:
        env = TaskEnv(TASK)
    except SetupError as error:
        pytest.skip(str(error))
    yield env
    env.close()


@pytest.fixture
def make_batch(env, make, monkeypatch):
    """The GPU batch, with ManiSkill's CPU back end in the GPU's place. That holds a single scene."""
    monkeypatch.setattr(grasp_ycb_batch, "make", lambda count, device, props: grasp_ycb.make(count, "cpu", props))
    return lambda variant, **keywords: make(TASK.env_id(variant), num_envs=1, backend="gpu", device="cpu", **keywords)


def play(env, seed, shifts=(), policy=None):
    """Whether the episode succeeded, and its states."""
    env.reset(seed=seed, options={"shifts": shifts})
    states = []
    for _ in range(TASK.horizon):
        success = env.step(policy() if policy else env.expert_action())[2]
        states.append(env.simulator.snapshot())
        if success:
            break
    return success, np.array(states)


def python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("VK_")} | variables
    command = [sys.executable, "-c", f"import sys, canon_gym, gymnasium as gym\n{code}"]
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_an_episode_depends_on_neither_the_last_one_nor_the_clutter(env):
    fresh, rng = TaskEnv(TASK), np.random.default_rng(0)
    success, expected = play(fresh, DEVELOPMENT_SEED)
    fresh.close()
    assert success
    for index, shifts in enumerate(TASK.presets.values()):
        play(env, DEVELOPMENT_SEED + 1 + index, policy=lambda: env.expert_action() + rng.normal(0, 0.1, 7))
        assert np.array_equal(play(env, DEVELOPMENT_SEED, shifts)[1], expected)


def test_success_is_a_brick_held_in_the_air(env):
    assert play(env, DEVELOPMENT_SEED)[0]
    world = env.simulator.env
    assert world.brick.pose.p[0, 2] > 0.05 and world.distance() < 0.02
    assert env.simulator.proprioception()["state"][-1] == pytest.approx(2 * world.brick_prop.half[1], abs=3e-3)
    assert [env.step(np.array([0, 0, 0.3, 0, 0, 0, 1]))[2] for _ in range(3)][-1] is False


@pytest.mark.parametrize("variant", ["OOD1", "OOD2", "OOD3"])
def test_objects_stand_apart_in_view_and_clear_of_the_brick(env, variant):
    for seed in range(DEVELOPMENT_SEED, DEVELOPMENT_SEED + 2):
        env.reset(seed=seed, options={"shifts": TASK.presets[variant]})
        assert_well_placed(env, len(TASK.presets[variant][0].objects))


def test_the_brick_is_green_and_where_the_geometry_puts_it(env):
    for seed in range(DEVELOPMENT_SEED, DEVELOPMENT_SEED + 3):
        env.reset(seed=seed)
        frame = {channel: values[0] for channel, values in env.capture(CHANNELS).items()}
        table, brick = env.simulator.scene.tabletop(), frame["parts"] == Label.TARGET
        x, y, z = (env.simulator.env.brick_centre()[0].numpy() - table.camera[:, 3]) @ table.camera[:, :3]
        pixel = 42 + 42 * np.array([-y, x]) / (-z * np.tan(table.fovy / 2))
        assert np.argwhere(brick).mean(axis=0) + 0.5 == pytest.approx(pixel, abs=1)
        assert frame["depth"][brick].mean() == pytest.approx(-z, abs=0.025)
        assert frame["image"][brick].mean(axis=0).argmax() == 1


def test_untextured_meshes_are_lit(env):
    env.reset(seed=DEVELOPMENT_SEED)
    frame = env.capture(CHANNELS)
    assert len(np.unique(frame["image"][frame["parts"] == Label.TARGET][:, 1])) > 10


@pytest.mark.parametrize("part", PARTS)
def test_paint_covers_its_part_alone_in_one_env_alone(env, make, part):
    other = make(TASK.env_id("ID"), view="rgb").unwrapped
    other.reset(seed=DEVELOPMENT_SEED)
    before = other.capture(CHANNELS)
    env.reset(seed=DEVELOPMENT_SEED, options={"shifts": Recolor(part, (0.1, 0.1, 0.9))})
    painted, where = env.capture(CHANNELS), np.isin(before["parts"], PARTS[part])
    assert (painted["image"][where].argmax(axis=1) == 2).mean() > 0.98
    assert np.array_equal(painted["image"][~where], before["image"][~where])
    assert np.array_equal(painted["parts"], before["parts"])
    assert same(other.capture(CHANNELS), before)
    env.reset(seed=DEVELOPMENT_SEED)
    assert same(env.capture(CHANNELS), before)


def test_stepping_draws_nothing_and_leaves_torch_s_stream(env, monkeypatch):
    before = torch.get_rng_state()
    monkeypatch.setattr(env.simulator.env.scene, "update_render", lambda **_: pytest.fail("a step drew"))
    assert play(env, DEVELOPMENT_SEED, FEW)[0]
    assert torch.equal(torch.get_rng_state(), before)


@needs_scans
def test_ycb_dir_changes_the_distractors_only(env, make):
    for variant, changed in [("ID", False), ("OOD1", True)]:
        scanned, info = make(TASK.env_id(variant), view="rgb", ycb_dir=SCANS).reset(seed=DEVELOPMENT_SEED)
        assert env.reset(seed=DEVELOPMENT_SEED, options={"shifts": TASK.presets[variant]})[1] == info
        assert (scanned["base_camera_image"] != env.capture(["image"])["image"][0]).any() == changed


def test_the_batch_sees_what_a_single_env_sees(make_batch, make):
    keywords = {"view": "masked", "masks": "sim", "shifts": Recolor("target", "red"), "reward": "dense"}
    envs, single = make_batch("OOD1", **keywords), make(TASK.env_id("OOD1"), **keywords)
    expected, over = single.reset(seed=DEVELOPMENT_SEED)[0], False
    observation, info = envs.reset(seed=DEVELOPMENT_SEED)
    assert info["physics"] == "physx_cpu" and envs.spec.kwargs["backend"] == "gpu"
    assert same({key: rows[0].numpy() for key, rows in observation.items()}, expected)
    while not over:
        action = single.unwrapped.expert_action()
        expected, reward, over, *_ = single.step(action)
        observation, rewards, terminated, truncated, info = envs.step(torch.from_numpy(action)[None])
        assert (rewards.item(), terminated.item(), truncated.item()) == (pytest.approx(reward, abs=1e-3), over, False)
    assert info["is_success"].item()
    observation, rewards, terminated, *_ = envs.step(action[None])
    assert (rewards.item(), terminated.item()) == (0, False)
    assert same({key: rows[0].numpy() for key, rows in observation.items()}, single.reset()[0])


def test_the_batch_shows_clutter_truncates_and_refuses_bad_input(env, make_batch):
    envs = make_batch("OOD2", view="rgb", max_episode_steps=2)
    env.reset(seed=3, options={"shifts": TASK.presets["OOD2"]})
    assert np.array_equal(envs.reset(seed=3)[0]["base_camera_image"][0], env.capture(["image"])["image"][0])
    assert [envs.step(np.zeros((1, 7)))[3].item() for _ in range(5)] == [False, True, False, False, True]
    for action in (np.zeros(7), np.full((1, 7), np.nan)):
        with pytest.raises(InputError, match="finite"):
            envs.step(action)


def test_the_batch_runs_learned_perception_on_tensors(make_batch, make):
    observation, _ = make_batch("ID", view="l1").reset(seed=DEVELOPMENT_SEED)
    expected, _ = make(TASK.env_id("ID"), view="l1").reset(seed=DEVELOPMENT_SEED)
    for key, rows in observation.items():
        assert isinstance(rows, torch.Tensor)
        assert np.abs(rows[0].numpy().astype(float) - expected[key]).max() <= 1


def test_what_a_batch_cannot_do_is_refused(make):
    @dataclass(frozen=True)
    class Own:
        def apply(self, scene, rng): ...

    gpu = {"num_envs": 2, "backend": "gpu", "view": "rgb"}
    for env_id, keywords, message in [
        ("CanonLift-ID", gpu, "CanonGraspYCB has"),
        ("CanonGraspYCB-ID", {**gpu, "backend": "tpu"}, "Valid: cpu, gpu"),
        ("CanonGraspYCB-ID", {**gpu, "autoreset_mode": "SameStep"}, "next step"),
        ("CanonGraspYCB-ID", {**gpu, "shifts": Own()}, "Recolor and Clutter"),
    ]:
        with pytest.raises(InputError, match=message):
            make(env_id, **keywords)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_batch_never_falls_back_to_the_cpu(env, make):
    with pytest.raises(SetupError, match="NVIDIA GPU"):
        make(TASK.env_id("ID"), num_envs=1, backend="gpu", view="rgb")


def test_what_is_missing_gets_its_cure(env, tmp_path, monkeypatch):
    code = "try: gym.make('CanonGraspYCB-ID')\nexcept canon_gym.errors.SetupError as error: print(error)"
    assert "scripts/lavapipe.sh" in python(code, VK_ICD_FILENAMES=str(tmp_path / "none.json")).stdout
    assert '".[maniskill]"' in python(f"sys.modules['mani_skill'] = None\n{code}").stdout
    monkeypatch.setattr(library, "_ASSETS", ("assets/absent.urdf",))
    with pytest.raises(SetupError, match=r"absent\.urdf is missing.*reinstall"):
        TaskEnv(TASK)


@pytest.mark.slow
def test_it_prints_nothing(env):
    done = python("env = gym.make('CanonGraspYCB-OOD1'); env.reset(); env.step(env.action_space.sample()); env.close()")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.slow
def test_skill_decides_success(env):
    rng, seeds = np.random.default_rng(0), range(DEVELOPMENT_SEED, DEVELOPMENT_SEED + 100)
    assert sum(play(env, seed)[0] for seed in seeds) >= 98
    for policy in (lambda: rng.uniform(-1, 1, 7), lambda: np.zeros(7)):
        assert sum(play(env, seed, policy=policy)[0] for seed in seeds) <= 2


@pytest.mark.slow
def test_memory_is_flat_over_resets_with_clutter(env):
    sizes = []
    for index in range(330):
        env.reset(seed=DEVELOPMENT_SEED + index, options={"shifts": TASK.presets[f"OOD{1 + index % 3}"]})
        env.capture(CHANNELS)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[30] < 10 * 2**20
