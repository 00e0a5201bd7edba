"""Policies over the network, and the plan over Ray. Everything here stays on loopback."""

import re
import socket
import subprocess
import threading

import numpy as np
import psutil
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError, SetupError
from canon_gym.evaluation.cluster import shares_of
from canon_gym.evaluation.run import EpisodeErrors
from canon_gym.policies import wire
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import StepContext
from canon_gym.policies.serve import policy_server
from tests.policies.servers import openpi_server
from tests.support import COMMAND, DEVELOPMENT_SEED, lines_of, on_ray

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

SETTINGS = {"episodes": 3, "seed": DEVELOPMENT_SEED}
BATCH, TURNS = {"state": np.zeros((1, 8), np.float32)}, [StepContext(0, 5, 8, "lift the cube")]


def outcomes(records):
    return sorted((r["variant"], r["seed"], r["init_hash"], r["success"], r["steps"]) for r in records)


@pytest.fixture(scope="module")
def local():
    return outcomes(evaluate("CanonLift", "bundled:fmp-l0", **SETTINGS).episodes)


@pytest.fixture(scope="module")
def served():
    words = ["serve", "CanonLift", "--policy", "bundled:fmp-l0", "--port", "0"]
    with psutil.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"ws://[\d.:]+\d", server.stdout.readline()).group()
            assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
            yield address
        finally:
            server.kill()


def test_openpis_client_gets_the_local_policys_actions(served, make):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    client, (observation, _) = WebsocketClientPolicy(served), make().reset(seed=0)
    assert client.get_server_metadata()["canon_gym"]["inputs"]["view"] == "l0"
    batch = {key: values[None] for key, values in observation.items()}
    wanted = load_policy("bundled:fmp-l0", "CanonLift").predict(batch, TURNS)[0]
    assert np.array_equal(client.infer({**observation, "seed": 5, "step": np.int64(8)})["actions"], wanted)
    assert client.infer(observation)["actions"].shape == (8, 7)
    with pytest.raises(RuntimeError, match="reads agentview_image"):
        client.infer({"state": observation["state"]})


def test_a_served_policy_scores_as_it_does_locally(served, local):
    results = evaluate("CanonLift", served, **SETTINGS)
    assert outcomes(results.episodes) == local
    setup = results.summary["tasks"]["CanonLift"]["policies"][served]["setup"]
    assert setup["sha256"] == load_policy("bundled:fmp-l0", "CanonLift").about["sha256"]


def test_a_strangers_server_gets_one_episode_at_a_time_and_may_fail():
    requests, replies = [], iter(["Traceback\nValueError: no", {"action": 1}, {"actions": np.ones((4, 7))}, None])
    with openpi_server(lambda request: requests.append(request) or next(replies)) as address:
        policy = load_policy(address, timeout=1)
        failed, unnamed, good, silent, after = (policy.predict(BATCH, TURNS)[0] for _ in range(5))
    assert not policy.parallel_episodes
    assert (requests[0]["prompt"], requests[0]["state"].shape) == ("lift the cube", (8,))
    assert "ValueError: no" in str(failed)
    assert 'lacks "actions"' in str(unnamed)
    assert good.shape == (4, 7)
    assert "--timeout" in str(silent)
    assert after is silent
    assert len(requests) == 4, "a silent server is not waited for again"


def test_a_dead_server_leaves_its_cell_incomplete():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.warns(EpisodeErrors, match="No answer from"):
            results = evaluate("CanonLift-ID", f"ws://127.0.0.1:{reserved.getsockname()[1]}", view="rgb", episodes=3)
    assert results.summary["lost"] == 3


def test_options_after_an_address_are_honoured_or_refused():
    asked = []

    def answer(request):
        asked.append((request["step"], request["agentview_image"].shape))
        return {"actions": np.zeros((50, 7))}

    with openpi_server(answer) as address:
        for options, message in [
            ("", "--view rgb"),
            ("?replan=5", "'replan'"),
            ("?n_action_steps=0", "n_action_steps"),
        ]:
            with pytest.raises(InputError, match=message):
                evaluate("CanonLift-ID", address + options)
        evaluate("CanonLift-ID", f"{address}?n_action_steps=5&view=rgb&image_size=24x32", episodes=1, max_steps=12)
    assert asked == [(step, (24, 32, 3)) for step in (0, 5, 10)]


def test_two_clients_cannot_mix_the_memory_of_a_served_policy():
    with policy_server(load_policy(lambda _: np.ones(7)), port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first, second = (load_policy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}") for _ in range(2))
        answers = [
            client.predict(BATCH, [StepContext(0, 5, step, "")])[0]
            for client, step in [(first, 0), (first, 1), (second, 0), (first, 2)]
        ]
        second.close()
    assert np.array_equal(answers[:3], np.ones((3, 7)))
    assert "another client" in str(answers[3])


def test_a_share_on_ray_reserves_a_gpu_if_it_needs_one():
    nodes = [{"CPU": 4.0}, {"CPU": 16.0, "GPU": 2.0}, {"CPU": 6.0, "GPU": 1.0}]
    assert shares_of(nodes, "cpu") == (26, 1, 0)
    assert shares_of(nodes, "cuda") == shares_of(nodes, "auto") == (3, 6, 1)
    assert shares_of(nodes[:1], "auto") == (4, 1, 0)
    with pytest.raises(SetupError, match="no GPU"):
        shares_of(nodes[:1], "cuda")


def test_objects_never_travel():
    with pytest.raises(ValueError, match="Only arrays of numbers"):
        wire.pack(np.array([object()]))
    with pytest.raises(ValueError, match="Only arrays of numbers"):
        wire.unpack(wire.pack({b"__ndarray__": True, b"data": bytes(8), b"dtype": "O", b"shape": [1]}))


def test_ray_runs_the_same_plan(local, tmp_path):
    words = f"eval CanonLift --policy bundled:fmp-l0 --episodes 3 --seed {DEVELOPMENT_SEED} --num-envs 3 --videos 0"
    on_ray(f"{words} --out run", tmp_path)
    assert outcomes(lines_of(tmp_path / "run")) == local
