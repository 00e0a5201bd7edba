"""Perception and training on the CPU and, where there is one, on CUDA."""

import torch
from common import arguments, machine, milliseconds, print_table

from canon_gym import Canonicalizer
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception.examples import gather
from canon_gym.perception.train import fit_segmenter


def measure(task, data, device):
    canonicalizer, found = Canonicalizer("l1", cameras=task.cameras, task=task, device=device), {}
    for envs in (1, 8, 64):
        frame = {"image": data["image"].reshape(-1, len(task.cameras), *data["image"].shape[1:])[:envs]}
        found[f"L1 from pixels, batch of {envs}, ms per env"] = (
            milliseconds(lambda f=frame: canonicalizer(f), 10) / envs
        )
    steps = 200 if device == "cuda" else 5
    total = milliseconds(lambda: fit_segmenter(data, TrainingConfig(steps, 128, 1e-3), 0, torch.device(device)), 1)
    return found | {"segmenter training, batch of 128, ms a step": total / steps}


if __name__ == "__main__":
    task = arguments(__doc__).task
    print(machine(task), torch.cuda.get_device_name() if torch.cuda.is_available() else "")
    data = gather(task, task.cameras, 84, None, 128, 0)
    results = {device: measure(task, data, device) for device in ["cpu", *["cuda"] * torch.cuda.is_available()]}
    print_table(["", *results], [[name, *(f"{r[name]:.2f}" for r in results.values())] for name in results["cpu"]])
