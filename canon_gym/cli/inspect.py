"""list, doctor and preview."""

import platform
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from canon_gym.cli.options import Cameras, Depth, Masks, Prompts, Renderer, parse_prompts
from canon_gym.envs.tasks import TASKS, lookup
from canon_gym.errors import InputError

_PROBE = """
import sys
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import CanonError

task = TASKS[sys.argv[1]]
try:
    env = TaskEnv(task, channels=("image", "labels", "depth"), renderer=sys.argv[2])
    env.reset(seed=0)
    env.step(env.expert_action())
    env.close()
except CanonError as error:
    sys.exit(" ".join(str(error).split()))
print(", ".join(f"{name} {version}" for name, version in task.versions().items() if name in task.packages))
"""


def list_tasks() -> None:
    """List the tasks, their ids and bundled policies, the views and the factors."""
    from canon_gym.cli.terminal import show
    from canon_gym.ood_variants import FACTORS
    from canon_gym.policies.load import bundled_policies
    from canon_gym.views import VIEWS

    rows = [
        [
            task.name,
            task.instruction,
            "\n".join(map(task.env_id, task.presets)),
            "\n".join(f"bundled:{name}" for name in bundled_policies(task)),
        ]
        for task in TASKS.values()
    ]
    note = f"Views: {', '.join(VIEWS)}.\nFactors: {', '.join(FACTORS)}."
    show("Tasks", ["Task", "Instruction", "Ids", "Policies"], rows, note, labels=4)


def doctor() -> None:
    """Check what runs on this machine, and say how to mend the rest. Exits with 1 if Lift does not run."""
    import torch

    from canon_gym import __version__
    from canon_gym.envs.pool import usable_cores

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no CUDA device (none is needed)"
    print(f"canon_gym {__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    print(f"{usable_cores()} cores, {gpu}")
    # One task per simulator and renderer, each in a process of its own, since a bad driver can crash one.
    built_in = [task for task in TASKS.values() if not task.own]
    checks = {(task.packages, renderer): task for task in reversed(built_in) for renderer in task.renderers}
    works = {}
    for (packages, renderer), task in sorted(checks.items(), key=lambda check: list(TASKS).index(check[1].name)):
        probe = subprocess.run([sys.executable, "-c", _PROBE, task.name, renderer], capture_output=True, text=True)
        works[task.name, renderer] = ok = probe.returncode == 0
        detail = (probe.stdout if ok else probe.stderr).strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        print(f"{'ok' if ok else 'MISSING':8}{packages[0]} tasks, {renderer} renderer: {detail}", flush=True)
    if not works["CanonLift", "fast"]:
        raise typer.Exit(1)


def preview(
    task: Annotated[str, Argument(help="A task's name, or a full id.")] = "CanonLift",
    out: Annotated[Path, Option(help="A new .png or .jpg file.")] = Path("preview.png"),
    masks: Masks = "learned",
    depth: Depth = "learned",
    prompts: Prompts = None,
    cameras: Cameras = None,
    image_size: int = 84,
    renderer: Renderer = None,
    seed: Annotated[int, Option(min=0)] = 0,
    factors: Annotated[bool, Option("--factors", help="Draw every factor at three severities instead.")] = False,
) -> None:
    """Draw a contact sheet of variants by views."""
    from canon_gym.envs.task_env import TaskEnv
    from canon_gym.evaluation.pictures import contact_sheet, factor_sheet
    from canon_gym.files import refuse_existing, staged
    from canon_gym.perception.canonicalizer import Canonicalizer
    from canon_gym.views import VIEWS

    found, variants = lookup(task)
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--out must end in .png or .jpg, unlike {out}.")
    refuse_existing(out)
    with closing(TaskEnv(found, channels=(), cameras=cameras or None, image_size=image_size, renderer=renderer)) as env:
        if factors:
            sheet = factor_sheet(env, seed)
        else:
            views = [
                Canonicalizer(view, masks, depth, prompts=parse_prompts(prompts), cameras=env.cameras, task=found)
                for view in dict.fromkeys(["rgb", *VIEWS])
            ]
            sheet = contact_sheet(env, {variant: found.presets[variant] for variant in variants}, views, seed)
    with staged(out) as scratch:
        sheet.save(scratch, quality=88, subsampling=0)
    print(f"Wrote {out}.")
