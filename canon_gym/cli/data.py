"""The commands that write a dataset: collect, convert, canonicalize, and lerobot export and import."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from canon_gym.cli.options import (
    VIDEO_INPUT,
    Cameras,
    Depth,
    Device,
    ImageSize,
    Masks,
    Prompts,
    Renderer,
    VideoCameras,
    image_size_option,
    parse_prompts,
)
from canon_gym.errors import InputError
from canon_gym.ood_variants.factors import parse_factor

NewFile = Annotated[Path, Option(help="A new HDF5 file.")]
Controller = Annotated[
    str | None, Option(metavar="JSON", help="robosuite's controller_configs, where DATA records none or wrong ones.")
]
Shifts = Annotated[
    list[str] | None,
    Option(metavar="FACTOR[=LOW:HIGH]", help="Sample this factor anew each episode, at severities 0:1. Repeat."),
]

lerobot = typer.Typer(help="Export or import a LeRobotDataset.", no_args_is_help=True, rich_markup_mode=None)


def _settings(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"""--controller takes JSON, such as '{{"control_delta": false}}': {error}.""") from error


def collect(
    env_id: Annotated[str, Argument(help="Such as CanonLift-ID.")],
    out: NewFile,
    episodes: int = 100,
    seed: Annotated[int, Option(help="Different seeds share no scene, with each other or with evaluation.")] = 0,
    noise: Annotated[float, Option(help="The largest deviation of the noise on the expert's actions.")] = 0.2,
    cameras: Cameras = None,
    image_size: ImageSize = None,
    renderer: Renderer = None,
    stored: Annotated[Path | None, Option(help="RLBench only: replay the dataset under this root folder.")] = None,
    shift: Shifts = None,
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
    print(f"Wrote {written} demonstrations to {out}." + (f" {failed} failed attempts were dropped." if failed else ""))


def convert(
    data: Annotated[Path, Argument(help="A robomimic, LIBERO or robosuite file, or a DataCollectionWrapper folder.")],
    out: NewFile,
    env: Annotated[str | None, Option(help="The variant to render, such as CanonLift-OOD2. [default: DATA's]")] = None,
    view: Annotated[str, Option(help="From rgb, training can render any view.")] = "rgb",
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    cameras: Cameras = None,
    image_size: Annotated[Any, image_size_option("the task's, or that of a file of canon_gym's")] = None,
    renderer: Renderer = None,
    shift: Shifts = None,
    controller: Controller = None,
    device: Device = "auto",
) -> None:
    """Render demonstrations again from their simulator states, in any view and variant."""
    from canon_gym.datasets.convert import convert

    about = convert(
        data,
        out,
        env,
        view=view,
        masks=masks,
        depth=depth,
        prompts=parse_prompts(prompts),
        cameras=cameras or None,
        image_size=image_size,
        renderer=renderer,
        shifts=[parse_factor(text) for text in shift or []],
        controller=_settings(controller),
        device=device,
    )
    print(f"Wrote {out}: {about['env_id']} as {view}, controller {json.dumps(about.get('controller', 'default'))}.")
    if not about["env_id"].endswith("-ID"):
        print("The presets are a test set. For a policy trained on this file, that variant is no longer unseen.")


def canonicalize(
    data: Annotated[Path, Argument(help=f"A {VIDEO_INPUT}.")],
    out: Annotated[Path, Option(help="A new .mp4, .mkv or folder; for HDF5 a .hdf5, and for one image a .png.")],
    view: str = "l0",
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    cameras: VideoCameras = None,
    task: Annotated[str | None, Option(help="The task whose bundled segmenter or text is meant.")] = None,
    preview: Annotated[bool, Option(help="Write the masks' overlay and a report beside --out.")] = True,
    device: Device = "auto",
) -> None:
    """Put recorded frames through perception and a view."""
    from canon_gym.datasets.canonicalize import canonicalize

    perception = {"masks": masks, "depth": depth, "prompts": parse_prompts(prompts), "device": device}
    count = canonicalize(data, out, view, cameras=cameras, task=task, preview=preview, **perception)
    print(f"Wrote {count} frames to {out}.")


@lerobot.command()
def export(
    data: Annotated[Path, Argument(help="A file of canon_gym's, in the view that the policy is to see.")],
    out: Annotated[Path, Option(help="A new folder.")],
    split: Annotated[str | None, Option(help="Only the demonstrations that mask/SPLIT lists.")] = None,
) -> None:
    """Write a LeRobotDataset."""
    from canon_gym.datasets.lerobot import export_lerobot

    print(f"Wrote {export_lerobot(data, out, split=split)} episodes to {out}.")


@lerobot.command("import")
def import_(
    data: Annotated[Path, Argument(help="A LeRobotDataset's folder.")],
    out: NewFile,
    env: Annotated[str | None, Option(help="What it shows, such as CanonLift-ID, unless we exported it.")] = None,
    cameras: Annotated[
        list[str] | None, Option("--camera", metavar="CAMERA=FEATURE", help="Such as agentview=observation.images.top.")
    ] = None,
    controller: Controller = None,
) -> None:
    """Read a LeRobotDataset into a file for `train policy`."""
    from canon_gym.datasets.lerobot import import_lerobot

    features = {camera: feature for camera, _, feature in (text.partition("=") for text in cameras or [])}
    episodes = import_lerobot(data, out, env, cameras=features, controller=_settings(controller))
    print(f"Wrote {episodes} demonstrations to {out}.")
