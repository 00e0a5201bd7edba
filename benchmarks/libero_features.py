"""How far DINOv2's features move between the two renderers on LIBERO, and under each factor of the visual suite.

The distance is 1 minus the cosine between the class tokens of two images of one state. Run it in .venv-libero.
"""

from collections import defaultdict
from contextlib import closing

import numpy as np
import torch
from common import machine, print_table

from canon_gym import hub
from canon_gym.config import EnvConfig
from canon_gym.envs.mujoco.release import release_scenes
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.evaluation.suite import SEVERITY
from canon_gym.ood_variants import FACTORS

NAMES = [f"CanonLibero/{name}" for name in ("spatial-0", "object-0", "goal-0", "10-0", "90-73")]
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def images(name, renderer, variants):
    """By variant, both cameras' first images of episode 0, at the 224 px that DINOv2 takes."""
    with closing(TaskEnv(TASKS[name], EnvConfig(renderer=renderer, image_size=224))) as env:
        for variant, shifts in variants.items():
            env.reset(seed=0, options={"shifts": shifts})
            yield variant, env.capture(["image"])["image"]


@torch.inference_mode()
def features(model, pixels):
    batch = torch.from_numpy((pixels / 255 - MEAN) / DEVIATION).float().permute(0, 3, 1, 2)
    return torch.nn.functional.normalize(model(pixel_values=batch).pooler_output, dim=1).numpy()


if __name__ == "__main__":
    model = hub.load_model("Dinov2Model", hub.fetch("facebook/dinov2-small", "foundation"))
    shifted = {f"{name}@{SEVERITY}": [kind(SEVERITY)] for name, kind in FACTORS.items()}
    moves = defaultdict(list)
    for name in NAMES:
        seen = dict(images(name, "fast", {"ID": [], **shifted})) | dict(images(name, "native", {"native renderer": []}))
        plain = seen.pop("ID")
        origin = features(model, plain)
        for variant, pixels in seen.items():
            distance = 1 - (features(model, pixels) * origin).sum(axis=1).mean()
            moves[variant].append((distance, np.abs(pixels.astype(int) - plain).mean()))
        release_scenes()
    print(machine(TASKS[NAMES[0]]))
    means = sorted((*np.mean(each, axis=0), variant) for variant, each in moves.items())
    rows = [[variant, f"{distance:.4f}", f"{error:.2f}"] for distance, error, variant in means]
    print_table(["from the fast renderer's ID to", "feature distance", "mean difference of 255"], rows)
