"""Meta-World's tasks, against the library's own envs."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import BENCHMARKS, TASKS
from canon_gym.frames import Label
from canon_gym.seeding import training_seed

env_dict = pytest.importorskip("metaworld.env_dict")
policies = pytest.importorskip("metaworld.policies")
pytestmark = pytest.mark.filterwarnings("ignore:Constant.s. may be too high", "ignore:.*Box")

NAMES = [name.partition("/")[2] for name in BENCHMARKS["CanonMetaWorld/mt50"]]
SEED = 2**31 - 1


def ours(name):
    return closing(TaskEnv(TASKS[f"CanonMetaWorld/{name}"]))


def follow(env, name, seed, steps):
    """Each under its own expert. Return whether they succeeded."""
    stock = env_dict.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-v3-goal-observable"](seed=seed)
    policy, inner = policies.ENV_POLICY_MAP[f"{name}-v3"](), env.simulator.env
    observation, _ = stock.reset()
    env.reset(seed=seed)
    for _ in range(steps):
        observation, *_, info = stock.step(policy.get_action(observation).clip(-1, 1))
        seen, _, success, *_ = env.step(env.expert_action())
        assert np.abs(inner.data.qpos - stock.data.qpos).max() < 1e-6
        assert np.abs(inner.last_observation - observation).max() < 1e-6
        assert seen["state"][:3] == pytest.approx(stock.get_endeff_pos(), abs=1e-6)
        assert success == bool(info["success"])
        if success:
            break
    return success


def test_the_benchmarks_are_the_librarys():
    for name, theirs in {"mt10": env_dict.MT10_V3, "mt50": env_dict.MT50_V3}.items():
        assert {f"{task.partition('/')[2]}-v3" for task in BENCHMARKS[f"CanonMetaWorld/{name}"]} == set(theirs)
    assert len({TASKS[name].instruction for name in BENCHMARKS["CanonMetaWorld/mt50"]}) == 50


@pytest.mark.parametrize("name", NAMES)
def test_it_starts_like_its_stock_env(name):
    with ours(name) as env:
        follow(env, name, SEED, 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_whole_episodes_equal_the_stock_ones_and_show_every_role(name):
    with ours(name) as env:
        successes = 0
        for seed in range(SEED - 4, SEED):
            env.reset(seed=seed)
            assert set(np.unique(env.capture(["labels"])["labels"])) >= {Label.GRIPPER, *env.task.roles}
            successes += follow(env, name, seed, env.task.horizon)
        assert successes


@pytest.mark.parametrize("name", ["pick-place", "sweep"])
def test_the_goal_is_in_the_first_image_and_not_in_the_state(name):
    with ours(name) as env:
        states, goals = [], []
        for seed in (SEED, training_seed(0, SEED)):
            states.append(env.reset(seed=seed)[0]["state"])
            goals.append(goal := env.simulator.env._target_pos.copy())
            frame = env.simulator.capture(["corner4"], (224, 224), ["labels", "intrinsics", "extrinsics"])
            point = frame["intrinsics"][0] @ (np.linalg.inv(frame["extrinsics"][0]) @ [*goal, 1])[:3]
            seen = np.argwhere(frame["labels"][0] == Label.GOAL).mean(axis=0)[::-1]
            assert seen == pytest.approx(point[:2] / point[2], abs=2)
        assert np.abs(goals[0] - goals[1]).max() > 1e-3
        assert states[0] == pytest.approx(states[1], abs=1e-6)


def test_every_camera_is_upright():
    with ours("reach") as env:
        env.reset(seed=SEED)
        down = env.simulator.capture(env.simulator.cameras, (16, 16), ["extrinsics"])["extrinsics"][:, 2, 1]
    assert (down < 1e-6).all()


def test_it_is_imported_on_first_use_and_its_absence_names_the_extra():
    program = """
import sys, gymnasium, canon_gym
assert not {"metaworld", "mujoco"} & set(sys.modules)
sys.modules["metaworld"] = None
from canon_gym.envs.task_env import TaskEnv
TaskEnv(canon_gym.envs.tasks.TASKS["CanonMetaWorld/reach"])
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert 'pip install ".[metaworld]"' in error.splitlines()[-1]
