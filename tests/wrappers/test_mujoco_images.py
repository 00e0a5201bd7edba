"""The shift and view wrappers directly around plain MuJoCo envs."""

import gymnasium as gym
import numpy as np
import pytest

from canon_gym.envs.gymnasium_mujoco.discovery import find_data, replace_renderers
from canon_gym.errors import InputError
from canon_gym.ood_variants import Recolor, TableColour
from canon_gym.wrappers import AppearanceShift, Canonicalize, VectorCanonicalize
from tests.envs.gymnasium_mujoco import stock

pytestmark = pytest.mark.filterwarnings("ignore:.*DISPLAY environment")
PINK, PUSH = Recolor("table", (1, 0, 1)), stock.NAMES["Push"]


def pink(image):
    red, green, blue = image.astype(int).transpose(2, 0, 1)
    return ((red > green + 60) & (blue > green + 60)).mean()


def colours(image):
    return set(map(tuple, image.reshape(-1, 3).tolist()))


@pytest.mark.parametrize("view", ["rgb", "l1"])
def test_they_give_the_images_of_the_registered_task_and_keep_the_rest(view, make):
    shifts, perception = [TableColour(0.5)], {"view": view, "masks": "sim", "depth": "sim"}
    registered, bare = make(stock.register("Push").env_id("ID"), shifts=shifts, **perception), stock.Push()
    env = Canonicalize(AppearanceShift(stock.Push(), shifts, **PUSH), **perception, **PUSH)
    for each in (registered, env, bare):
        each.reset(seed=3)
    (ours, *rest), (theirs, *their_rest) = (each.step(np.ones(2)) for each in (env, bare))
    assert np.array_equal(ours["free_image"], registered.step(np.ones(2))[0]["free_image"])
    assert np.array_equal(ours["state"], theirs) and rest == their_rest
    assert ours in env.observation_space


def test_an_envs_own_images_are_shifted_and_canonicalized_in_place():
    env = AppearanceShift(stock.aloha(), PINK, **stock.NAMES["Aloha"])
    assert pink(env.reset(seed=0)[0]["pixels"]["top"]) > 0.2
    env = Canonicalize(env, "l0", masks="sim")
    observation, _ = env.reset(seed=0)
    assert set(observation) == {"pixels", "agent_pos"} and observation["pixels"]["top"].shape == (480, 640, 3)
    assert colours(observation["pixels"]["top"]) == {(0, 0, 0), (0, 0, 255), (255, 0, 0)}


def test_render_is_shifted_and_may_become_the_observation():
    bare = stock.fetch(render_mode="rgb_array", width=160, height=120)
    env = AppearanceShift(bare, PINK, **stock.NAMES["Fetch"])
    assert env.observation_space == bare.observation_space
    env.reset(seed=3)
    assert env.render().shape == (120, 160, 3) and pink(env.render()) > 0.03
    env = Canonicalize(gym.wrappers.AddRenderObservation(env), "l0", masks="sim")
    assert colours(env.reset(seed=3)[0]) == {(0, 0, 0), (0, 0, 255), (255, 0, 0), (0, 255, 0)}


def test_a_stack_rebuilds_from_its_spec():
    env = Canonicalize(AppearanceShift(stock.fetch(), PINK, image_size=32, **stock.NAMES["Fetch"]), "masked", "sim")
    first, again = (each.reset(seed=3)[0]["free_image"] for each in (env, gym.make(env.spec)))
    assert first.shape == (32, 32, 3) and first.any() and np.array_equal(first, again)


def test_a_vector_env_of_shifted_envs_has_the_oracle():
    envs = VectorCanonicalize(
        gym.vector.SyncVectorEnv([lambda: AppearanceShift(stock.Push(), PINK, **PUSH)] * 2), "l0", "sim"
    )
    single = Canonicalize(stock.Push(), "l0", "sim", **PUSH)
    assert np.array_equal(envs.reset(seed=4)[0]["free_image"][1], single.reset(seed=5)[0]["free_image"])


def test_images_that_were_changed_below_are_refused():
    env = stock.fetch(render_mode="rgb_array")
    replace_renderers(env, find_data(env))
    env = gym.wrappers.AddRenderObservation(env)
    flipped = gym.wrappers.TransformObservation(env, lambda image: image[::-1], env.observation_space)
    with pytest.raises(InputError, match="before its images are resized, cropped or flipped"):
        AppearanceShift(flipped, PINK, **stock.NAMES["Fetch"])


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: AppearanceShift(env, PINK), "given robot= and target="),
        (lambda env: AppearanceShift(env, PINK, robot="gantry"), "names of its target"),
        (lambda env: AppearanceShift(env, PINK, robot="gantry", target="block"), "cannot show table-colour"),
        (lambda env: AppearanceShift(env, PINK, tabel="top"), "Unknown keyword 'tabel'"),
        (lambda env: Canonicalize(AppearanceShift(env, PINK, **PUSH), masks="sim", target="top"), "Give the same"),
        (lambda env: Canonicalize(AppearanceShift(env, PINK, **PUSH), masks="sim", image_size=32), "images already"),
    ],
)
def test_a_mistake_names_its_cure(wrap, message):
    with pytest.raises(InputError, match=message):
        wrap(stock.Push())
