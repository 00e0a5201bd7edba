"""`channels=`: labels, depth and camera matrices beside the view."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import canon_gym
from canon_gym import views
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.policies.policy import Policy, declared_inputs
from canon_gym.policies.serve import policy_server
from canon_gym.wrappers import Canonicalize, VectorCanonicalize
from tests.support import DEVELOPMENT_SEED as SEED
from tests.support import same

EVERY = ("labels", "depth", "intrinsics", "extrinsics")
ORACLE = {"masks": "sim", "depth": "sim"}
SMALL = {"cameras": "agentview", "image_size": (48, 64)}


def test_the_simulators_channels_put_the_cube_where_it_is(make):
    env = make(view="rgb", channels=EVERY, **ORACLE, **SMALL)
    observation, _ = env.reset(seed=SEED)
    assert observation in env.observation_space
    assert observation.keys() == {"state", *(f"agentview_{channel}" for channel in ("image", *EVERY))}
    rows, columns = np.nonzero(observation["agentview_labels"] == Label.TARGET)
    rays = np.stack([columns, rows, np.ones(len(rows))], -1) @ np.linalg.inv(observation["agentview_intrinsics"]).T
    pose = observation["agentview_extrinsics"]
    points = (rays * observation["agentview_depth"][rows, columns, None]) @ pose[:3, :3].T + pose[:3, 3]
    assert np.abs(points - env.unwrapped.simulator.data.body("cube_main").xpos).max() < 0.035
    record = env.get_wrapper_attr("canonicalizer").describe()
    assert (record["oracle"], record["masks"], record["depth_units"]) == (True, "sim", "metres")


def test_predicted_channels_are_those_of_the_view_and_no_oracle(make):
    env = make(view="l1", channels=EVERY)
    observation, _ = env.reset(seed=SEED)
    image, labels, depth = (observation[f"agentview_{channel}"] for channel in ("image", "labels", "depth"))
    assert np.array_equal(image, views.l1(labels, depth))
    assert not np.array_equal(depth, env.unwrapped.capture(["depth"])["depth"][0])
    record = env.get_wrapper_attr("canonicalizer").describe()
    assert (record["oracle"], record["depth_units"]) == (False, "relative")


def test_only_what_is_asked_for_is_added_and_an_oracle_needs_a_reader(make):
    env = make(view="rgb", channels="extrinsics", **ORACLE, **SMALL)
    assert env.reset(seed=SEED)[0].keys() == {"state", "agentview_image", "agentview_extrinsics"}
    assert not env.get_wrapper_attr("canonicalizer").oracle
    assert "agentview_labels" not in make(channels="depth", **ORACLE, **SMALL).observation_space.keys()  # noqa: SIM118


def test_vector_envs_and_the_wrappers_give_the_same(make):
    options = {"channels": EVERY, **ORACLE}
    wanted = make(view="l0", **options, **SMALL).reset(seed=SEED)[0]
    assert same(Canonicalize(make(view="rgb", **SMALL), "l0", **options).reset(seed=SEED)[0], wanted)
    same_step = make(num_envs=2, autoreset_mode=AutoresetMode.SAME_STEP, max_episode_steps=1, **options, **SMALL)
    for envs in (same_step, VectorCanonicalize(make(num_envs=2, view="rgb", **SMALL), "l0", **options)):
        batch = envs.reset(seed=SEED)[0]
        assert batch in envs.observation_space
        assert same({key: rows[0] for key, rows in batch.items()}, wanted)
    assert same_step.step(np.zeros((2, 7)))[4]["final_obs"][1] in same_step.single_observation_space


def test_wrong_channels_are_refused(make):
    with pytest.raises(InputError, match=r"channel 'normals'.*labels, depth, intrinsics, extrinsics"):
        make(channels=["normals"])
    with pytest.raises(InputError, match="already has channels"):
        Canonicalize(make(view="rgb", channels="labels", **SMALL), masks="sim")
    bare = gym.Env()
    bare.observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    with pytest.raises(InputError, match="need a Dict"):
        Canonicalize(bare, "rgb", masks=len, channels="labels")
    with pytest.raises(InputError, match=r"no \['intrinsics'\] of its own"):
        Canonicalize(bare, "rgb", channels="intrinsics")
    with pytest.raises(InputError, match="takes no channels"):
        canon_gym.evaluate("CanonLift-ID", Policy(blind=True, channels="depth"))


def test_a_networks_widths_declare_no_channels():
    assert declared_inputs(Policy(channels=64)) == declared_inputs(Policy(channels=[32, 64])) == {}


class Listener(Policy):
    view, channels, masks, depth, cameras, image_size = "rgb", EVERY, "sim", "sim", "agentview", (48, 64)

    def predict(self, batch, contexts):
        if (contexts[0].seed, contexts[0].step) == (SEED, 0):
            self.first = {key: rows[0] for key, rows in batch.items() if key not in ("prompt", "seed", "step")}
        return np.zeros((len(contexts), 7))


@pytest.mark.once
@pytest.mark.parametrize("remote", [False, True])
def test_a_policy_gets_the_channels_that_it_declares_and_the_run_records_them(make, remote):
    policy, options = Listener(), {"episodes": 1, "seed": SEED, "max_steps": 2, "num_envs": 1}
    if remote:
        with policy_server(policy, port=0) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            results = canon_gym.evaluate("CanonLift-ID", f"ws://127.0.0.1:{server.socket.getsockname()[1]}", **options)
    else:
        results = canon_gym.evaluate("CanonLift-ID", policy, **options)
    assert same(policy.first, make(view="rgb", channels=EVERY, **ORACLE, **SMALL).reset(seed=SEED)[0])
    (row,) = results.summary["tasks"]["CanonLift"]["policies"].values()
    assert (row["setup"]["channels"], row["setup"]["depth_units"]) == (list(EVERY), "metres")
    assert row["setup"]["oracle"] and results.episodes[0]["oracle"] and not results.episodes[0]["error"]
