"""reproduce."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from canon_gym.cli.interrupt import resumable
from canon_gym.cli.options import Depth, Device, Masks


def reproduce(
    table: Annotated[str | None, Argument(help="Such as I or cross-embodiment. Without one, they are listed.")] = None,
    out: Annotated[Path | None, Option(help="Tables share it. [default: runs/papers, or runs/quick]")] = None,
    quick: Annotated[bool, Option("--quick", help="A few steps of everything, to see that it runs.")] = False,
    seeds: Annotated[int | None, Option(help="Training seeds. [default: 3 for I and II, 1 for the others]")] = None,
    episodes: Annotated[int | None, Option(help="Per policy and variant. [default: 50]")] = None,
    preset: Annotated[str, Option(help="The policies' network: compact, fmp (the paper's) or diffusion.")] = "compact",
    masks: Masks = "learned",
    depth: Depth = "learned",
    demonstrations: Annotated[int | None, Option(help="[default: as for the task's bundled policies]")] = None,
    steps: Annotated[int | None, Option(help="Of each policy's training. [default: the preset's]")] = None,
    device: Device = "auto",
) -> None:
    """Collect, train, evaluate and report one of the papers' tables. The same command again resumes."""
    from canon_gym.cli.terminal import show
    from canon_gym.reproduction import run
    from canon_gym.reproduction.display import as_table

    if table is None:
        show("Tables", ["Name", "Contents"], [[name, each.title] for name, each in run.TABLES.items()], labels=2)
        return
    out = out or Path("runs", "quick" if quick else "papers")
    with resumable(out):
        summary = run.reproduce(
            table, out, seeds=seeds, episodes=episodes, device=device, quick=quick, preset=preset, masks=masks,
            depth=depth, demonstrations=demonstrations, steps=steps,
        )  # fmt: skip
    shown = as_table(summary)
    show(shown.title, shown.header, shown.rows, shown.note, shown.labels)
    print(f"\nSaved in {out / 'tables' / table}")
