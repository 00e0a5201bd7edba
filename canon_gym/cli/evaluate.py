"""The commands that show a run's results: demo, eval and report."""

import json
import shutil
import sys
import textwrap
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from canon_gym.cli.interrupt import resumable
from canon_gym.cli.options import DEPTH, MASKS, Device, Groups, Prompts, image_size_option, parse_groups, parse_prompts
from canon_gym.errors import InputError

if TYPE_CHECKING:
    from canon_gym.evaluation.report import Results

_OWN = "[default: what the policy records]"
_UNKNOWN = "For policies that do not record their own."
Compare = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="A comparison that counts: two policies, or A,ID. Repeat. [default: all of them]"),
]


def demo(
    episodes: Annotated[int, Option(help="Per policy and variant.")] = 20,
    out: Annotated[Path | None, Option(help="The run's folder. [default: a new one under runs/]")] = None,
) -> None:
    """Watch a raw-RGB policy collapse under colour shifts, and an L0 policy hold."""
    print("Two policies, trained alike on a red cube and a white table, now meet new colours (OOD1-3).")
    print("fmp-rgb sees raw pixels. fmp-l0 sees flat colours, painted from masks predicted from those pixels.")
    out = out or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    _evaluate(["CanonLift"], ["bundled:fmp-rgb", "bundled:fmp-l0"], episodes=episodes, out=out)


def evaluate(
    tasks: Annotated[list[str], Argument(help="A task's or benchmark's name for ID and OOD1-3, or a full id.")],
    policy: Annotated[
        list[str],
        Option(help="expert, bundled:NAME, a checkpoint folder or hub name, module:factory or ws://host:port. Repeat."),
    ],
    episodes: Annotated[int, Option(help="Per policy and variant. A larger number extends a run.")] = 50,
    seed: Annotated[int, Option(help="The first episode's seed; the others count up from it.")] = 0,
    num_envs: Annotated[int, Option(help="Episodes at a time, of the policies for which that is safe.")] = 8,
    out: Annotated[Path | None, Option(help="The run's folder. The same command again resumes.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Reuse the episodes in --out even where their policy cannot be identified.")
    ] = False,
    suite: Annotated[
        str | None, Option(help="visual (each factor alone), hard, or a TOML file of variants; in place of OOD1-3.")
    ] = None,
    severity: Annotated[float | None, Option(help="Of the suite's factors that give none. [default: 0.5]")] = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="FACTOR", help="Find the severity at which success halves. Repeat.")
    ] = None,
    levels: Annotated[int | None, Option(help="Severities in a sweep. [default: 10]")] = None,
    group: Groups = None,
    compare: Compare = None,
    stop_early: Annotated[
        bool, Option("--stop-early", help="End each --compare once it is decided; --episodes is the budget.")
    ] = False,
    attribute: Annotated[
        list[str] | None, Option(metavar="VARIANT", help="Find which of its factors cost the most. Repeat.")
    ] = None,
    steps: Annotated[
        str | None, Option(metavar="N,N", help="Training steps, each in place of {step} in a policy, for a curve.")
    ] = None,
    view: Annotated[str | None, Option(help=f"{_UNKNOWN} They need it: rgb is the raw image.")] = None,
    camera: Annotated[list[str] | None, Option(help=f"{_UNKNOWN} Repeat. [default: the task's]")] = None,
    channel: Annotated[
        list[str] | None, Option(help=f"{_UNKNOWN} Add labels, depth, intrinsics or extrinsics. Repeat.")
    ] = None,
    image_size: Annotated[Any, image_size_option("what the policy records, or the task's")] = None,
    masks: Annotated[str | None, Option(help=f"{MASKS} {_OWN}")] = None,
    depth: Annotated[str | None, Option(help=f"{DEPTH} {_OWN}")] = None,
    prompts: Prompts = None,
    renderer: Annotated[str | None, Option(help=f"fast or native. {_OWN}")] = None,
    eval_protocol: Annotated[
        str | None,
        Option(
            help="Whose LIBERO scenes and time limits: openpi, openvla or lerobot. [default: the policy's, or openpi]"
        ),
    ] = None,
    physics: Annotated[
        str | None, Option(help="LIBERO's: exact, to the bit, or compiled, which is faster. [default: exact]")
    ] = None,
    ycb_dir: Annotated[Path | None, Option(help="Textured YCB scans for the clutter. [default: plain meshes]")] = None,
    max_steps: Annotated[int | None, Option(help="The time limit. [default: the task's]")] = None,
    videos: Annotated[int, Option(help="How many episodes report.html shows.")] = 6,
    device: Device = "cpu",
    timeout: Annotated[float, Option(help="Seconds of silence allowed to a simulator or a server.")] = 60,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
) -> None:
    """Score policies on the same scenes in every variant. Exits with 1 if any episode ended in an error."""
    _evaluate(
        tasks, policy, episodes=episodes, seed=seed, num_envs=num_envs, out=out, groups=parse_groups(group),
        view=view, cameras=camera or None, image_size=image_size, masks=masks, depth=depth, renderer=renderer,
        prompts=parse_prompts(prompts), ycb_dir=ycb_dir, max_steps=max_steps, videos=videos, device=device,
        timeout=timeout, ray=ray, suite=suite, severity=severity, sweep=sweep, levels=levels, resume=resume,
        channels=channel or None, eval_protocol=eval_protocol, physics=physics,
        compare=compare, stop_early=stop_early, attribute=attribute, steps=None if steps is None else steps.split(","),
    )  # fmt: skip


def _evaluate(tasks: list[str], policies: list[str], out: Path | None, **options: Any) -> None:
    from canon_gym.evaluation import run

    warnings.simplefilter("ignore", run.EpisodeErrors)  # The table shows them.
    with resumable(out):
        results = run.evaluate(tasks, policies, out=out, **options)
    _finish(results, out)


def _finish(results: "Results", out: Path | None) -> None:
    from canon_gym.cli.terminal import show

    # Without a report, this is the only place for the secondary table.
    details = [] if out or "overall" in results.summary else results.tables("comparisons")
    for part in [*results.headline(), *details]:
        if isinstance(part, str):
            print(
                "", textwrap.fill(part, shutil.get_terminal_size().columns) if sys.stdout.isatty() else part, sep="\n"
            )
        else:
            show(part.title, part.header, part.rows, part.note, part.labels)
    saved = f"Report: {out / 'report.html'}" if out else "Nothing was saved; --out FOLDER keeps a run."
    print("", *results.remarks(), saved, sep="\n")
    if results.summary["errors"]:
        raise typer.Exit(1)


def report(
    runs: Annotated[list[Path], Argument(help="Folders that `eval --out` wrote.")],
    out: Annotated[Path | None, Option(help="Where to write. [default: the run's folder, if there is one run]")] = None,
    group: Groups = None,
    compare: Compare = None,
) -> None:
    """Merge runs into one report.html, with summary.json, Markdown, CSV, LaTeX and PDF plots."""
    from canon_gym.evaluation.report import FILES, Results
    from canon_gym.evaluation.store import read_whole_run
    from canon_gym.files import locked

    runs = list({folder.resolve(): folder for folder in runs}.values())
    if out is None and len(runs) > 1:
        raise InputError("Give --out FOLDER for the merged report.")
    out = out or runs[0]
    own = len(runs) == 1 and out.resolve() == runs[0].resolve()
    with locked(out):
        results = Results([read_whole_run(folder) for folder in runs], parse_groups(group), compare=compare)
        found = {path.name for path in out.glob("[!.]*")}
        # The files are written in order, so a killed report has the first few. One alone may be a stranger's.
        if found and not own and (found != set(FILES[: len(found)]) or not _is_summary(out / FILES[0])):
            raise InputError(
                f"{out} holds more than an earlier report, and nothing is overwritten. Choose another --out."
            )
        results.write(out)
    _finish(results, out)


def _is_summary(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes()).keys() >= {"format", "episodes", "errors", "tasks"}
    except (ValueError, AttributeError):
        return False
