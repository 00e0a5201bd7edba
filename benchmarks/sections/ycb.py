"""CanonGraspYCB beside ManiSkill's own steps and images, on the same scene and cameras."""

import time
from contextlib import closing

import gymnasium as gym
import numpy as np
from figures import Figure
from timing import mean, megabytes, timed

from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from sections.evaluation import Loop, Player, evaluate, figures, on_every_core, together

TASK = TASKS["CanonGraspYCB"]


def _images(simulator, size):
    """What ManiSkill's step does under obs_mode="rgb"."""
    sensors = [simulator.rig.camera(name, (size, size)) for name in TASK.cameras]
    simulator.env.scene.update_render(update_sensors=True, update_human_render_cameras=False)
    for sensor in sensors:
        sensor.capture()
    return np.stack([s.get_obs(rgb=True, depth=False, position=False, segmentation=False)["rgb"][0] for s in sensors])


def _steps(size, view, variants, count):
    with closing(gym.make(TASK.env_id("ID"), view=view, image_size=size)) as env:
        simulator = env.unwrapped.simulator
        for variant in variants:
            env.reset(seed=0, options={"shifts": TASK.presets[variant]})
            ours, physics, images = [], [], []
            for _ in range(count):  # They take turns, so both see the same part of the episode.
                ours.append(timed(env.step, env.unwrapped.expert_action()))
                physics.append(timed(simulator.env.step, env.unwrapped.expert_action()))
                images.append(timed(_images, simulator, size))
            floor = mean(physics).wall
            what = f"step, {size} px, {view}, {variant}"
            yield Figure(what, mean(ours).wall, "ms", floor + mean(images).wall, floor=floor)


def _loop(barrier, seconds, started):
    """The plain loop renders every step. A tuned one, which has a barrier, renders only what the policy reads."""
    player, env, seen = Player(TASK), TaskEnv(TASK, channels=["image"]), {}
    simulator = env.simulator
    env.reset(seed=0, options={"shifts": TASK.presets["OOD1"]})
    start_up = time.time() - started

    def reset(episode):
        observation, _ = env.reset(seed=episode, options={"shifts": TASK.presets["OOD1"]})
        seen["images"] = np.stack([observation[f"{camera}_image"] for camera in TASK.cameras])

    def step(action):
        success = simulator.step(action)
        seen["images"] = None if barrier else _images(simulator, 84)
        return success

    def appearance():
        return _images(simulator, 84) if seen["images"] is None else seen["images"], simulator.proprioception()["state"]

    if barrier:
        barrier.wait()
    return Loop(start_up, player.steps_a_second(reset, step, appearance, seconds))


def _growth(resets):
    with closing(gym.make(TASK.env_id("ID"), view="rgb")) as env:
        sizes = []
        for seed in range(6 + resets):
            env.reset(seed=seed, options={"shifts": TASK.presets[f"OOD{1 + seed % 3}"]})
            if seed in (5, 5 + resets):
                sizes.append(megabytes())
    return Figure(f"growth in memory over {resets} resets with clutter", sizes[1] - sizes[0], "MB")


def grasp(scratch, quick):
    plain = _loop(None, 0 if quick else 6, time.time())
    for size, view in [(84, "l0")] if quick else [(84, "rgb"), (84, "l0"), (224, "rgb"), (512, "rgb")]:
        yield from _steps(size, view, ("ID", "OOD3"), 1 if quick else 6 if size == 84 else 3)
    yield _growth(3 if quick else 45)
    tuned = together(on_every_core(_loop, 0 if quick else 5, time.time()))
    run = evaluate(TASK.env_id("OOD1"), scratch / "run", 4 if quick else 60)
    yield from figures("`eval` on OOD1", run, plain, {"on every core": tuned}, times_stock=2)
