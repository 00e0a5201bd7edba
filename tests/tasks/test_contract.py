"""What every task promises. A new one is covered by being in the table, and so are some registered envs."""

import importlib.util
import random

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from canon_gym.envs.simulator import Stage
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Label, is_robot
from canon_gym.ood_variants import Recolor
from canon_gym.perception.learned import bundled_weights
from canon_gym.perception.task_context import context_of
from canon_gym.policies.load import bundled_policies, load_policy
from canon_gym.views import VIEWS
from tests.support import DEVELOPMENT_SEED, expert_episode, same
from tests.tasks.registered import REGISTERED, registered

SAMPLES = ("CanonMetaWorld/pick-place",)
"""A family's tasks are rows of one table, so one stands for all. The family's own tests cover the rest."""
COVERED = [task for task in TASKS.values() if "/" not in task.name or task.name in SAMPLES]
SCENES = {(task.scene, task.make): task.name for task in reversed(COVERED)}


@pytest.fixture(params=[*list(SCENES.values())[::-1], *REGISTERED])
def task(request):
    task = registered(request.param) if request.param in REGISTERED else TASKS[request.param]
    if "rlbench" in task.adapter.packages and not importlib.util.find_spec("rlbench"):
        request.getfixturevalue("fake_rlbench")
    for package in (task.adapter.packages[0], *task.packages):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    return task


@pytest.fixture
def env(task, make):
    return make(task.env_id("ID"), view="rgb")


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")
def test_gymnasium_accepts_it(task, make):
    check_env(make(task.env_id("OOD1"), view="l1", masks="sim", depth="sim"), skip_render_check=task.adapter.exclusive)


def test_every_view_fits_its_space(task, make):
    for view in VIEWS:
        if view == "restored" and not bundled_weights(context_of(task), "restored"):
            continue
        env = make(task.env_id("OOD2"), view=view, masks="sim", depth="sim", image_size=48)
        observation, _ = env.reset(seed=0)
        assert set(observation) == {"state", *(f"{camera}_image" for camera in task.cameras)}
        assert observation in env.observation_space
        assert observation[f"{task.cameras[0]}_image"].any()
        env.close()


def test_shifts_change_the_first_frame_and_no_physics(task, env):
    actions = np.random.default_rng(0).uniform(-1, 1, (4, *env.action_space.shape))
    seen = []
    for shifts in [*task.presets.values(), ()]:
        observation, info = env.reset(seed=3, options={"shifts": shifts})
        for action in actions:
            env.step(action)
        seen.append((observation, info["init_hash"], env.unwrapped.simulator.snapshot().tobytes()))
    assert len({physics[1:] for physics in seen}) == 1
    assert len({observation[f"{task.cameras[0]}_image"].tobytes() for observation, *_ in seen}) == len(task.presets)
    assert same(seen[0][0], seen[-1][0]), "a shift outlived its episode"


def some_action(env):
    return env.unwrapped.expert_action() if env.unwrapped.task.has_expert else env.action_space.high / 2


def test_a_seed_alone_decides_the_scene(env):
    first, first_info = env.reset(seed=5)
    held = {key: values.copy() for key, values in first.items()}
    assert env.reset(seed=6)[1]["init_hash"] != first_info["init_hash"]
    for _ in range(5):
        env.step(some_action(env))
    assert same(first, held), "a held observation was overwritten"
    again, again_info = env.reset(seed=5)
    assert same(first, again)
    assert again_info == first_info


def test_global_random_streams_are_left_alone(task, make):
    before = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]  # noqa: NPY002
    env = make(task.env_id("OOD3"), view="rgb")
    env.reset(seed=0)
    env.step(some_action(env))
    assert before == (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2])  # noqa: NPY002


def test_images_labels_and_depth_line_up(task, env):
    env.reset(seed=1, options={"shifts": [Recolor("table", (0, 1, 0))]})
    frame = {channel: values[0] for channel, values in env.unwrapped.capture(["image", "parts", "depth"]).items()}
    parts, (red, green, blue) = frame["parts"], frame["image"].astype(int).transpose(2, 0, 1)
    assert set(np.unique(parts)) <= {*Label, TABLE}
    assert is_robot(parts).any()
    assert (parts == Label.TARGET).any()
    assert (((green > red + 40) & (green > blue + 40))[parts == TABLE]).mean() > 0.9
    # Upright, a table comes nearer from each row to the next. Its sides and a bin's walls do not.
    table, depths = parts == TABLE, frame["depth"][parts == TABLE]
    assert np.median(np.diff(frame["depth"], axis=0)[table[1:] & table[:-1]]) < -0.001
    if task.scene != "can":  # Its table is a bin on legs, which reach down the image and away.
        assert np.corrcoef(np.nonzero(table)[0], depths)[0, 1] < -0.5
    assert 0.2 < depths.min() < depths.max() < 4, "depth is in metres"


def test_the_expert_succeeds_and_beats_hovering(task, make):
    if not task.has_expert:
        with pytest.raises(InputError, match="has no scripted expert"):
            next(expert_episode(make(task.env_id("ID"), view="rgb"), DEVELOPMENT_SEED))
        return
    env = make(task.env_id("ID"), view="l0", masks="sim", image_size=16, reward="dense")
    steps = list(expert_episode(env, DEVELOPMENT_SEED))
    _, reward, terminated, truncated, info = steps[-1]
    assert (reward, terminated, truncated, info["is_success"]) == (1, True, False, True)
    assert all(-1 <= reward <= 0 and not info["is_success"] for _, reward, _, _, info in steps[:-1])
    # The best hoverer stops just short of success, where the reward is highest, for the rest of the time limit.
    rewards = [reward for _, reward, *_ in steps]
    assert sum(rewards) > sum(rewards[:-1]) + max(rewards[:-1]) * (task.horizon - len(rewards) + 1)


def test_stages_rise_towards_success(env):
    simulator = env.unwrapped.simulator
    env.reset(seed=DEVELOPMENT_SEED)
    assert simulator.stage() == Stage.NONE
    if not env.unwrapped.task.has_expert:
        return
    stages = set()
    while not simulator.step(env.unwrapped.expert_action()) and len(stages) < 3 and Stage.TOUCHED not in stages:
        stages.add(min(simulator.stage(), Stage.TOUCHED))
    assert Stage.TOUCHED in stages


def test_the_time_limit_truncates(task, make):
    env = make(task.env_id("ID"), view="rgb", max_episode_steps=2)
    env.reset(seed=0)
    (_, *first), (_, *last) = (env.step(some_action(env)) for _ in range(2))
    assert first[:3] == [0, False, False]
    assert last[:3] == [0, False, True]
    assert last[3]["is_success"] is False


def test_bad_actions_are_refused_and_change_nothing(env):
    env.reset(seed=0)
    before, (size,) = env.unwrapped.simulator.snapshot(), env.action_space.shape
    for action, message in [
        (np.zeros(size - 1), rf"shape \({size},\)"),
        (np.full(size, np.nan), "NaN"),
        ("up", "numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            env.unwrapped.step(action)
    assert np.array_equal(before, env.unwrapped.simulator.snapshot())


def test_a_batch_equals_its_single_envs(task, make):
    view = {"view": "masked", "masks": "sim", "image_size": 32}
    envs = make(task.env_id("OOD1"), num_envs=2, **view)
    envs.reset(seed=7)
    if task.has_expert:
        actions = np.stack(envs.unwrapped.call("expert_action"))
    else:
        actions = np.random.default_rng(0).uniform(-1, 1, envs.action_space.shape)
    batch = envs.step(actions)[0]
    env = make(task.env_id("OOD1"), **view)
    env.reset(seed=8)
    assert same(env.step(actions[1])[0], {key: rows[1] for key, rows in batch.items()})


def test_it_has_an_instruction_and_policies(task):
    assert task.instruction
    if names := bundled_policies(task):
        assert {"fmp-rgb", "fmp-l0"} <= set(names)
        trainings = [load_policy(f"bundled:{name}", task).about["training"] for name in names]
        budgets = {(t["env_id"][-3:], t["demonstrations"], t["steps"], t["batch_size"]) for t in trainings}
        assert len(budgets) == 1, "baselines get the same data and budget"
        assert next(iter(budgets))[0] == "-ID"
    else:
        assert task.adapter.exclusive or task.name in (
            *REGISTERED,
            *SAMPLES,
            "CanonSquare",
            "CanonToolHang",
            "CanonTransport",
        )
