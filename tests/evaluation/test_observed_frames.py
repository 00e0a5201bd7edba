"""A policy that observes several frames is fed in evaluation exactly what training gave it."""

import threading

import h5py
import numpy as np
import pytest
import torch

from canon_gym import evaluate
from canon_gym.datasets import collect
from canon_gym.errors import InputError
from canon_gym.policies.policy import Policy
from canon_gym.policies.serve import policy_server
from tests.policy_support import examples_of
from tests.support import DEVELOPMENT_SEED, same
from tests.wrappers.test_wrappers import Tracker

pytestmark = pytest.mark.once
STEPS = 14


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """Two demonstrations, on scenes that an evaluation can play."""
    path = tmp_path_factory.mktemp("data") / "demos.hdf5"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collect, "training_seed", lambda seed, index: DEVELOPMENT_SEED + index)
        collect.collect("CanonLift-ID", path, 2, image_size=32)
    return path


class Replayer(Policy):
    """Plays the demonstrations in chunks that are shorter and longer than its history, and keeps what it is shown."""

    def __init__(self, demos):
        super().__init__(observed_frames=3, inputs={"view": "l0", "image_size": 32})
        with h5py.File(demos) as file:
            self.actions, self.seen = [file[f"data/demo_{index}/actions"][()] for index in range(2)], {}

    def predict(self, batch, turns):
        chunks = []
        for row, turn in enumerate(turns):
            demo, length = turn.seed - DEVELOPMENT_SEED, {0: 1, 1: 5, 6: 2, 8: 3, 11: 3}[turn.step]
            seen = {key: rows[row] for key, rows in batch.items() if key.endswith(("state", "_image"))}
            self.seen[demo * len(self.actions[0]) + turn.step] = seen
            chunks.append(self.actions[demo][turn.step :][:length])
        return chunks


@pytest.mark.parametrize("how", ["local", "tracked", "served"])
def test_evaluation_feeds_what_training_did(demos, tmp_path, monkeypatch, how):
    monkeypatch.setattr("canon_gym.evaluation.run.usable_cores", lambda: 1)
    policy, masks = Replayer(demos), Tracker if how == "tracked" else lambda: "sim"
    with policy_server(policy, port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        spec = f"ws://127.0.0.1:{server.socket.getsockname()[1]}" if how == "served" else policy
        results = evaluate("CanonLift-ID", spec, masks=masks(), episodes=2, seed=DEVELOPMENT_SEED, max_steps=STEPS)
    assert results.summary["errors"] == 0
    assert len(policy.seen) == 2 * 5
    examples = examples_of(demos, tmp_path, masks=masks())
    for row, seen in policy.seen.items():
        assert same(seen, {key: rows[0] for key, rows in examples.observations(torch.tensor([row]), 3).items()})
    now, before = policy.seen[6]["state"], examples.states[4:7]
    assert np.array_equal(now, before)
    assert not np.array_equal(now[1], now[2])


def test_each_policy_gets_its_own_frames_and_controller_and_its_sizes_must_fit():
    def plain(observation):
        heights["plain"] = observation["state"][2]
        return np.tile([0, 0, 0.95, 0, 0, 0, -1], (10, 1))

    def absolute(observation):
        assert observation["agentview_image"].shape == (2, 16, 16, 3)
        heights["absolute"] = observation["robot0_eef_pos"][-1, 2]
        return np.tile([0, 0, 0.95, np.pi, 0, 0, -1], (10, 1))

    heights, absolute.observed_frames, absolute.proprio = {}, 2, "robomimic"
    absolute.controller = {"input_type": "absolute", "input_ref_frame": "world"}
    policies = {"plain": plain, "absolute": absolute, "other": Policy(blind=True, sizes={"state": 8, "action": 14})}
    with pytest.raises(InputError, match="action of other has 14 values, and that of CanonLift has 7"):
        evaluate("CanonLift-ID", policies, view="rgb", image_size=16, episodes=1, max_steps=21, num_envs=1)
    assert heights["absolute"] == pytest.approx(0.95, abs=0.02)
    assert heights["plain"] > 1.1
