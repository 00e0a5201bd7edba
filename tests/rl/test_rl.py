"""Wrappers in a batch, and Stable-Baselines3, on the real simulator."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext
from canon_gym.rl import FixedHorizon, SB3Policy, StackFrames, make_sb3_env, make_vec
from canon_gym.seeding import training_seed
from tests.support import DEVELOPMENT_SEED, expert_episode, same
from tests.wrappers.test_wrappers import Tracker

SMALL = {"view": "rgb", "image_size": (36, 40), "cameras": ["agentview"], "max_episode_steps": 3}


def discrete(env):
    return gym.wrappers.TransformAction(env, lambda index: [np.eye(7)[0], -np.eye(7)[2]][index], gym.spaces.Discrete(2))


@pytest.mark.once
@pytest.mark.parametrize("masks", [lambda: "learned", Tracker], ids=["learned", "tracker"])
def test_wrappers_in_a_batch_see_what_they_do_in_one_env(make, masks):
    one = discrete(StackFrames(make("CanonLift-OOD1", masks=masks())))
    with closing(make_vec("CanonLift-OOD1", 2, [StackFrames, discrete], masks=masks())) as envs:
        batches = [envs.reset(seed=DEVELOPMENT_SEED)[0], *(envs.step(np.array([0, 1]))[0] for _ in range(2))]
        assert batches[-1] in envs.observation_space
    singles = [one.reset(seed=DEVELOPMENT_SEED + 1)[0], *(one.step(1)[0] for _ in range(2))]
    assert all(
        same({k: v[1] for k, v in batch.items()}, single) for batch, single in zip(batches, singles, strict=True)
    )
    assert singles[0]["agentview_image"].shape == (84, 84, 9)
    assert np.array_equal(singles[2]["state"][:16], singles[1]["state"][8:])


@pytest.mark.once
def test_a_fixed_horizon_goes_on_after_success(make):
    steps = list(expert_episode(FixedHorizon(make(view="rgb", image_size=16, max_episode_steps=70)), DEVELOPMENT_SEED))
    assert len(steps) == 70 and sum(step[1] for step in steps) > 1
    assert steps[-1][2:] == (False, True, {"is_success": True})


def test_sb3_gets_what_its_own_vector_env_gives():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    options = SMALL | {"view": "l0", "image_size": 84}
    ours, theirs = (
        make_sb3_env("CanonLift-ID", 1, **options),
        vec_env.DummyVecEnv([lambda: gym.make("CanonLift-ID", **options)]),
    )
    with closing(ours), closing(theirs):
        ours.seed(0), theirs.seed(training_seed(0, 0))
        assert same(ours.reset(), theirs.reset())
        for step in range(4):
            (a, _, done, (info,)), (b, _, _, (other,)) = (envs.step(np.full((1, 7), 0.5)) for envs in (ours, theirs))
            assert same(a, b) and done[0] == info["TimeLimit.truncated"] == (step == 2) and not info["is_success"]
            assert same(info.get("terminal_observation", {}), other.get("terminal_observation", {}))
        assert ours.get_attr("instruction") == theirs.get_attr("instruction")


@pytest.mark.parametrize("padding", ["first", "zeros"])
def test_a_model_is_evaluated_on_what_it_was_trained_on(padding, tmp_path, monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    vec_env = sb3.common.vec_env
    envs = make_sb3_env("CanonLift-ID", 2, [partial(StackFrames, frames=2)] if padding == "first" else [], **SMALL)
    envs = envs if padding == "first" else vec_env.VecFrameStack(envs, 2)
    with closing(vec_env.VecNormalize(envs, norm_obs_keys=["state"])) as envs:
        model = sb3.PPO("MultiInputPolicy", envs, n_steps=4, batch_size=8, n_epochs=1, seed=0).learn(8)
        assert model.policy.features_extractor.extractors["agentview_image"].cnn[0].in_channels == 6
        monkeypatch.setattr("canon_gym.rl.sb3.training_seed", lambda *_: DEVELOPMENT_SEED)
        envs.training = False
        envs.seed(0)
        observations, trained = envs.reset(), []
        for _ in range(3):
            trained.append(model.predict(observations, deterministic=True)[0])
            observations = envs.step(trained[-1])[0]

    class Watched(SB3Policy):
        def __call__(self, observation):
            evaluated.append(super().__call__(observation))
            return evaluated[-1]

    evaluated = []
    evaluate("CanonLift-ID", Watched(model, 2, padding), view="rgb", episodes=1, seed=DEVELOPMENT_SEED, max_steps=3)
    np.testing.assert_allclose(evaluated, np.array(trained)[:, 0], atol=1e-6)
    assert load_policy(model).inputs["image_size"] == (36, 40)
    model.save(tmp_path / "ppo")
    with pytest.raises(InputError, match="loaded without it"):
        load_policy(sb3.PPO.load(tmp_path / "ppo"))


def test_an_off_policy_model_is_a_policy():
    sb3 = pytest.importorskip("stable_baselines3")
    with closing(make_sb3_env("CanonLift-ID", 1, **SMALL)) as envs:
        model = sb3.SAC("MultiInputPolicy", envs, buffer_size=8, seed=0).learn(4)
        observation = {key: values[0] for key, values in envs.reset().items()}
    (action,) = load_policy(model).predict({k: v[None] for k, v in observation.items()}, [StepContext(0, 0, 0, "")])
    np.testing.assert_allclose(action, model.predict(observation, deterministic=True)[0])
