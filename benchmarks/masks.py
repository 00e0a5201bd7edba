"""IoU of the bundled segmenter against the simulator, on every second frame of the expert's episodes."""

from common import arguments, machine, print_table

from canon_gym import Canonicalizer
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.frames import stack
from canon_gym.ood_variants import Recolor
from canon_gym.perception.scores import iou, overlaps

DEVELOPMENT = {
    "orange on purple": [Recolor("target", (1, 0.5, 0)), Recolor("table", (0.5, 0.1, 0.6))],
    "cyan on teal": [Recolor("target", (0, 0.8, 0.8)), Recolor("table", (0, 0.5, 0.5))],
    "grey table": [Recolor("table", (0.45, 0.45, 0.45))],
    "near-black table": [Recolor("table", (0.03, 0.03, 0.03))],
    "grey target": [Recolor("target", (0.5, 0.5, 0.5))],
    "near-black target": [Recolor("target", (0.03, 0.03, 0.03))],
    "dark grey on light grey": [Recolor("target", (0.3, 0.3, 0.3)), Recolor("table", (0.6, 0.6, 0.6))],
}
"""Colours that no preset uses."""


def score(task, shifts, episodes, seed=0, **keywords):
    """IoU with the pixels of all frames and cameras pooled, and of the first camera alone."""
    env, frames = TaskEnv(task, channels=(), **keywords), []
    for episode in range(seed, seed + episodes):
        env.reset(seed=episode, options={"shifts": shifts})
        for step in range(task.horizon):
            if step % 2 == 0:
                frames.append(env.capture(["image", "labels"]))
            if env.step(env.expert_action())[2]:
                break
    env.close()
    truth = stack(frames)
    predicted = Canonicalizer(cameras=env.cameras, task=task).perceive(truth)["labels"]
    alone = iou(overlaps(predicted[:, 0], truth["labels"][:, 0]))
    return iou(overlaps(predicted, truth["labels"])) | {
        f"{name}, {env.cameras[0]} alone": v for name, v in alone.items()
    }


if __name__ == "__main__":
    options = arguments(__doc__, episodes=10)
    print(machine(options.task))
    siblings = [task for task in TASKS.values() if task.scene == options.task.scene]
    variants = {"ID": ()} | {t.env_id(v): shifts for t in siblings for v, shifts in t.presets.items() if shifts}
    results = {name: score(options.task, shifts, options.episodes) for name, shifts in (variants | DEVELOPMENT).items()}
    print_table(
        ["variant", *results["ID"]], [[name, *(f"{v:.3f}" for v in found.values())] for name, found in results.items()]
    )
