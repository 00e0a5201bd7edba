"""How often a vision-language model picks the right numbered region on an episode's first frame.

A pick is right if at least half of it lies on the thing, and it covers at least a quarter of the thing.
"""

from collections import Counter

import numpy as np
import torch
from common import arguments, machine, print_table

from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import is_robot, is_target
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.source import ModelConfig
from canon_gym.perception.tracking import regions, vlm
from canon_gym.perception.tracking.tracker import FINGERS, Tracker


def right(mask, truth):
    both = (mask & truth).sum()
    return bool(both >= mask.sum() / 2 and both >= truth.sum() / 4)


@torch.no_grad()
def main():
    options = arguments(__doc__, episodes=3, model="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    task, judge = options.task, vlm.open_model(options.model, torch.device("cpu"))
    print(machine(task))
    env, sam = TaskEnv(task), Tracker(ModelConfig("sam2", task.cameras, prompts="sim")).network((84, 84))
    things = {f"the {task.target_text}": is_target, FINGERS["pick"]: is_robot}
    counts = {words: Counter() for words in things}
    for seed, shifts in enumerate(list(task.presets.values()) * options.episodes):
        env.reset(seed=seed, options={"shifts": shifts})
        frame = env.capture(["image", "labels"])
        for image, labels in zip(frame["image"], frame["labels"], strict=True):
            masks = regions.propose(sam, sam.encode(torch.from_numpy(image[None])), labels.shape)
            pil_image = regions.numbered(image, masks)
            for words, thing in things.items():
                good, count = [right(mask, thing(labels)) for mask in masks], counts[words]
                count.update({"frames": 1, "a right region was offered": any(good), "right by chance": np.mean(good)})
                try:
                    chosen = masks[vlm.pick(judge, pil_image, words, len(masks))].any(axis=0)
                    count["picked right"] += right(chosen, thing(labels))
                except NothingFound:
                    count["reply refused"] += 1
    columns = ["frames", "a right region was offered", "picked right", "right by chance", "reply refused"]
    print_table(["phrase", *columns], [[w, *(f"{c[key]:.3g}" for key in columns)] for w, c in counts.items()])


if __name__ == "__main__":
    main()
