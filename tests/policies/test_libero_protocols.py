"""On LIBERO, each protocol gives a policy the very bytes that its project's own loop would."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.evaluation.workers import Workers
from canon_gym.policies import libero_inputs, wire
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Misconfigured, Policy, StepContext
from tests.policies.reference_loops import lerobot_loop, openpi_loop, stock, vla_eval_loop
from tests.policies.servers import openpi_server, vla_eval_server

pytestmark = [pytest.mark.libero, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

BOTH = {"send_wrist_image": True, "send_state": True}
SERVERS = {
    "pi0": BOTH,
    "oft": {**BOTH, "env_seed": 0, "quat_no_antipodal": True},
    "xvla": {**BOTH, "absolute_action": True},
    "openvla": {"seed": 0},
    "groot": {"send_state": True, "max_episode_steps": 300},
}
"""What vla-eval's servers ask for."""
SUITES = {"spatial": 10, "object": 10, "goal": 10, "10": 10, "90": 90}
QUICK = ("CanonLibero/object-0", 0, "pi0")
SWEEP = [
    pytest.param(f"CanonLibero/{suite}-{place * count // 5 + 1}", place % 2, kind, marks=pytest.mark.slow)
    for suite, count in SUITES.items()
    for place, kind in enumerate(SERVERS)
]


@pytest.fixture(scope="module", autouse=True)
def no_worker_is_left():
    yield
    Workers.end_parked()


def chunk_for(request, steps):
    """Actions that depend on every byte of the request."""
    return np.random.default_rng(zlib.crc32(wire.pack(request))).uniform(-1, 1, (steps, 7))


def run(name, episode, steps, policy):
    results = evaluate(
        f"{name}-ID",
        policy,
        episodes=1,
        seed=episode,
        max_steps=steps,
        renderer="native",
        num_envs=1,
        keep_workers=True,
    )
    assert results.summary["errors"] == 0


@pytest.mark.parametrize(("name", "episode", "_"), [QUICK, *SWEEP])
def test_openpi_gets_the_bytes_of_its_own_loop(name, episode, _):
    received = []
    with openpi_server(lambda request: {"actions": chunk_for(request, 10)}, received=received) as address:
        with stock(name, rendered=[0, 5]) as env:
            openpi_loop(env, name, episode, 6, address)
        run(name, episode, 6, f"{address}?protocol=openpi-libero")
    assert [theirs == ours for theirs, ours in zip(received[:2], received[2:], strict=True)] == [True] * 2


@pytest.mark.parametrize(("name", "episode", "kind"), [QUICK, *SWEEP])
def test_vla_eval_gets_the_bytes_of_its_own_loop(name, episode, kind):
    with vla_eval_server(lambda request, _: chunk_for(request, 2), SERVERS[kind], chunk_size=2) as server:
        with stock(name, rendered=[0, 1, 2]) as env:
            vla_eval_loop(env, name, episode, 3, server.url)
        assert server.ended.acquire(timeout=10)
        run(name, episode, 3, f"{server.url}?protocol=vla-eval-libero")
        assert server.ended.acquire(timeout=10)
    for end in server.payloads("end"):
        end["elapsed_sec"] = None
    messages = [wire.pack(entry[:2]) for entry in server.log]
    assert [theirs == ours for theirs, ours in zip(messages[:5], messages[5:], strict=True)] == [True] * 5


@pytest.mark.parametrize(("name", "episode", "_"), SWEEP)
def test_lerobots_policies_get_the_bytes_of_its_env(name, episode, _):
    """LeRobot needs another Python. test_lerobot_libero.py goes on from `for_lerobot` to the model."""
    seen = []

    def act(observation, instruction):
        seen.append(wire.pack([observation, instruction]))
        return chunk_for(observation, 4).astype(np.float32)

    class Ours(Policy):
        def predict(self, batch, contexts):
            observation = {key: rows[0] for key, rows in libero_inputs.for_lerobot(batch).items()}
            return [act(observation, contexts[0].instruction)]

    with stock(name, rendered=[0, 4], size=360) as env:
        lerobot_loop(env, name, episode, 5, act)
    run(name, episode, 5, Ours(inputs=libero_inputs.inputs("lerobot", 360)))
    assert [theirs == ours for theirs, ours in zip(seen[:2], seen[2:], strict=True)] == [True] * 2


def test_a_server_on_libero_must_name_its_convention():
    with openpi_server(lambda _: {}) as address, vla_eval_server() as server:
        for spec, project in [(address, "openpi"), (f"{server.url}?protocol=vla-eval", "vla-eval")]:
            with pytest.raises(InputError, match=f"protocol={project}-libero if .* protocol={project}-plain if"):
                evaluate("CanonLibero/goal-0", spec, view="rgb")


def test_options_replace_a_conventions_defaults_and_a_short_chunk_is_refused():
    batch = {f"{camera}_image": np.zeros((1, 8, 8, 3), np.uint8) for camera in ("agentview", "robot0_eye_in_hand")}
    batch |= {
        "robot0_eef_pos": np.ones((1, 3)),
        "robot0_eef_quat": np.eye(4)[3:],
        "robot0_gripper_qpos": np.ones((1, 2)),
    }
    with openpi_server(lambda _: {"actions": np.zeros((4, 7))}) as address, vla_eval_server(params=BOTH) as server:
        short, enough = (load_policy(f"{address}?protocol=openpi-libero{o}") for o in ("", "&n_action_steps=4&view=l0"))
        error, chunk = (policy.predict(batch, [StepContext(0, 0, 0, "")])[0] for policy in (short, enough))
        one_camera = load_policy(f"{server.url}?protocol=vla-eval-libero&send_wrist_image=false")
        for policy in (short, enough, one_camera):
            policy.close()
    assert isinstance(error, Misconfigured)
    assert (chunk.shape, enough.view, enough.about["n_action_steps"]) == ((4, 7), "l0", 4)
    assert (one_camera.inputs["cameras"], one_camera.about["params"]["send_state"]) == (["agentview"], True)


@given(st.integers(0, 2**32), st.integers(16, 400), st.integers(16, 400))
def test_rotations_and_padding_round_as_in_their_projects(seed, height, width):
    from openpi_client import image_tools
    from robosuite.utils.transform_utils import quat2axisangle
    from vla_eval import rotation

    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    assert np.array_equal(libero_inputs.resize_with_pad(image, 224), image_tools.resize_with_pad(image, 224, 224))
    for each in [Rotation.identity(), *Rotation.random(10, rng)]:
        matrix, xyzw = each.as_matrix().astype(np.float32), each.as_quat() * rng.choice([-1, 1])
        assert np.array_equal(libero_inputs.quaternion(matrix), rotation.matrix_to_quat(matrix))
        assert np.array_equal(libero_inputs.axis_angle(xyzw), quat2axisangle(xyzw.copy()))
        assert np.array_equal(libero_inputs.shortest_axis_angle(xyzw).astype("f"), rotation.quat_to_axisangle(xyzw))
