"""A Meta-World step with one camera, against the library's own `step` and `render`, in CPU time."""

import os
import time

os.environ.setdefault("MUJOCO_GL", "egl")

import gymnasium as gym
import numpy as np
from common import arguments, machine, print_table
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

from canon_gym.envs.tasks import TASKS


def cpu_milliseconds(step, actions):
    """The mean, and the images. The first step warms up."""
    images = [step(actions[0])]
    start = time.process_time()
    images += [step(action) for action in actions[1:]]
    return 1000 * (time.process_time() - start) / (len(actions) - 1), np.array(images, int)


def lowest_iou(name, camera, size, actions):
    """Over the roles, between the labels of the fast renderer and of the native one."""
    labels = []
    for renderer in ("fast", "native"):
        options = {"cameras": camera, "image_size": size, "renderer": renderer, "channels": "labels", "masks": "sim"}
        env = gym.make(f"CanonMetaWorld/{name}-ID", view="rgb", **options)
        env.reset(seed=0)
        labels.append(np.array([env.step(action)[0][f"{camera}_labels"] for action in actions]))
        env.close()
    fast, native = labels
    return min(
        ((fast == role) & (native == role)).sum() / ((fast == role) | (native == role)).sum()
        for role in np.unique(labels)
    )


def compare(name, camera, size, steps):
    env = gym.make(f"CanonMetaWorld/{name}-ID", view="rgb", cameras=camera, image_size=size)
    env.reset(seed=0)
    actions = []
    for _ in range(steps + 1):
        actions.append(env.unwrapped.expert_action())
        env.step(actions[-1])
    env.reset(seed=0)
    ours, our_images = cpu_milliseconds(lambda action: env.step(action)[0][f"{camera}_image"], actions)

    stock = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-v3-goal-observable"](seed=0, render_mode="rgb_array")
    renderer = stock.mujoco_renderer
    renderer.camera_id, renderer.width, renderer.height = stock.model.camera(camera).id, size, size
    stock.reset()

    def stock_step(action):
        stock.step(action)
        return stock.render()

    theirs, their_images = cpu_milliseconds(stock_step, actions)
    stock.close()
    errors = np.abs(our_images - their_images[:, ::-1, ::-1])  # The library's corner cameras are upside down.
    iou = lowest_iou(name, camera, size, actions)
    ratio, close = f"{theirs / ours:.1f}x", f"{100 * (errors.max(axis=-1) <= 8).mean():.1f}"
    return [name, f"{theirs:.0f}", f"{ours:.1f}", ratio, f"{errors.mean():.2f}", close, f"{iou:.4f}"]


if __name__ == "__main__":
    options = arguments(__doc__, tasks="pick-place,door-open,window-open", camera="corner2", size=224, steps=40)
    rows = [compare(name, options.camera, options.size, options.steps) for name in options.tasks.split(",")]
    print(machine(TASKS["CanonMetaWorld/pick-place"]))
    fidelity = ["mean error of 255", "% of pixels within 8", "lowest label IoU"]
    print_table(["task", "stock, ms", "ours, ms", "ratio", *fidelity], rows)
