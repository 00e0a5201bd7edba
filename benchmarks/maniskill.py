"""What our wrappers add to ManiSkill's own step, and whether memory grows over resets with clutter."""

import time

import gymnasium as gym
import numpy as np
import psutil
from common import machine, print_table

from canon_gym.envs.maniskill import vulkan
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


def overhead(variant):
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


def memory():
    env, sizes = gym.make(TASK.env_id("ID"), view="rgb"), []
    for index in range(WARM_UP + RESETS):
        env.reset(seed=SEED + index, options={"shifts": TASK.presets[f"OOD{1 + index % 3}"]})
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return [f"{size:.1f}" for size in sizes[WARM_UP - 1 :: RESETS // 3]]


if __name__ == "__main__":
    print_table(["variant", "steps", "ManiSkill, CPU ms", "ours, CPU ms", "added"], map(overhead, ["ID", "OOD3"]))
    print_table([f"MB after {count} resets" for count in range(0, RESETS + 1, RESETS // 3)], [memory()])
    print(f"{machine(TASK)}, {vulkan.driver()}")
