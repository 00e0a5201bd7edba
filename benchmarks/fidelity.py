"""The fast renderer against MuJoCo's OpenGL, on expert and random motion."""

import numpy as np
from common import arguments, machine, print_table
from scipy.ndimage import maximum_filter, minimum_filter

from canon_gym.config import EnvConfig
from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import Label, stack

EVERY = 3


def frame_pairs(task, size, frames):
    """Episodes take turns: the expert, then random actions. Variants change every second episode."""
    fast, native = (TaskEnv(task, EnvConfig(renderer=name, image_size=size)) for name in ("fast", "native"))
    rng, presets = np.random.default_rng(0), list(task.presets.values())
    for index in range(frames):
        episode, step = divmod(index, 12)
        if step == 0:
            for env in (fast, native):
                env.reset(seed=episode, options={"shifts": presets[episode // 2 % len(presets)]})
        yield [env.capture(["image", "labels", "parts", "depth"]) for env in (fast, native)]
        random_action = rng.uniform(-1, 1, fast.action_space.shape)
        for _ in range(EVERY):
            action = random_action if episode % 2 else fast.expert_action()
            fast.step(action)
            native.step(action)


def compare(task, size, frames):
    fast, native = map(stack, zip(*frame_pairs(task, size, frames), strict=True))
    masks = {label.name.lower(): (fast["labels"] == label, native["labels"] == label) for label in Label}
    # An edge is where the part changes, or the depth bends or jumps, within a pixel's 3 x 3 block.
    block, inverse_depth = (1, 1, 3, 3), 1 / native["depth"]
    edge = maximum_filter(native["parts"], block) != minimum_filter(native["parts"], block)
    for axis in (2, 3):
        bend = np.abs(np.diff(inverse_depth, 2, axis, prepend=np.nan, append=np.nan)) * native["depth"] ** 2
        edge |= ~(bend < 0.01)
    error = np.abs(fast["depth"] - native["depth"])[~edge] * 1000
    return {
        "label IoU": {name: float((a & b).sum() / (a | b).sum()) for name, (a, b) in masks.items()},
        "worst depth error off the edges, mm": float(error.max()),
        "pixels off the edges, %": float(100 * (~edge).mean()),
        "mean rgb difference": float(np.abs(fast["image"].astype(np.int16) - native["image"]).mean()),
    }


if __name__ == "__main__":
    options = arguments(__doc__, frames=200)
    print(machine(options.task))
    results = {size: compare(options.task, size, options.frames) for size in (84, 224)}
    for found in results.values():
        found |= {f"IoU, {name}": value for name, value in found.pop("label IoU").items()}
    rows = [[name, *(f"{found[name]:.4f}" for found in results.values())] for name in results[84]]
    print_table([f"{options.task.name}, {options.frames} frames", "84 px", "224 px"], rows)
