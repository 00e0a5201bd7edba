"""Steps and resets beside robosuite, in one run, on the same cores and the same expert actions."""

import subprocess
import sys
import time
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
from common import arguments, machine, milliseconds, print_table, stock_env

from canon_gym.envs.task_env import TaskEnv

TRUTH = {"camera_depths": True, "camera_segmentations": "class"}
MEMORY = """
import sys, gymnasium as gym, canon_gym, psutil
env = gym.make(sys.argv[1])
for seed in range(501):
    env.reset(seed=seed)
    env.step(env.action_space.sample())
    if seed in (20, 500):
        print(psutil.Process().memory_info().rss // 10**6)
"""


def expert_actions(task):
    env, actions = TaskEnv(task, channels=()), []
    env.reset(seed=0)
    while not actions or not env.step(actions[-1])[2]:
        actions.append(env.expert_action())
    return actions[:-1]


def per_step(reset, step, actions, repeats):
    times = []
    for _ in range(repeats):
        reset()
        step(actions[0])
        start = time.perf_counter()
        for action in actions[1:]:
            step(action)
        times.append((time.perf_counter() - start) / len(actions[1:]))
    return 1000 * float(np.median(times))


def time_robosuite(task, size, actions, tuned, **keywords):
    """Tuned: soft resets, and OpenGL without reflections."""
    env = stock_env(task, size, hard_reset=not tuned, **keywords)

    def reset():
        env.reset()
        env.sim._render_context_offscreen.scn.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = not tuned

    times = per_step(reset, env.step, actions, 1), milliseconds(reset, 2)
    env.close()
    return times


def time_ours(task, size, actions, num_envs=None, **keywords):
    keywords["image_size"] = size
    env = gym.make_vec(task.env_id("ID"), num_envs, **keywords) if num_envs else gym.make(task.env_id("ID"), **keywords)
    if num_envs:
        actions = [np.tile(action, (num_envs, 1)) for action in actions]
    seeds = iter(range(10**6))
    step = per_step(partial(env.reset, seed=[0] * num_envs if num_envs else 0), env.step, actions, 3)
    reset = milliseconds(lambda: env.reset(seed=next(seeds)), 10)
    env.close()
    return step / (num_envs or 1), reset / (num_envs or 1)


def main():
    options = arguments(__doc__, sizes="84,224,512")
    task, actions = options.task, expert_actions(options.task)
    print(machine(task))
    for size in map(int, options.sizes.split(",")):
        peers = {
            kind: [time_robosuite(task, size, actions, tuned, **keywords) for tuned in (False, True)]
            for kind, keywords in {"rgb": {}, "rgb + depth + segmentation": TRUTH}.items()
        }
        rows = []
        for name, kind, keywords in [
            ('`view="rgb"`', "rgb", {"view": "rgb"}),
            ("default (learned masks)", "rgb + depth + segmentation", {}),
            ('`masks="sim"`', "rgb + depth + segmentation", {"masks": "sim"}),
            ("default, `make_vec` of 8, per env", "rgb + depth + segmentation", {"num_envs": 8}),
        ]:
            ours = time_ours(task, size, actions, **keywords)
            for index, what in enumerate(["step", "reset"] if not keywords else ["step"]):
                against = [f"{peer[index]:.0f} ({peer[index] / ours[index]:.1f}x)" for peer in peers[kind]]
                rows.append([f"{what}, {name}", f"{ours[index]:.1f}", *against, kind])
        print_table([f"{task.name}, {size} px", "ms", "stock, ms", "tuned, ms", "robosuite draws"], rows)

    blind = TaskEnv(task, channels=())
    print(f"A step without cameras: {per_step(partial(blind.reset, seed=0), blind.step, actions, 3):.2f} ms")
    used = subprocess.check_output([sys.executable, "-c", MEMORY, task.env_id("OOD2")], text=True).split()
    print("Memory of the default env: {} MB after 20 resets, {} MB after 500".format(*used))
    for name, command in {
        "import canon_gym": ["-c", "import canon_gym"],
        "canon-gym --help": ["-m", "canon_gym.cli", "--help"],
    }.items():
        print(f"{name}: {milliseconds(partial(subprocess.check_output, [sys.executable, *command]), 3):.0f} ms")


if __name__ == "__main__":
    main()
