"""The LIBERO loops of openpi, vla-eval and LeRobot, on stock LIBERO. Each runs episode `episode` for `steps` steps."""

import asyncio
import gc
import math
import os
from contextlib import closing, contextmanager
from unittest import mock

import numpy as np

from canon_gym.tasks.libero import library
from tests.envs.libero.stock import WAIT, stock_env, stock_task


@contextmanager
def stock(name, rendered, size=256):
    """A new env for each loop, since how many random numbers a reset takes depends on the resets before it.

    Stock renders at every reset and step, for 0.3 s. It is spared all but the steps `rendered`, after the settling.
    """
    library.load()
    from robosuite.utils.binding_utils import MjSim

    render, count = MjSim.render, -10

    def counted(action):
        nonlocal count
        count += 1
        return step(action)

    def maybe(sim, **options):
        shape = (options["height"], options["width"], 3)
        return render(sim, **options) if count in rendered else np.zeros(shape, np.uint8)

    with mock.patch.object(MjSim, "render", maybe), closing(stock_env(name, size)) as env:
        step, env.step = env.step, counted
        yield env
    gc.collect()


def _seed_and_skip(env, seed, episodes):
    """Only the resets of earlier episodes bear on a later one."""
    env.seed(seed)
    for _ in range(episodes):
        env.reset()


def openpi_loop(env, name, episode, steps, address):
    """As examples/libero/main.py, with openpi's client and image tools."""
    from openpi_client import image_tools
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    (task, states), client = stock_task(name), WebsocketClientPolicy(address)
    _seed_and_skip(env, 7, episode)
    env.reset()
    env.set_init_state(states[episode])
    for _ in range(10):
        raw, *_ = env.step(WAIT)
    for step in range(steps):
        if step % 5 == 0:
            scene, wrist = (
                image_tools.resize_with_pad(np.ascontiguousarray(raw[key][::-1, ::-1]), 224, 224)
                for key in ("agentview_image", "robot0_eye_in_hand_image")
            )
            *vector, w = raw["robot0_eef_quat"]
            rotation = np.array(vector) * 2.0 * math.acos(w) / np.sqrt(1.0 - w * w)
            state = np.concatenate([raw["robot0_eef_pos"], rotation, raw["robot0_gripper_qpos"]])
            request = {"observation/image": scene, "observation/wrist_image": wrist, "observation/state": state}
            chunk = client.infer({**request, "prompt": task.language})["actions"]
        raw, *_ = env.step(chunk[step % 5].tolist())
    client._ws.close()


def vla_eval_loop(env, name, episode, steps, address):
    """vla-eval's own benchmark, runner and connection, set up as its orchestrator does, around our stock env."""
    with mock.patch.dict(os.environ):  # Its import chooses EGL.
        from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark
    from vla_eval.connection import Connection
    from vla_eval.orchestrator import _merge_observation_params
    from vla_eval.runners import SyncEpisodeRunner

    suite, index = name.partition("/")[2].split("-")
    (task, states), config = stock_task(name), {"suite": f"libero_{suite}", "seed": 7, "num_steps_wait": 10}

    async def run():
        async with Connection(address, max_retries=1) as connection:
            asked = connection.server_info.get("observation_params", {})
            benchmark = LIBEROBenchmark(**_merge_observation_params(LIBEROBenchmark, config, asked))
            benchmark._env, benchmark._current_task_id = env, int(index)
            benchmark._task_suite = mock.Mock(get_task_init_states=lambda _: states)
            _seed_and_skip(env, benchmark.env_seed, episode)
            about = {"name": task.language, "suite": config["suite"], "task_id": int(index), "task_obj": task}
            await SyncEpisodeRunner().run_episode(
                benchmark, about | {"episode_idx": episode}, connection, max_steps=steps
            )

    asyncio.run(run())


def lerobot_loop(env, name, episode, steps, act):
    """As LeRobot's `LiberoEnv` and `canonical_observation`. `act(observation, instruction)` returns a chunk."""
    task, states = stock_task(name)
    env.reset()
    env.seed(1000 + episode)
    env.reset()
    env.set_init_state(states[episode])
    for _ in range(10):
        raw, *_ = env.step(WAIT)
    queue = []
    for _ in range(steps):
        if not queue:
            xyzw = raw["robot0_eef_quat"].astype(np.float32)
            w = xyzw[3:]
            rotation = xyzw[:3] * (2 * np.arccos(w) / np.sqrt(1 - w * w))
            state = np.concatenate([raw["robot0_eef_pos"], rotation, raw["robot0_gripper_qpos"]]).astype(np.float32)
            images = {key: raw[key][::-1, ::-1] for key in ("agentview_image", "robot0_eye_in_hand_image")}
            queue = list(act({**images, "state": state}, task.language))
        raw, *_ = env.step(queue.pop(0))
