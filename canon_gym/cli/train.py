"""train, and each thing that it trains."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from canon_gym.cli.interrupt import resumable
from canon_gym.cli.options import (
    VIDEO_INPUT,
    Cameras,
    Data,
    Depth,
    Device,
    Masks,
    Prompts,
    Renderer,
    VideoCameras,
    imported,
    parse_prompts,
)
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, one_of
from canon_gym.files import partial_folder

Out = Annotated[Path, Option(help="A new checkpoint folder.")]
Steps = Annotated[int | None, Option(help="Optimizer steps. [default: a few minutes' worth on a CPU]")]
Demonstrations = Annotated[Path, Argument(help="ID demonstrations, from `collect` or `convert`.")]
Model = Annotated[str | None, Option(help="Other weights to adapt: a name on the Hugging Face Hub, or a folder.")]
Epochs = Annotated[int | None, Option(help="Passes over the frames. [default: the paper's]")]
Split = Annotated[str | None, Option(help="Use only the demonstrations that mask/SPLIT lists.")]
BatchSize = Annotated[int | None, Option(help="Examples per step.")]

train = typer.Typer(help="Train a policy, a segmenter or an adapter.", no_args_is_help=True, rich_markup_mode=None)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _budget(default: Any, **changes: float | None) -> Any:
    return replace(default, **_given(**changes))


@train.command()
def policy(
    context: typer.Context,
    data: Annotated[Path, Argument(help="A file of demonstrations.")],
    out: Out,
    preset: Annotated[str, Option(help="compact, fmp (the paper's), diffusion or smolvla.")] = "compact",
    setting: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change the preset's network. Repeat.")
    ] = None,
    view: Annotated[str | None, Option(help="[default: l0, or that of a file of canonical images]")] = None,
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    blind: Annotated[bool, Option("--blind", help="See the robot's own state and no image.")] = False,
    recolour: Annotated[bool, Option("--recolour", help="With --view rgb: repaint half the images at random.")] = False,
    augment: Annotated[
        str | None, Option(metavar="[MODULE:]FUNCTION", help="Your augmentation. By default, from an --import module.")
    ] = None,
    split: Split = None,
    steps: Annotated[int | None, Option(help="Optimizer steps. [default: the preset's]")] = None,
    batch_size: BatchSize = None,
    learning_rate: Annotated[float | None, Option(help="At its peak. [default: the preset's]")] = None,
    seed: int = 0,
    device: Device = "auto",
    logs: Annotated[Path | None, Option(help="A folder for TensorBoard.")] = None,
) -> None:
    """Train a policy. The same command again resumes."""
    from canon_gym.policies.settings import parse
    from canon_gym.policies.train import PRESETS, train_policy

    default = PRESETS[one_of("preset", preset, PRESETS)].budget
    with resumable(partial_folder(out)):
        loss = train_policy(
            data, out, preset=preset, settings=parse(setting or []), view=view, masks=masks, depth=depth, blind=blind,
            prompts=parse_prompts(prompts), recolour=recolour, split=split, seed=seed, device=device, logs=logs,
            augment=imported(context, augment),
            budget=_budget(default, steps=steps, batch_size=batch_size, learning_rate=learning_rate),
        )  # fmt: skip
    print(f"Wrote {out}, for --policy. Final loss: {loss:.3f}.")


@train.command()
def segmenter(
    task: Annotated[str, Argument(help="Such as CanonLift.")],
    out: Out,
    data: Data = None,
    cameras: Cameras = None,
    renderer: Renderer = None,
    frames: Annotated[int | None, Option(help="Images to render and train on. [default: 4000]")] = None,
    clutter: Annotated[float | None, Option(help="The share of them with distractors. [default: 0.4]")] = None,
    resolution: Annotated[int, Option(help="The height at which the network works, in pixels.")] = 84,
    start: Annotated[
        Path | None, Option(help="A segmenter's folder, to go on from. [default: a pretrained one]")
    ] = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train the compact segmenter into a folder of your choice; see also `fit`. The same command again resumes."""
    found, variants = lookup(task)
    if "ID" not in variants:
        raise InputError(f"The presets are a test set, and nothing trains on them. Use {found.name}.")
    from canon_gym.datasets.states import read_states
    from canon_gym.perception.train import BUDGET, train_segmenter

    demonstrations = [read_states(data, found)] if data else []
    budget = _budget(BUDGET, steps=steps, batch_size=batch_size, learning_rate=learning_rate)
    with resumable(partial_folder(out)):
        loss = train_segmenter(
            found, out, cameras=cameras or None, renderer=renderer, budget=budget, seed=seed,
            device=device, demonstrations=demonstrations, resolution=resolution,
            **_given(frames=frames, clutter=clutter, start=start),
        )  # fmt: skip
    print(f"Wrote {out}, for masks= and depth=. Final loss: {loss:.3f}.")


@train.command()
def bundled(task: Annotated[str, Argument(help="Such as CanonLift.")], device: Device = "auto") -> None:
    """Remake those of a task's bundled weights that are missing from the package."""
    from canon_gym.bundle import remake

    for folder in remake(lookup(task)[0], device):
        print(f"Wrote {folder}.", flush=True)
    print(f"{task} has all its weights. To remake one, delete its folder under canon_gym/weights.")


@train.command()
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
    with resumable(partial_folder(out)):
        loss = train_sam3(data, out, model=model, prompts=parse_prompts(prompts), device=device, **options)
    print(f"Wrote {out}, for masks=. Final loss: {loss:.3f}.")


@train.command()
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
    with resumable(partial_folder(out)):
        loss = train_da3(data, out, model=model, resolution=resolution, device=device, **options)
    print(f"Wrote {out}, for depth=. Final loss: {loss:.3f}.")


@train.command()
def distill(
    data: Annotated[list[Path], Argument(help=f"Each a {VIDEO_INPUT}.")],
    out: Out,
    masks: Annotated[str, Option(help="The teacher: sam2, sam3 or a folder.")],
    prompts: Prompts = None,
    cameras: VideoCameras = None,
    every: Annotated[int, Option(help="Use every so-many-th frame.")] = 1,
    resolution: Annotated[
        int | None, Option(help="The student has the pixels of a square of this side. [default: suits the frames]")
    ] = None,
    steps: int = 3000,
    batch_size: int = 16,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train the compact segmenter on a large model's masks. The same command again resumes."""
    from canon_gym.adaptation.distill import BUDGET, distill

    with resumable(partial_folder(out)):
        loss = distill(
            data, out, masks, prompts=parse_prompts(prompts), cameras=cameras, every=every, resolution=resolution,
            budget=_budget(BUDGET, steps=steps, batch_size=batch_size), seed=seed, device=device,
        )  # fmt: skip
    print(f"Wrote {out}, for masks=. Final loss: {loss:.3f}.")
