"""Other projects' servers: keys, API keys and vla-eval's protocol. Everything here stays on loopback."""

import json

import numpy as np
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError, SetupError
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Misconfigured, StepContext, Unreachable
from tests.policies.servers import openpi_server, vla_eval_server
from tests.support import DEVELOPMENT_SEED

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

BATCH = {"state": np.zeros((1, 8), np.float32), "agentview_image": np.zeros((1, 16, 16, 3), np.uint8)}
SMALL = {"view": "rgb", "image_size": 16, "seed": DEVELOPMENT_SEED, "videos": 0}
KEY = "a-key-for-this-test"


@pytest.fixture(autouse=True)
def no_key_of_the_users(monkeypatch):
    monkeypatch.delenv("OPENPI_API_KEY", raising=False)


def answers(spec, steps=(0,)):
    policy = load_policy(spec, timeout=5)
    try:
        return [policy.predict(BATCH, [StepContext(0, 3, step, "lift")])[0] for step in steps]
    finally:
        policy.close()


def test_keys_are_renamed_nested_or_dropped():
    requests = []
    with openpi_server(lambda request: requests.append(request) or {"plan": np.ones((9, 7))}) as address:
        renames = "rename.agentview_image=images[top]&rename.state=observation.q&rename.seed=none&rename.actions=plan"
        (chunk,) = answers(f"{address}?{renames}&n_action_steps=2")
        assert load_policy(f"{address}?{renames}").about["renames"]["seed"] == "none"
        for wrong, message in [("rename.image=x", "Valid: state, agentview_image"), ("rename.state=step[0]", "Two")]:
            (error,) = answers(f"{address}?{wrong}")
            assert isinstance(error, Misconfigured)
            assert message in str(error)
        with pytest.raises(InputError, match="takes a key"):
            load_policy(f"{address}?rename.state=a[b")
    (request,) = requests
    assert chunk.shape == (2, 7)
    assert list(request) == ["observation.q", "images", "prompt", "step"]
    assert request["images"]["top"].shape == (16, 16, 3)


def test_the_api_key_is_sent_and_never_written(tmp_path, monkeypatch):
    with openpi_server(lambda _: f"Traceback\nValueError: the quota of {KEY} is spent", key=KEY) as address:
        with pytest.raises(SetupError, match=r"without an API key \(HTTP 401\).*OPENPI_API_KEY"):
            load_policy(address)
        monkeypatch.setenv("OPENPI_API_KEY", f"{KEY}\n")
        monkeypatch.setenv("OTHER_KEY", f"not-{KEY}")
        for options, message in [
            (f"api_key={KEY}", "api_key_env=VARIABLE"),
            (f"api_key_env={KEY}", "is not set"),
            ("api_key_env=OTHER_KEY", "refused the API key"),
            ("api_key_env=none", "without an API key"),
            ("protocol=vla-eval", "without an API key"),
        ]:
            with pytest.raises((InputError, SetupError), match=message) as refusal:
                load_policy(f"{address}?{options}")
            assert KEY not in str(refusal.value)
        with pytest.warns(UserWarning, match="the quota of <API key> is spent"):
            evaluate("CanonLift-ID", address, episodes=1, out=tmp_path / "run", **SMALL)
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert "the quota of" in (tmp_path / "run" / "episodes.jsonl").read_text()
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_a_wrong_protocol_is_refused():
    with openpi_server(lambda _: {"actions": np.zeros(7)}) as openpi, vla_eval_server() as server:
        for spec, message in [
            (f"{openpi}?protocol=libero", "Valid: openpi, openpi-libero, openpi-plain, vla-eval, "),
            (f"{openpi}?protocol=openpi-libero", "for LIBERO's tasks, and CanonLift is none"),
            (f"{openpi}?protocol=openpi-libero&cameras=agentview", "decides cameras"),
            (f"{openpi}?protocol=vla-eval", "An openpi server needs protocol=openpi"),
            (f"{server.url}?protocol=vla-eval&send_state=true", "Unknown option"),
        ]:
            with pytest.raises(InputError, match=message):
                evaluate("CanonLift-ID", spec, **SMALL)
        assert "protocol=vla-eval" in load_policy(server.url, timeout=0.2).about["unreachable"]


def test_a_batching_server_gets_episodes_side_by_side_and_each_its_own_actions():
    def act(observation, step):
        return np.tile(np.sin(1e3 * observation["state"][:7] + step), (4, 1))

    def states_by_seed(server):
        states, seeds = {}, {}
        for kind, payload, session in server.log:
            if kind == "start":
                seeds[session] = payload["task"]["episode_idx"]
            elif kind == "observation":
                states.setdefault(seeds[session], []).append(payload["state"].tolist())
        return states

    with vla_eval_server(act) as alone, vla_eval_server(act, max_batch_size=4, max_wait_time=0.5) as batching:
        specs = [f"{server.url}?protocol=vla-eval" for server in (batching, alone)]
        results = evaluate("CanonLift-ID", specs, episodes=6, num_envs=4, max_steps=14, **SMALL)
        assert all(server.ended.acquire(timeout=10) for server in (alone, batching) for _ in range(6))
    assert results.summary["errors"] == 0
    assert [len({session for *_, session in server.log}) for server in (alone, batching)] == [1, 4]
    assert max(batching.batches) > 1
    assert sum(batching.batches) == sum(alone.batches) == 6 * 4
    assert states_by_seed(batching) == states_by_seed(alone)
    assert [(end["metrics"], end["steps"]) for end in batching.payloads("end")] == [({"success": False}, 14)] * 6
    first = alone.payloads("observation")[0]
    assert (list(first["images"]), first["task_description"]) == (["agentview", "robot0_eye_in_hand"], "lift the cube")
    setup = results.summary["tasks"]["CanonLift"]["policies"][specs[1]]["setup"]
    assert (setup["protocol"], setup["server"]["model_server"]) == ("vla-eval", "Server")


def test_an_error_on_a_vla_eval_server_fails_one_episode_and_its_state_is_never_guessed():
    with vla_eval_server(lambda _, step: np.full(7, 1 / (1 - step))) as server:
        good, failed, orphan, fresh = answers(f"{server.url}?protocol=vla-eval", steps=[0, 1, 2, 0])
    assert good.tolist() == fresh.tolist() == [1] * 7
    assert "ZeroDivisionError" in str(failed)
    assert isinstance(orphan, Unreachable)


def test_n_action_steps_cuts_a_chunk_or_ends_the_run():
    with vla_eval_server(chunk_size=None) as whole, vla_eval_server() as buffering:
        assert answers(f"{whole.url}?protocol=vla-eval&n_action_steps=3")[0].shape == (3, 7)
        with pytest.raises(InputError, match="start the server with chunk_size 3"):
            evaluate("CanonLift-ID", f"{buffering.url}?protocol=vla-eval&n_action_steps=3", **SMALL)


def test_a_server_whose_actions_mean_something_else_is_refused():
    from vla_eval import specs

    for protocol, settings, message in [
        ("vla-eval-libero", {"action_spec": {"gripper": specs.GRIPPER_01}}, "gripper as continuous_01"),
        ("vla-eval-libero", {"action_spec": {"position": specs.POSITION_ABSOLUTE}}, "position as absolute_xyz"),
        ("vla-eval-libero", {"params": {"env_seed": 3}}, "env_seed=3"),
        ("vla-eval-libero", {"params": {"max_steps": 800}}, "--max-steps"),
        ("vla-eval", {"params": {"absolute_action": True}}, "controller=JSON"),
    ]:
        with vla_eval_server(**settings) as server, pytest.raises(InputError, match=message):
            load_policy(f"{server.url}?protocol={protocol}")


def test_one_run_pairs_a_checkpoint_under_both_renderers():
    fast, native = "bundled:fmp-rgb", "bundled:fmp-rgb?renderer=native"
    with pytest.raises(InputError, match="has renderer=native, and the run renderer=fast"):
        evaluate("CanonLift-ID", [fast, native], renderer="fast")
    results = evaluate("CanonLift-ID", [fast, native], episodes=1, max_steps=2, seed=DEVELOPMENT_SEED)
    setups = [row["setup"] for row in results.summary["tasks"]["CanonLift"]["policies"].values()]
    assert [setup["renderer"] for setup in setups] == ["fast", "native"]
    assert len({record["init_hash"] for record in results.episodes}) == 1
    assert f'"against_policy": "{fast}"' in json.dumps(results.summary)
