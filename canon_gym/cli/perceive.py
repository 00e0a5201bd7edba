"""canonicalize, score, and the training of perception on the user's data."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from canon_gym.cli.options import Cameras, Depth, Device, Masks, Prompts, Renderer, parse_prompts
from canon_gym.files import refuse_existing, write_text

_FOOTAGE = "video, a folder of pictures or an HDF5 file"
_COLUMNS = {
    "iou_robot": "robot IoU",
    "iou_gripper": "gripper IoU",
    "iou_target": "target IoU",
    "depth_error": "depth error",
    "relief_error": "relief error",
    "ms_per_frame": "ms a frame",
}

FootageCameras = Annotated[
    list[str] | None, Option("--camera", help="An HDF5 file's cameras to use, or a name for a video's. Repeat.")
]
Demonstrations = Annotated[Path, Argument(help="ID demonstrations, from `collect` or `convert`.")]
Out = Annotated[Path, Option(help="A new checkpoint folder.")]
Model = Annotated[str | None, Option(help="Other weights to adapt: a name on the Hugging Face Hub, or a folder.")]
Epochs = Annotated[int | None, Option(help="Passes over the frames. [default: the paper's]")]
Split = Annotated[str | None, Option(help="Use only the demonstrations that mask/SPLIT lists.")]


def canonicalize(
    data: Annotated[Path, Argument(help=f"A {_FOOTAGE}.")],
    out: Annotated[Path, Option(help="A new .mp4, .mkv or folder; for HDF5, a new .hdf5.")],
    view: str = "l0",
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    cameras: FootageCameras = None,
    task: Annotated[str | None, Option(help="The task whose bundled segmenter or text is meant.")] = None,
    device: Device = "auto",
) -> None:
    """Put recorded frames through perception and a view."""
    from canon_gym.datasets.canonicalize import canonicalize

    perception = {"masks": masks, "depth": depth, "prompts": parse_prompts(prompts), "device": device}
    print(f"Wrote {canonicalize(data, out, view, cameras=cameras, task=task, **perception)} frames to {out}.")


def score(
    task: Annotated[str, Argument(help="A task's name for its ID and OOD1-3, or a full id for that one.")],
    masks: Annotated[str | None, Option(help="The segmenter to score.")] = None,
    depth: Annotated[
        str | None, Option(help="The depth model to score. With neither, both are the bundled one.")
    ] = None,
    prompts: Prompts = None,
    episodes: Annotated[int, Option(help="Of the expert, per variant.")] = 10,
    seed: Annotated[int, Option(help="The first episode's seed; the others count up from it.")] = 0,
    cameras: Cameras = None,
    image_size: int = 84,
    renderer: Renderer = None,
    device: Device = "auto",
    out: Annotated[Path | None, Option(help="A new JSON file for the scores and the set-up.")] = None,
) -> None:
    """Score a segmenter or a depth model against the simulator, and time it."""
    from canon_gym.cli.terminal import show
    from canon_gym.evaluation.perception import score_perception

    if out:
        refuse_existing(out)
    optics: dict[str, Any] = {"cameras": cameras or None, "image_size": image_size, "renderer": renderer}
    found = score_perception(
        task, masks, depth, prompts=parse_prompts(prompts), episodes=episodes, seed=seed, device=device, **optics
    )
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
    title = f"{found['task']}: {names}" + ", started from the simulator's first frame (an oracle)" * found["oracle"]
    lost = sum({row["variant"]: row["episodes_not_started"] for row in found["rows"]}.values())
    note = f"Pixels are pooled over {episodes} episodes, without their first frames."
    note += f" In {lost} episodes a prompt found nothing, and the masks count as empty." * bool(lost)
    show(title, ["variant", "camera", *(_COLUMNS[key] for key in keys)], rows, note, 2)


def sam3(
    data: Demonstrations,
    out: Out,
    prompts: Prompts = None,
    model: Model = None,
    epochs: Epochs = None,
    batch_size: int = 8,
    split: Split = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Adapt SAM 3's text encoder with LoRA. The same command again resumes."""
    from canon_gym.adaptation.adapters import train_sam3

    options = {"epochs": epochs, "batch_size": batch_size, "split": split, "seed": seed}
    loss = train_sam3(data, out, model=model, prompts=parse_prompts(prompts), device=device, **options)
    print(f"Wrote {out}, for masks=. Final loss: {loss:.3f}.")


def da3(
    data: Demonstrations,
    out: Out,
    model: Model = None,
    resolution: Annotated[int, Option(help="Of the longer side, inside the model.")] = 504,
    epochs: Epochs = None,
    batch_size: int = 8,
    split: Split = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Adapt Depth Anything 3's encoder with LoRA. The same command again resumes."""
    from canon_gym.adaptation.adapters import train_da3

    options = {"epochs": epochs, "batch_size": batch_size, "split": split, "seed": seed}
    loss = train_da3(data, out, model=model, resolution=resolution, device=device, **options)
    print(f"Wrote {out}, for depth=. Final loss: {loss:.3f}.")


def distill(
    data: Annotated[list[Path], Argument(help=f"Each a {_FOOTAGE}.")],
    out: Out,
    masks: Annotated[str, Option(help="The teacher: sam2, sam3 or a folder.")],
    prompts: Prompts = None,
    cameras: FootageCameras = None,
    every: Annotated[int, Option(help="Use every so-many-th frame.")] = 1,
    resolution: Annotated[int, Option(help="The side of the square in which the student works.")] = 84,
    steps: int = 3000,
    batch_size: int = 16,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train the compact segmenter on a large model's masks. The same command again resumes."""
    from canon_gym.adaptation.distill import BUDGET, distill

    loss = distill(
        data, out, masks, prompts=parse_prompts(prompts), cameras=cameras, every=every, resolution=resolution,
        budget=replace(BUDGET, steps=steps, batch_size=batch_size), seed=seed, device=device,
    )  # fmt: skip
    print(f"Wrote {out}, for masks=. Final loss: {loss:.3f}.")
