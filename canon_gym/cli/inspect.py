"""What this installation has, and what of it runs: list and doctor."""

import platform
import subprocess
import sys
from typing import Annotated

import typer

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import BENCHMARKS, BUILT_IN, TASKS
from canon_gym.errors import one_of
from canon_gym.ood_variants.presets import VARIANTS

_PROBE = """
import sys
from canon_gym.config import EnvConfig
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import CanonError

task = TASKS[sys.argv[1]]
try:
    env = TaskEnv(task, EnvConfig(renderer=sys.argv[2]), ("image", "labels", "depth"))
    env.reset(seed=0)
    env.step(env.expert_action() if task.has_expert else 0 * env.action_space.high)
    env.close()
except CanonError as error:
    sys.exit(" ".join(str(error).split()))
packages = (*task.packages, *task.adapter.packages)
print(", ".join(f"{name} {version}" for name, version in task.versions().items() if name in packages))
"""


def list_tasks(
    benchmark: Annotated[str | None, typer.Argument(help="List its tasks alone, as for CanonMetaWorld/mt10.")] = None,
) -> None:
    """List the tasks, their ids and bundled policies, the benchmarks, the views and the factors."""
    from canon_gym.cli.terminal import show
    from canon_gym.ood_variants import FACTORS, GOAL_FACTORS, OWN_FACTORS
    from canon_gym.policies.load import bundled_policies
    from canon_gym.views import VIEWS

    if benchmark:
        tasks = [TASKS[name] for name in BENCHMARKS[one_of("benchmark", benchmark, BENCHMARKS)]]
        note = f"A task's ids are its name followed by {', '.join(f'-{variant}' for variant in VARIANTS)}."
        show(benchmark, ["Task", "Instruction"], [[task.name, task.instruction] for task in tasks], note, labels=2)
        return
    in_families = {name for names in BENCHMARKS.values() for name in names if "/" in name}
    rows = [
        [
            task.name,
            task.instruction,
            "\n".join(map(task.env_id, task.presets)),
            "\n".join(f"bundled:{name}" for name in bundled_policies(task)),
        ]
        for task in TASKS.values()
        if task.name not in in_families
    ]
    benchmarks = ", ".join(f"{name} ({len(names)} tasks)" for name, names in BENCHMARKS.items())
    note = f"Benchmarks, which `canon-gym list NAME` opens: {benchmarks}.\n"
    note += f"Views: {', '.join(VIEWS)}.\nFactors: {', '.join(FACTORS)}; with a goal, {', '.join(GOAL_FACTORS)}."
    note += f"\nYour factors: {', '.join(OWN_FACTORS)}." if OWN_FACTORS else ""
    show("Tasks", ["Task", "Instruction", "Ids", "Policies"], rows, note, labels=4)


def _library(task: Task) -> str:
    """The package that a user installs for it. A task whose name has a family brings its own."""
    return (task.packages if "/" in task.name and task.packages else task.adapter.packages)[0]


def doctor() -> None:
    """Check what runs on this machine, and say how to fix the rest. Exits with 1 if Lift does not run."""
    import torch

    from canon_gym import __version__
    from canon_gym.cores import usable_cores

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no CUDA device (none is needed)"
    print(f"canon_gym {__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    print(f"{usable_cores()} cores, {gpu}")
    print("Trying each simulator. The first time, this compiles the renderer for half a minute.", flush=True)
    # One task per library and renderer, each in a process of its own, since a bad driver can crash one.
    built_in = [task for task in TASKS.values() if task.name in BUILT_IN]
    checks = {(_library(task), renderer): task for task in reversed(built_in) for renderer in task.adapter.renderers}
    works = {}
    for (library, renderer), task in sorted(checks.items(), key=lambda check: list(TASKS).index(check[1].name)):
        probe = subprocess.run([sys.executable, "-c", _PROBE, task.name, renderer], capture_output=True, text=True)
        works[task.name, renderer] = ok = probe.returncode == 0
        detail = (probe.stdout if ok else probe.stderr).strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        print(f"{'ok' if ok else 'MISSING':8}{library} tasks, {renderer} renderer: {detail}", flush=True)
    if not works["CanonLift", "fast"]:
        raise typer.Exit(1)
