"""A LIBERO step and a whole evaluation against stock LIBERO's, and the memory of eight envs. Run it in .venv-libero.

Times are CPU times, so that other programs disturb them little. Those "on all cores" divide by the number of cores what
can run side by side: our workers, copies of the tuned loop, and in openpi's loop the threads of software OpenGL.
"""

import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "egl")
sys.path.append(str(Path(__file__).parents[1]))

import gymnasium as gym
import numpy as np
from common import machine, print_table
from openpi_client import image_tools, msgpack_numpy
from timing import CORES, command, megabytes
from websockets.sync.server import serve

from canon_gym.envs.tasks import TASKS
from tests.envs.libero.stock import WAIT, rendering, stock_env, stock_task

TASK, EPISODES, STEPS, REPLAN, ENVS = TASKS["CanonLibero/spatial-0"], 50, 20, 5, 8
PHYSICS = ("exact", "compiled")
RNG = np.random.default_rng(0)


def chunk():
    """The arm wanders, so that neither camera sees the same twice, and no episode ends early."""
    return np.column_stack([RNG.uniform(-0.3, 0.3, (REPLAN, 6)), np.full(REPLAN, -1)])


def seconds(work):
    """Of this thread, and of the others."""
    own, total = time.thread_time(), time.process_time()
    work()
    own = time.thread_time() - own
    return np.array([own, time.process_time() - total - own])


def stock_costs():
    """Of a reset, a step with its images as openpi prepares them, and a step without images."""
    env, states = stock_env(TASK.name), stock_task(TASK.name)[1]
    actions = np.concatenate([chunk() for _ in range(STEPS // REPLAN)]).tolist()

    def steps():
        for action in actions:
            observation = env.step(action)[0]
            for camera in TASK.cameras:
                image = np.ascontiguousarray(observation[f"{camera}_image"][::-1, ::-1])
                image_tools.resize_with_pad(image, 224, 224)

    env.step(WAIT)
    reset = seconds(lambda: (env.reset(), env.set_init_state(states[0])))
    with rendering(False):
        for _ in range(10):
            env.step(WAIT)
        blind = seconds(lambda: [env.step(action) for action in actions])
    seeing = seconds(steps)
    env.close()
    return reset, seeing / STEPS, blind / STEPS


def our_step(physics):
    env = gym.make(TASK.env_id("ID"), view="rgb", physics=physics)
    env.reset(seed=0)
    for action in chunk():
        env.step(action)
    cost = seconds(lambda: [env.step(action) for _ in range(STEPS) for action in chunk()])
    env.close()
    return cost.sum() / STEPS / REPLAN


def answer(connection):
    connection.send(msgpack_numpy.packb({}))
    for _ in connection:
        connection.send(msgpack_numpy.packb({"actions": chunk()}))


def our_evaluation(physics):
    """The whole command's CPU seconds, from its start."""
    with serve(answer, "127.0.0.1", 0, compression=None, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        policy = f"ws://127.0.0.1:{server.socket.getsockname()[1]}?protocol=openpi-libero"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command(
            "eval",
            TASK.env_id("ID"),
            "--policy",
            policy,
            "--episodes",
            EPISODES,
            "--physics",
            physics,
            "--timeout",
            600,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


_HOLD = """
import sys, gymnasium as gym, canon_gym
envs = gym.make_vec(sys.argv[1], num_envs=int(sys.argv[2]), view="rgb")
envs.reset(seed=0)
for _ in range(5):
    envs.step(envs.action_space.sample())
print(flush=True)
input()
"""


def gigabytes(processes, envs):
    """Of so many processes with so many envs each, as an evaluation has on as many cores."""
    words = [sys.executable, "-c", _HOLD, TASK.env_id("ID"), str(envs)]
    running = [subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(processes)]
    for process in running:
        process.stdout.readline()
    total = sum(megabytes(process.pid) for process in running)
    for process in running:
        process.communicate(b"\n")
    return total / 1000


def speed():
    step, (reset, seeing, blind) = np.array([our_step(physics) for physics in PHYSICS]), stock_costs()
    steps, frames = TASK.horizon + 10, TASK.horizon // REPLAN
    reference, tuned = reset + steps * seeing, (reset + frames * seeing + (steps - frames) * blind).sum()
    ours = np.array([our_evaluation(physics) for physics in PHYSICS]) / EPISODES
    rows = [
        ("step, ms of CPU", "stock", 1000 * seeing.sum(), 1000 * step),
        ("episode, s of CPU", "openpi's loop", reference.sum(), ours),
        ("episode, s on all cores", "openpi's loop", reference @ (1, 1 / CORES), ours / CORES),
        ("episode, s on all cores", "tuned loop", tuned / CORES, ours / CORES),
    ]
    cells = [
        [*words, f"{theirs:.1f}", *(f"{each:.2f} ({theirs / each:.1f}x)" for each in own)]
        for *words, theirs, own in rows
    ]
    print_table(["", "against", "theirs", *PHYSICS], cells)


def memory():
    rows = [[ENVS // envs, envs, f"{gigabytes(ENVS // envs, envs):.2f}"] for envs in (ENVS, 1)]
    print_table(["processes", "envs in each", "GB"], rows)


if __name__ == "__main__":
    print(machine(TASK))
    for name in sys.argv[1:] or ["speed", "memory"]:
        {"speed": speed, "memory": memory}[name]()
