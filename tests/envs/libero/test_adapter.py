"""Our episodes against stock LIBERO's, and under every shift."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest

from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.release import release_scenes
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import BENCHMARKS, TASKS
from canon_gym.errors import InputError
from canon_gym.evaluation.suite import SEVERITY
from canon_gym.frames import Label
from canon_gym.ood_variants import ALL_FACTORS, apply_shifts, paints_goal
from canon_gym.seeding import global_streams_kept, training_seed
from tests.envs.libero.stock import WAIT, rendering, stock_env, stock_task
from tests.support import same

pytestmark = pytest.mark.libero

SUITES = {name: tasks for name, tasks in BENCHMARKS.items() if name.startswith("CanonLibero/")}
FIVE_OF_EACH = [name for tasks in SUITES.values() for name in tasks[1 :: len(tasks) // 5]]
EVERYTHING = ["image", "labels", "depth"]


@pytest.fixture(autouse=True)
def little_memory():
    with global_streams_kept():
        yield
    release_scenes()


def opened(name, channels=(), **keywords):
    return closing(TaskEnv(TASKS[f"CanonLibero/{name.removeprefix('CanonLibero/')}"], EnvConfig(**keywords), channels))


def plunge(steps):
    """Down among the objects, with the fingers closing on the way."""
    actions = np.random.default_rng(0).uniform(-0.6, 0.6, (steps, 7)) + np.array([0.35, 0, -0.6, 0, 0, 0, 0])
    return actions.clip(-1, 1)


def stock_episode(name, size, seed_and_reset, episode, actions, edit=None):
    """After the settling steps and each action: the state, the observation and the success flag. Only the first and
    the last observation have images."""
    env, steps = stock_env(name, size), []
    with rendering(False):
        seed_and_reset(env)
        env.set_init_state(stock_task(name)[1][episode])
    for step, action in enumerate([*[WAIT] * 10, *actions.tolist()], -9):
        if edit and step == 1:
            edit(env.sim.data._data)
        with rendering(step in (0, len(actions))):
            observation, _, done, _ = env.step(action)
        steps.append((env.get_sim_state(), observation, done))
    env.close()
    return steps[9:]


def once_seeded(seed, resets, env):
    env.seed(seed)
    for _ in range(resets):
        env.reset()


def compare(env, episode, actions, stock, edit=None):
    """Assert that all but the images is stock's to the bit. Return the differences of those, (2, cameras, H, W, 3)."""
    (observation, _), success, errors = env.reset(seed=episode), stock[0][2], []
    for step, (state, theirs, done) in enumerate(stock):
        if edit and step == 1:
            edit(env.simulator.data)
        if step:
            observation, _, success, _, _ = env.step(actions[step - 1])
        assert np.array_equal(env.simulator.snapshot(), state), step
        assert success == done
        assert observation in env.observation_space
        assert len(shared := observation.keys() & theirs.keys()) == 6
        assert all(observation[key].tobytes() == theirs[key].tobytes() for key in shared), step
        if step in (0, len(actions)):
            images = np.array([theirs[f"{camera}_image"][::-1] for camera in env.cameras], int)
            errors.append(np.abs(env.capture(["image"])["image"] - images))
    return np.array(errors)


def check_both_renderers(name, size, reset, episode, actions, edit=None, **keywords):
    stock = stock_episode(name, size, reset, episode, actions, edit)
    with opened(name, image_size=size, proprio="env", renderer="native", **keywords) as env:
        assert not compare(env, episode, actions, stock, edit).any()
    with opened(name, image_size=size, proprio="env", **keywords) as env:
        errors = compare(env, episode, actions, stock, edit).mean(axis=(2, 3, 4))
    print(f"{name}: the fast renderer differs by {errors.mean():.2f}, and in one image by {errors.max():.2f}")
    assert errors.max() <= 2
    return stock


def test_a_later_episode_is_stocks_to_the_bit_down_to_its_fixtures_and_its_burner():
    def turn_off(data):
        data.joint("flat_stove_1_button").qpos = -0.004

    # The knob has a sampler of its own, whose draws move the stove of the next episode.
    stock = check_both_renderers("CanonLibero/90-39", 128, partial(once_seeded, 7, 2), 1, plunge(25), turn_off)
    assert [done for *_, done in stock[:2]] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", FIVE_OF_EACH)
def test_five_tasks_of_each_suite_are_stocks(name):
    check_both_renderers(name, 256, partial(once_seeded, 7, 1), 0, plunge(25))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["openvla", "lerobot"])
def test_the_other_loops_have_their_own_fixtures(protocol):
    def as_lerobot(env):
        env.reset()
        once_seeded(1002, 1, env)

    name, actions = "CanonLibero/10-3", plunge(5)
    stock = stock_episode(name, 64, as_lerobot if protocol == "lerobot" else partial(once_seeded, 0, 3), 2, actions)
    with opened(name, image_size=64, proprio="env", eval_protocol=protocol) as env:
        assert compare(env, 2, actions, stock).mean() <= 2


def test_a_seed_alone_decides_the_episode_and_training_has_other_scenes():
    def start(env, seed):
        return env.reset(seed=seed)[1]["init_hash"]

    with opened("90-39") as env, opened("90-39") as other, opened("90-39", eval_protocol="openvla") as openvla:
        hashes = {seed: start(env, seed) for seed in (3, 0, training_seed(0, 0), training_seed(0, 1))}
        other.reset(seed=1)
        for action in plunge(5):
            other.step(action)
        assert {seed: start(other, seed) for seed in reversed(hashes)} == hashes
        assert len({*hashes.values(), start(openvla, 0)}) == 5
        assert start(env, 53) == hashes[3]


def test_absolute_actions_start_from_the_same_state_and_other_controllers_are_refused():
    with opened("object-0") as delta, opened("object-0", controller={"input_type": "absolute"}) as absolute:
        assert delta.reset(seed=0)[1] == absolute.reset(seed=0)[1]
        for _ in range(10):
            states = [env.step(env.expert_action())[0]["state"] for env in (delta, absolute)]
        assert np.allclose(*states, atol=3e-3)
    with pytest.raises(InputError, match="OSC_POSE with fixed gains"):
        opened("object-0", controller={"type": "JOINT_VELOCITY"})


def test_compiled_physics_starts_alike_and_then_differs_by_rounding():
    with opened("object-0", proprio="env") as exact, opened("object-0", proprio="env", physics="compiled") as compiled:
        for seed in (1, 0):
            assert exact.reset(seed=seed)[1] == compiled.reset(seed=seed)[1]
            for action in plunge(5):
                first, second = (env.step(action)[0] for env in (exact, compiled))
                assert not same(first, second)
                assert all(np.allclose(first[key], second[key], rtol=0, atol=1e-5) for key in first)


def test_a_frame_does_not_depend_on_what_was_at_rest_in_the_frames_before():
    with opened("90-39", image_size=96) as env:
        env.reset(seed=0)
        backend = env.simulator.scene._backends[0]
        for step, action in enumerate(plunge(16)):
            if step == 8:  # The pot starts to move, and comes to rest again.
                env.simulator.data.joint("moka_pot_1_joint0").qpos[2] += 0.01
            env.step(action)
            running, (kept, backend._renderers) = env.capture(EVERYTHING), (backend._renderers, {})
            assert same(running, env.capture(EVERYTHING))
            backend._renderers = kept


def test_the_other_bowl_is_painted_with_the_target_and_is_not_labelled(make):
    env = make("CanonLibero/90-63-ID", view="l0", masks="sim", image_size=64)
    assert env.reset(seed=0)[0] in env.observation_space
    with opened("90-12", image_size=128, cameras="agentview") as env:
        env.reset(seed=0)
        plain = env.capture(EVERYTHING)
        env.reset(seed=0, options={"shifts": [ALL_FACTORS["target-colour"](1, "blue")]})
        painted = (env.capture(["image"])["image"].astype(int) @ (-1, -1, 1)) > 60
    target = plain["labels"] == Label.TARGET
    assert painted[target].mean() > 0.8
    assert 2 < painted.sum() / target.sum() < 5


def check_visual_suite(name):
    """Every factor that the task takes changes its images, and it steps under all of them."""
    with opened(name, image_size=64) as env:
        factors = {name: kind(SEVERITY) for name, kind in ALL_FACTORS.items()}
        factors = {name: each for name, each in factors.items() if name not in env.task.unsupported}
        assert any(map(paints_goal, factors.values())) == bool(env.task.goal)
        first = env.reset(seed=0)[1]
        plain, scene = env.capture(EVERYTHING), env.simulator.scene
        assert set(np.unique(plain["labels"])) == {Label.BACKGROUND, Label.ARM, Label.GRIPPER, *env.task.roles}
        for factor, shift in factors.items():
            scene.restore()
            apply_shifts([shift], scene, 0)
            assert (env.capture(["image"])["image"] != plain["image"]).any(), factor
        assert env.reset(seed=0, options={"shifts": list(factors.values())})[1] == first
        assert not env.step(np.array(WAIT))[2]


@pytest.mark.parametrize("name", ["object-0", "90-76"])
def test_a_floor_and_a_desk_show_the_visual_suite(name):
    check_visual_suite(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for tasks in SUITES.values() for name in tasks])
def test_every_task_shows_the_visual_suite(name):
    check_visual_suite(name)
