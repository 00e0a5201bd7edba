import gymnasium as gym
import pytest
from hypothesis import settings

import canon_gym  # noqa: F401

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def make():
    """`gym.make`, or `gym.make_vec` when given `num_envs`, with the envs closed afterwards."""
    made = []

    def make(env_id="CanonLift-ID", **keywords):
        made.append((gym.make_vec if "num_envs" in keywords else gym.make)(env_id, **keywords))
        return made[-1]

    yield make
    for env in made:
        env.close()
