"""collect and train."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from canon_gym.cli.options import Cameras, Depth, Device, Masks, Prompts, Renderer, parse_prompts
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, one_of
from canon_gym.ood_variants.factors import parse_factor

Out = Annotated[Path, Option(help="A new checkpoint folder.")]
Steps = Annotated[int | None, Option(help="Optimizer steps. [default: a few minutes' worth on a CPU]")]
BatchSize = Annotated[int | None, Option(help="Examples per step.")]

train = typer.Typer(help="Train a policy, a segmenter or an adapter.", no_args_is_help=True, rich_markup_mode=None)


def collect(
    env_id: Annotated[str, Argument(help="Such as CanonLift-ID.")],
    out: Annotated[Path, Option(help="A new HDF5 file.")],
    episodes: int = 100,
    seed: Annotated[int, Option(help="Different seeds share no scene, with each other or with evaluation.")] = 0,
    noise: Annotated[float, Option(help="The largest deviation of the noise on the expert's actions.")] = 0.2,
    cameras: Cameras = None,
    image_size: int = 84,
    renderer: Renderer = None,
    stored: Annotated[Path | None, Option(help="RLBench only: replay the dataset under this root folder.")] = None,
    shift: Annotated[
        list[str] | None,
        Option(metavar="FACTOR[=LOW:HIGH]", help="Draw this factor anew each episode, at severities 0:1. Repeat."),
    ] = None,
) -> None:
    """Record the scripted expert's demonstrations, in robomimic's format."""
    from canon_gym.datasets.collect import collect

    written, failed = collect(
        env_id,
        out,
        episodes,
        seed=seed,
        noise=noise,
        cameras=cameras or None,
        image_size=image_size,
        renderer=renderer,
        stored=stored,
        shifts=[parse_factor(text) for text in shift or []],
    )
    print(f"Wrote {written} demonstrations to {out}." + f" {failed} failed attempts were dropped." * bool(failed))


def _given(**options: float | None) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _budget(default: Any, **changes: float | None) -> Any:
    return replace(default, **_given(**changes))


@train.command()
def policy(
    data: Annotated[Path, Argument(help="A file of demonstrations.")],
    out: Out,
    preset: Annotated[str, Option(help="compact, fmp (the paper's), diffusion or smolvla.")] = "compact",
    setting: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change the preset's network. Repeat.")
    ] = None,
    view: Annotated[str | None, Option(help="[default: l0, or that of a file of canonical pictures]")] = None,
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    blind: Annotated[bool, Option("--blind", help="See the robot's own state and no picture.")] = False,
    recolour: Annotated[bool, Option("--recolour", help="With --view rgb: repaint the pictures at random.")] = False,
    split: Annotated[str | None, Option(help="Use only the demonstrations that mask/SPLIT lists.")] = None,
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
    loss = train_policy(
        data, out, preset=preset, settings=parse(setting or []), view=view, masks=masks, depth=depth, blind=blind,
        prompts=parse_prompts(prompts), recolour=recolour, split=split, seed=seed, device=device, logs=logs,
        budget=_budget(default, steps=steps, batch_size=batch_size, learning_rate=learning_rate),
    )  # fmt: skip
    print(f"Wrote {out}, for --policy. Final loss: {loss:.3f}.")


@train.command()
def segmenter(
    task: Annotated[str, Argument(help="Such as CanonLift. Only its ID scene is rendered.")],
    out: Out,
    cameras: Cameras = None,
    renderer: Renderer = None,
    frames: Annotated[int | None, Option(help="Pictures to render and train on. [default: 2400]")] = None,
    clutter: Annotated[float | None, Option(help="The share of them with distractors. [default: 0.25]")] = None,
    start: Annotated[Path | None, Option(help="A segmenter's folder, to go on from its weights.")] = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train the compact segmenter and its depth head. The same command again resumes."""
    found, variants = lookup(task)
    if "ID" not in variants:
        raise InputError(f"The presets are a test set, and nothing trains on them. Use {found.name}.")
    from canon_gym.perception.train import BUDGET, train_segmenter

    budget = _budget(BUDGET, steps=steps, batch_size=batch_size, learning_rate=learning_rate)
    loss = train_segmenter(
        found, out, cameras=cameras or None, renderer=renderer, start=start, budget=budget, seed=seed, device=device,
        **_given(frames=frames, clutter=clutter),
    )  # fmt: skip
    print(f"Wrote {out}, for masks= and depth=. Final loss: {loss:.3f}.")


@train.command()
def bundled(task: Annotated[str, Argument(help="Such as CanonLift.")], device: Device = "auto") -> None:
    """Remake those of a task's bundled weights that are missing from the package."""
    from canon_gym.bundle import remake

    for folder in remake(lookup(task)[0], device):
        print(f"Wrote {folder}.", flush=True)
    print(f"{task} has all its weights. To remake one, delete its folder under canon_gym/weights.")
