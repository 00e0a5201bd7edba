"""Any Gymnasium env with images, through the wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import canon_gym
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.ood_variants import Blur
from canon_gym.wrappers import Canonicalize, SensorShift, VectorCanonicalize


class Samples(gym.Env):
    """Its observations are samples of a space."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.last = self.observation_space.sample()
        return self.last, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def bright(images):
    return (images[..., 0] > 127) * np.uint8(Label.TARGET)


def test_a_bare_image_gets_sensor_shifts_and_a_view():
    env = Canonicalize(SensorShift(Samples(image(12, 20, 3)), Blur(1)), "s2", masks=bright, depth=bright)
    blurred = SensorShift(Samples(image(12, 20, 3)), Blur(1)).reset(seed=0)[0]
    seen = env.reset(seed=0)[0]
    assert seen in env.observation_space == image(12, 20, 2)
    assert np.array_equal(seen[..., 0] > 0, blurred[..., 0] > 127)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_nested_images_of_any_size_get_a_view(mode):
    def make():
        pixels = {"top": image(8, 10, 3), "side": image(16, 16, 3), "grey": image(8, 8)}
        space = spaces.Dict(pixels=spaces.Dict(pixels), joints=spaces.Box(-1, 1, (3,)))
        return gym.wrappers.TimeLimit(Samples(space), 1)

    env = Canonicalize(make(), masks=bright)
    seen, raw = env.reset(seed=0)[0], env.unwrapped.last
    assert seen in env.observation_space
    assert seen["joints"] is raw["joints"] and seen["pixels"]["grey"] is raw["pixels"]["grey"]
    for key in ("top", "side"):
        assert np.array_equal(seen["pixels"][key][..., 0] == 255, raw["pixels"][key][..., 0] > 127)

    envs = VectorCanonicalize(
        gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode), masks=bright, keys="pixels/top"
    )
    batch = envs.reset(seed=0)[0]["pixels"]
    assert np.array_equal(batch["top"][0], seen["pixels"]["top"])
    assert np.array_equal(batch["side"][0], raw["pixels"]["side"])
    assert envs.step([0, 0])[0] in envs.observation_space


@pytest.mark.parametrize(
    ("space", "keywords", "message"),
    [
        (image(3, 16, 16), {}, "no uint8 image"),
        (image(16, 16, 3), {"masks": "learned"}, "not been trained for this env"),
        (image(16, 16, 3), {"masks": "sim"}, "cannot serve"),
        (spaces.Dict(top=image(16, 16, 3)), {"keys": "side"}, "Valid: top"),
        (spaces.Dict(top=image(16, 16, 3)), {"view": canon_gym.Canonicalizer(masks=bright)}, r"the env \['top'\]"),
    ],
)
def test_what_a_plain_env_cannot_give_is_refused(space, keywords, message):
    with pytest.raises(InputError, match=message):
        Canonicalize(Samples(space), **{"masks": bright, **keywords})
