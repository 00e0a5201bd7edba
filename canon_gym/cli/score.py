"""score."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from canon_gym.cli.options import Cameras, Data, Device, ImageSize, Prompts, Renderer, parse_prompts
from canon_gym.files import reserved, write_text

_COLUMNS = {
    "iou_robot": "robot IoU",
    "iou_gripper": "gripper IoU",
    "iou_target": "target IoU",
    "iou_goal": "goal IoU",
    "iou_other": "other IoU",
    "depth_error": "depth error",
    "relief_error": "relief error",
    "ms_per_frame": "ms a frame",
}


def score(
    task: Annotated[str, Argument(help="A task's name for its ID and OOD1-3, or a full id for that one.")],
    masks: Annotated[str | None, Option(help="The segmenter to score.")] = None,
    depth: Annotated[
        str | None, Option(help="The depth model to score. With neither, both are the bundled one.")
    ] = None,
    prompts: Prompts = None,
    episodes: Annotated[int, Option(help="Per variant.")] = 10,
    seed: Annotated[int, Option(help="The first episode's seed; the others count up from it.")] = 0,
    data: Data = None,
    cameras: Cameras = None,
    image_size: ImageSize = None,
    renderer: Renderer = None,
    device: Device = "auto",
    out: Annotated[Path | None, Option(help="A new JSON file for the scores and the set-up.")] = None,
) -> None:
    """Score a segmenter or a depth model against the simulator, and time it."""
    from canon_gym.cli.terminal import show
    from canon_gym.evaluation.perception import score_perception

    optics: dict[str, Any] = {"cameras": cameras or None, "image_size": image_size, "renderer": renderer}
    with reserved(out) if out else nullcontext():
        found = score_perception(
            task, masks, depth, prompts=parse_prompts(prompts), episodes=episodes, seed=seed, data=data, device=device,
            **optics,
        )  # fmt: skip
        if out:
            write_text(out, json.dumps(found, indent=1) + "\n")
    keys = [key for key in _COLUMNS if key in found["rows"][0]]
    rows = [
        [
            row["variant"],
            row["camera"],
            *("-" if row[k] is None else f"{row[k]:.{1 if k[0] == 'm' else 3}f}" for k in keys),
        ]
        for row in found["rows"]
    ]
    names = " and ".join(dict.fromkeys(found[key] for key in ("masks", "depth") if found[key]))
    title = f"{found['task']}: {names}" + (
        ", started from the simulator's first frame (an oracle)" if found["oracle"] else ""
    )
    lost = sum({row["variant"]: row["episodes_not_started"] for row in found["rows"]}.values())
    motion = {"expert": "the expert", "random": "random actions", "data": data}[found["motion"]]
    note = f"Pixels are pooled over {episodes} episodes of {motion}, without their first frames."
    note += f" In {lost} episodes a prompt found nothing, and the masks count as empty." if lost else ""
    show(title, ["variant", "camera", *(_COLUMNS[key] for key in keys)], rows, note, 2)
