"""`evaluate`: plan, play, store and report."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from canon_gym.cores import usable_cores
from canon_gym.envs.tasks import lookup
from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.evaluation.cluster import play_on_ray
from canon_gym.evaluation.media import Replays
from canon_gym.evaluation.plan import Plan, Request
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.rollout import play
from canon_gym.evaluation.store import open_run
from canon_gym.evaluation.suite import suite_variants, sweep_variants
from canon_gym.evaluation.summary import check_groups
from canon_gym.factory import MAX_ENVS
from canon_gym.ood_variants import Factor
from canon_gym.policies.load import TIMEOUT
from canon_gym.progress import track
from canon_gym.seeding import global_streams_kept


class EpisodeErrors(UserWarning):
    """Some episodes ended in an error, and are in no rate."""


def evaluate(
    tasks: str | Sequence[str],
    policies: Any,
    *,
    episodes: int = 50,
    seed: int = 0,
    num_envs: int = 8,
    out: str | os.PathLike[str] | None = None,
    variants: Mapping[str, Any] | None = None,
    suite: str | os.PathLike[str] | None = None,
    severity: float | None = None,
    sweep: str | Factor | Sequence[str | Factor] | None = None,
    levels: int | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    view: str | None = None,
    masks: Any = None,
    depth: Any = None,
    prompts: Any = None,
    cameras: Sequence[str] | None = None,
    image_size: int | None = None,
    renderer: str | None = None,
    ycb_dir: str | os.PathLike[str] | None = None,
    max_steps: int | None = None,
    videos: int = 6,
    device: str = "cpu",
    timeout: float = TIMEOUT,
    ray: str | None = None,
) -> Results:
    """Score policies on the same scenes, seeds `seed` to `seed + episodes - 1`, in every variant.

    Args:
        tasks: A task's name for its ID and OOD1-3, a full id for that one, or a list of these.
        policies: One policy, a list, or a dict by name. Each is what `--policy` takes, or an object.
        out: The run's folder. The same call again resumes. Without it, nothing is written.
        variants: Further variants by name, each a list of shifts of the ID scene.
        suite: A TOML file of variants, or "visual" for each factor alone. With it, a task's name means its ID only.
        severity: Of the built-in suite, and of a file's factors that give none. By default 0.5.
        sweep: A factor or its name, or a list of these, to play at `levels` (10) severities, likewise beside ID.
        groups: Methods by name, each with the names of the policies that are its training seeds.
        view, cameras, image_size: As in `gym.make`, for the policies that do not record their own.
        masks, depth, prompts, renderer: As in `gym.make`, in place of what a policy records.
        ycb_dir: Textured YCB scans for every shift that has YCB objects, in place of the plain meshes.
        max_steps: In place of the task's time limit.
        videos: How many episodes report.html shows.
        timeout: Seconds of silence after which a simulator is replaced, or a server given up.
        ray: The address of a Ray cluster to play on, where `num_envs` counts per CPU.
    """
    whole_number("num_envs", num_envs, 1, MAX_ENVS)
    whole_number("videos", videos, 0, 1000)
    if not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout}.")
    named, groups = _by_name(policies), {method: list(members) for method, members in (groups or {}).items()}
    check_groups(groups, list(named))
    inputs = {
        "view": view,
        "masks": masks,
        "depth": depth,
        "prompts": prompts,
        "cameras": cameras,
        "image_size": image_size,
        "renderer": renderer,
    }
    if not isinstance(tasks, Iterable):
        raise InputError(
            f'tasks must be names or ids, such as "CanonLift", not {tasks!r}. `canon_gym.register` names your own env.'
        )
    names, extra = (tasks,) if isinstance(tasks, str) else tuple(tasks), dict(variants or {})
    if added := suite_variants(suite, severity) + sweep_variants(sweep, levels):
        names = tuple(each for name in names for each in _beside_id(name))
    for variant, shifts in added:
        if extra.setdefault(variant, shifts) != shifts:
            raise InputError(f"Two different variants are named {variant!r}. Rename one, in a suite file.")
    request = Request(
        names, named, episodes, seed, extra,
        {key: value for key, value in inputs.items() if value is not None}, max_steps, device, timeout, ycb_dir,
    )  # fmt: skip
    folder = None if out is None else Path(out).expanduser()
    try:
        with (
            global_streams_kept(),
            closing(Plan(request)) as plan,
            open_run(folder, {**plan.describe(), "groups": groups}) as run,
        ):
            replays = folder and Replays(folder, run)
            left = [episode for episode in plan.episodes() if episode not in run.records]
            outcomes = play_on_ray(plan, left, num_envs, ray) if ray else play(plan, left, num_envs, usable_cores())
            with closing(outcomes):
                for outcome in track(outcomes, "Evaluating", len(left)):
                    run.add(outcome.record)
                    if replays and videos:
                        replays.offer(outcome)
            results = Results([run])
            if folder and replays:
                try:
                    replays.draw(plan, videos)
                finally:
                    results.write(folder)
    except OSError as error:
        if folder is None:
            raise
        raise CanonError(
            f"Cannot write to {folder}: {error}. Finished episodes are kept; mend that, and run the same command."
        ) from error
    if failed := [record for record in run.records.values() if record["error"]]:
        warnings.warn(f"{len(failed)} episodes ended in an error. The first: {failed[0]['error']}", EpisodeErrors, 2)
    return results


def _beside_id(name: str) -> list[str]:
    """ID, which a suite is measured against, and a preset only if it was asked for by its full id."""
    task, variants = lookup(name)
    return [task.env_id("ID"), *[name] * (len(variants) == 1)]


def _by_name(policies: Any) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        return {str(name): policy for name, policy in policies.items()}
    listed = policies if isinstance(policies, list | tuple) else [policies]
    names = [str(p) if isinstance(p, str | os.PathLike) else getattr(p, "__name__", type(p).__name__) for p in listed]
    if len(set(names)) < len(names):
        raise InputError(f"Two policies have the same name in {names}. Give each once, or pass a dict by name.")
    return dict(zip(names, listed, strict=True))
