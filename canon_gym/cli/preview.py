"""preview."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from canon_gym.cli.options import Cameras, Depth, ImageSize, Masks, Prompts, Renderer, parse_prompts
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError


def preview(
    task: Annotated[str, Argument(help="A task's name, or a full id.")] = "CanonLift",
    out: Annotated[Path, Option(help="A new .png or .jpg file.")] = Path("preview.png"),
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    cameras: Cameras = None,
    image_size: ImageSize = None,
    renderer: Renderer = None,
    seed: Annotated[int, Option(min=0)] = 0,
    factors: Annotated[bool, Option("--factors", help="Render every factor at three severities instead.")] = False,
) -> None:
    """Render a contact sheet of variants by views."""
    from canon_gym.config import EnvConfig
    from canon_gym.envs.task_env import TaskEnv
    from canon_gym.evaluation.contact_sheet import contact_sheet, factor_sheet
    from canon_gym.files import reserved, staged
    from canon_gym.perception.canonicalizer import Canonicalizer
    from canon_gym.views import VIEWS

    found, variants = lookup(task)
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--out must end in .png or .jpg, unlike {out}.")
    config = EnvConfig(cameras=cameras or None, image_size=image_size, renderer=renderer)
    with reserved(out), closing(TaskEnv(found, config)) as env:
        if factors:
            sheet = factor_sheet(env, seed)
        else:
            raw = Canonicalizer("rgb", masks, depth, prompts=parse_prompts(prompts), cameras=env.cameras, task=found)
            views = [raw.showing(view) for view in dict.fromkeys(["rgb", *VIEWS]) if view != "restored"]
            try:
                views.insert(1, raw.showing("restored"))
            except InputError as error:
                print(f"The view restored is left out. {error}")
            sheet = contact_sheet(env, {variant: found.presets[variant] for variant in variants}, views, seed)
        with staged(out) as scratch:
            sheet.save(scratch, quality=88, subsampling=0)
    print(f"Wrote {out}.")
