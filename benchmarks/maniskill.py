"""CanonGraspYCB: what our wrappers add to ManiSkill's step, memory over resets, and success without skill."""

import sys
import time

import gymnasium as gym
import numpy as np
import psutil
from common import machine, print_table

from canon_gym.envs.maniskill import vulkan
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS

TASK = TASKS["CanonGraspYCB"]
SEED, EPISODES, RESETS, WARM_UP = 10**6, 6, 300, 30


def bare_step(world, sensors, action):
    """ManiSkill's own step with a segmentation, on the same scene and cameras."""
    world.step(action)
    world.scene.update_render(update_sensors=True, update_human_render_cameras=False)
    for sensor in sensors:
        sensor.capture()
    return [sensor.get_obs(rgb=False, depth=False, position=False, segmentation=True) for sensor in sensors]


def _overhead(variant):
    """Both play the same episodes in turn, step by step, so that a busy machine slows them alike."""
    ours, bare = (gym.make(TASK.env_id(variant), masks="sim") for _ in range(2))
    simulator, times = bare.unwrapped.simulator, []
    sensors = [simulator.rig.camera(name, bare.unwrapped.image_size) for name in TASK.cameras]
    for seed in range(SEED, SEED + EPISODES):
        ours.reset(seed=seed)
        bare.reset(seed=seed)
        over = False
        while not over:
            action = ours.unwrapped.expert_action()
            start = time.process_time()
            bare_step(simulator.world, sensors, action)
            middle = time.process_time()
            over = any(ours.step(action)[2:4])
            times.append((middle - start, time.process_time() - middle))
    theirs, wrapped = 1000 * np.mean(times, axis=0)
    return variant, len(times), f"{theirs:.1f}", f"{wrapped:.1f}", f"{wrapped / theirs - 1:+.1%}"


def overhead():
    print_table(["variant", "steps", "ManiSkill, CPU ms", "ours, CPU ms", "added"], map(_overhead, ["ID", "OOD3"]))


def memory():
    env, sizes = gym.make(TASK.env_id("ID"), view="rgb"), []
    for index in range(WARM_UP + RESETS):
        env.reset(seed=SEED + index, options={"shifts": TASK.presets[f"OOD{1 + index % 3}"]})
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    marks = range(0, RESETS + 1, RESETS // 3)
    print_table([f"MB after {mark} resets" for mark in marks], [[f"{sizes[WARM_UP - 1 + mark]:.1f}" for mark in marks]])


def baselines():
    """One variant stands for all, since these policies see nothing and shifts leave the physics alone."""
    env, rng, rows = TaskEnv(TASK, channels=()), np.random.default_rng(0), []
    for name, policy in [("random", lambda: rng.uniform(-1, 1, 7)), ("do nothing", lambda: np.zeros(7))]:
        successes = 0
        for seed in range(100):
            env.reset(seed=seed, options={"shifts": TASK.presets["OOD3"]})
            successes += any(env.simulator.step(policy()) for _ in range(TASK.horizon))
        rows.append([name, successes])
    print_table(["policy", "successes of 100"], rows)


if __name__ == "__main__":
    for measure in (overhead, memory, baselines):
        if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            measure()
    print(f"{machine(TASK)}, {vulkan.driver()}")
