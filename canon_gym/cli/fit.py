"""fit."""

from typing import Annotated

from typer import Argument, Option

from canon_gym.cli.interrupt import resumable
from canon_gym.cli.options import Cameras, Data, Device, Renderer
from canon_gym.config import IMAGE_SIZE
from canon_gym.files import partial_folder


def fit(
    task: Annotated[str, Argument(help="A task or a benchmark, such as CanonMetaWorld/mt10.")],
    data: Data = None,
    cameras: Cameras = None,
    renderer: Renderer = None,
    resolution: Annotated[int, Option(help="The height at which the network works, in pixels.")] = IMAGE_SIZE,
    frames: Annotated[int | None, Option(help="Images to render. [default: 4000 * sqrt(scenes)]")] = None,
    steps: Annotated[int | None, Option(help="Optimizer steps. [default: 2400 * sqrt(scenes)]")] = None,
    seed: int = 0,
    device: Device = "auto",
    replace: Annotated[bool, Option("--replace", help="Train again, in place of weights fitted before.")] = False,
) -> None:
    """Train a task's segmenter and restorer into your cache. The same command again resumes."""
    from canon_gym.adaptation.fit import fit, work_folder

    with resumable(partial_folder(work_folder(task)), "command"):
        first, *others = fit(
            task, data=data, cameras=cameras or None, renderer=renderer, resolution=resolution, frames=frames,
            steps=steps, seed=seed, device=device, replace_fitted=replace,
        )  # fmt: skip
    where = f"{len(others) + 1} folders under {first.parents[1]}" if others else first
    print(f'{task} is fitted. masks="learned" and view="restored" use {where}, in place of any bundled weights.')
