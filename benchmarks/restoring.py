"""The mean pixel error to the ID image of the same state, before and after restoring, along the expert's episodes."""

import argparse
from contextlib import closing

import numpy as np
from common import print_table
from PIL import Image

from canon_gym import Canonicalizer
from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.release import release_scenes
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import expanded, lookup
from canon_gym.ood_variants.presets import VARIANTS

EVERY = 15


def images(task, seed):
    """(variants, steps, cameras, H, W, 3), of the same states."""
    with closing(TaskEnv(task, EnvConfig())) as env:
        found = []
        for shifts in task.presets.values():
            env.reset(seed=seed, options={"shifts": shifts})
            found.append([])
            for step in range(task.horizon):
                if step % EVERY == 0:
                    found[-1].append(env.capture(["image"])["image"])
                if env.step(env.expert_action())[2]:
                    break
    release_scenes()
    return np.array(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="Tasks or benchmarks.")
    parser.add_argument("--sheet", help="A .png file for each task's middle step: raw, then restored, by variant.")
    options, rows, sheet = parser.parse_args(), [], []
    for name in options.names:
        errors = []
        for task in (lookup(each)[0] for each in expanded(name)):
            raw, restore = images(task, seed=0), Canonicalizer("restored", task=task)
            both = np.stack([raw, [restore({"image": each}) for each in raw]])
            errors.append(np.abs(both.astype(np.int16) - raw[0]).mean(axis=(2, 3, 4, 5, 6)))
            sheet.append(np.vstack([np.hstack(row[:, len(raw[0]) // 2].reshape(-1, *raw.shape[3:])) for row in both]))
        before, after = np.mean(errors, axis=0)
        cells = [f"{old:.1f} to {new:.1f}" for old, new in zip(before, after, strict=True)]
        rows.append([name, *cells, f"{before[1:].mean() / after[1:].mean():.1f}x"])
    print_table(["Error, of 255", *VARIANTS, "OOD cut"], rows)
    if options.sheet:
        Image.fromarray(np.vstack(sheet)).save(options.sheet)
