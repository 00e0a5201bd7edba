"""IoU of the bundled segmenter against the simulator, in every preset of a scene and in colours that none uses."""

from common import arguments, machine, print_table

from canon_gym.envs.tasks import TASKS
from canon_gym.evaluation.perception import ALL, score_perception
from canon_gym.ood_variants import Recolor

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


if __name__ == "__main__":
    options = arguments(__doc__, episodes=10)
    task, masks = options.task, ("robot", "target")
    print(machine(task))
    siblings = [each for each in TASKS.values() if each.scene == task.scene]
    variants = {t.env_id(v): shifts for t in siblings for v, shifts in t.presets.items() if shifts} | DEVELOPMENT
    found = score_perception(task.env_id("ID"), "learned", episodes=options.episodes, variants=variants)["rows"]
    scores = {(row["variant"], row["camera"], mask): f"{row[f'iou_{mask}']:.3f}" for row in found for mask in masks}
    columns = [(camera, mask) for camera in (ALL, task.cameras[0]) for mask in masks]
    print_table(
        ["variant", *masks, *(f"{mask}, {task.cameras[0]} alone" for mask in masks)],
        [[variant, *(scores[variant, *column] for column in columns)] for variant in ("ID", *variants)],
    )
