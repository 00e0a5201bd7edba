"""`evaluate`: plan, roll out, store and report."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from canon_gym.config import POLICY_KEYWORDS
from canon_gym.cores import usable_cores
from canon_gym.envs.tasks import expanded, lookup
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.evaluation.cluster import DEVICES, roll_out_on_ray
from canon_gym.evaluation.comparisons import check_pairs, named_pairs
from canon_gym.evaluation.curves import at_steps
from canon_gym.evaluation.groups import check_members, group_fault
from canon_gym.evaluation.media import Replays
from canon_gym.evaluation.merge import merge
from canon_gym.evaluation.plan import Plan, Request
from canon_gym.evaluation.probe import Prober
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.resume import reusable
from canon_gym.evaluation.rollout import Rollouts
from canon_gym.evaluation.stopping import next_episodes
from canon_gym.evaluation.store import Run, claimed, logging_run
from canon_gym.evaluation.suite import BUILT_IN_SUITES, suite_variants, sweep_variants
from canon_gym.evaluation.workers import Workers
from canon_gym.factory import MAX_ENVS, check_memory
from canon_gym.files import as_path
from canon_gym.ood_variants import Factor
from canon_gym.policies.load import TIMEOUT
from canon_gym.progress import announce, track
from canon_gym.seeding import global_streams_kept


class EpisodeErrors(UserWarning):
    """Some episodes ended in an error: a policy's, which is a failure, or one that leaves its cell incomplete."""


def evaluate(
    tasks: str | Sequence[str],
    policies: Any,
    *,
    episodes: int = 50,
    seed: int = 0,
    num_envs: int = 8,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    variants: Mapping[str, Any] | None = None,
    suite: str | os.PathLike[str] | None = None,
    severity: float | None = None,
    sweep: str | Factor | Sequence[str | Factor] | None = None,
    levels: int | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    compare: Any = None,
    stop_early: bool = False,
    attribute: str | Sequence[str] | None = None,
    steps: Sequence[int | str] | None = None,
    keep_workers: bool = False,
    ycb_dir: str | os.PathLike[str] | None = None,
    max_steps: int | None = None,
    videos: int = 6,
    device: str = "cpu",
    timeout: float = TIMEOUT,
    ray: str | None = None,
    **inputs: Any,
) -> Results:
    """Score policies on the same scenes, seeds `seed` to `seed + episodes - 1`, in every variant.

    Args:
        tasks: A task's name for its ID and OOD1-3, a full id for that one, a benchmark's name, or a list of these.
        policies: One policy, a list, or a dict by name. Each is what `--policy` takes, or an object.
            In a name, and in `masks` and `depth`, "{task}" stands for each task's name.
        num_envs: Episodes at a time, for checkpoints and for the policies that declare `parallel_episodes`.
        out: The run's folder. The same call again resumes. Without it, nothing is written.
        resume: Reuse the episodes in `out` even where the code that made them cannot be identified.
        variants: Further variants by name, each a list of shifts of the ID scene.
        suite: A TOML file of variants, "visual" for each factor alone, or "hard" for those at severity 1, photographs
            and compound shifts. With it, a task's name means its ID only.
        severity: Of the visual suite, and of a file's factors that give none. By default 0.5.
        sweep: A factor or its name, or a list of these, to run at `levels` (10) severities, likewise beside ID.
        groups: Methods by name, each with the names of the policies that are its training seeds.
        compare: The comparisons that count: ("A", "B") or "A,B", or a list of these. B may be "ID". By default each
            pair of policies, and each policy with its ID.
        stop_early: End each of those once it is decided. `episodes` is then the budget.
        attribute: Compound variants, such as "OOD2", whose factors are also run alone and left out.
        steps: Training steps. A policy with "{step}" in its name is evaluated at each, as a curve.
        keep_workers: Leave the simulators running for the next call that asks so too, as in a training loop.
        ycb_dir: Textured YCB scans for every shift that has YCB objects, in place of the plain meshes.
        max_steps: In place of the task's time limit.
        videos: How many episodes report.html shows.
        device: Where checkpoints and perception models run. Your own policy places its network itself.
        timeout: Seconds of silence after which a simulator is replaced, or a server given up.
        ray: The address of a Ray cluster to run on, where `num_envs` counts per CPU, or per GPU.
        inputs: Keywords of `gym.make`. `masks`, `depth`, `prompts`, `renderer` and `eval_protocol` replace what a
            policy declares. The others, such as `view`, `cameras` and `image_size`, serve those that declare none.
    """
    whole_number("num_envs", num_envs, 1, MAX_ENVS)
    whole_number("videos", videos, 0, 1000)
    if not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout}.")
    if resume and out is None:
        raise InputError("There is nothing to resume without a folder. Add --out FOLDER (out=), or leave resume out.")
    for key in inputs:
        one_of("keyword", key, [*POLICY_KEYWORDS, *(evaluate.__kwdefaults__ or ())])
    _check_device(device, ray)
    named, curves = at_steps(_by_name(policies), steps)
    groups = {method: list(members) for method, members in (groups or {}).items()}
    pairs = named_pairs(compare, named)
    if stop_early and (groups or not pairs):
        raise InputError(
            "Early stopping ends a comparison of two policies that you name, and cannot serve a group of training "
            "seeds. Give --compare A,B (compare=) and no --group, or leave it out."
        )
    if keep_workers and ray:
        raise InputError("keep_workers is for this machine's workers, and Ray starts its own. Leave one out.")
    questions = {"compare": pairs, "stop_early": bool(stop_early), "curves": curves}
    check_members(groups, named)
    for method, members in groups.items():
        if len({id(named[member]) for member in members}) < len(members):
            raise InputError(f"The group {method!r} needs distinct weights, and has one policy under two names.")
    if not isinstance(tasks, Iterable):
        raise InputError(
            f'tasks must be names or ids, such as "CanonLift", not {tasks!r}. `canon_gym.register` names your own env.'
        )
    names = tuple(each for name in ([tasks] if isinstance(tasks, str) else tasks) for each in expanded(name))
    extra = dict(variants or {})
    in_suite, swept = suite_variants(suite, severity), sweep_variants(sweep, levels)
    optional = frozenset(dict(in_suite).keys() - extra.keys() - dict(swept).keys() if suite in BUILT_IN_SUITES else ())
    if in_suite or swept:
        names = tuple(each for name in names for each in _beside_id(name))
    for variant, shifts in in_suite + swept:
        if extra.setdefault(variant, shifts) != shifts:
            raise InputError(f"Two different variants are named {variant!r}. Rename one, in a suite file.")
    request = Request(
        names, named, episodes, seed, extra,
        {key: value for key, value in inputs.items() if value is not None}, max_steps, device, timeout, ycb_dir,
        optional, (attribute,) if isinstance(attribute, str) else tuple(dict.fromkeys(attribute or ())),
    )  # fmt: skip
    folder = None if out is None else as_path(out)
    # The machine that calls a cluster need have no GPU.
    with global_streams_kept(), closing(Plan(replace(request, device="cpu") if ray else request)) as plan:
        at_once = min(num_envs, episodes * sum(map(len, plan.shifts.values())) * len(named))
        for config in plan.policy_configs.values():
            check_memory(at_once, config.env, config.observed_frames)
        on_ray = partial(roll_out_on_ray, plan, slots=num_envs, address=ray, device=device) if ray else None
        setup = {**plan.describe(), "groups": groups, **{key: value for key, value in questions.items() if value}}
        check_pairs(pairs, setup["tasks"])
        results = _run(plan, folder, setup, num_envs, videos, resume, on_ray, keep_workers)
    if results.reused:
        announce(f"{results.reused} episodes were not rolled out again: {folder} held them.")
    _warn_of_errors(results.episodes)
    return results


def _run(
    plan: Plan,
    folder: Path | None,
    setup: dict[str, Any],
    slots: int,
    videos: int,
    resume: bool,
    on_ray: Any,
    keep: bool,
) -> Results:
    probing = bool(folder or setup["groups"])
    _check_groups(Run(setup, {}))
    with claimed(folder) as earlier, closing(Rollouts(plan, slots, usable_cores())) as rollouts:
        if keep:
            rollouts.workers.adopt(plan.tasks.values())
        Workers.end_parked()
        prober = Prober(plan, rollouts.workers)
        setup["probes"] = prober.before_run() if probing else {}
        _check_groups(Run(setup, {}))
        kept = reusable(earlier, setup, plan, prober, rollouts.run, resume) if earlier else {}
        rolled_out, reused = dict[tuple[str, str], None](), len(kept)
        with logging_run(folder, setup, kept) as run:
            replays = folder and Replays(folder, run)
            while left := next_episodes(setup, run.records):
                rolled_out |= dict.fromkeys(episode[:2] for episode in left)
                with closing((on_ray or rollouts.run)(left)) as outcomes:
                    for outcome in track(outcomes, "Evaluating", len(left)):
                        run.add(outcome.record)
                        if replays and videos:
                            replays.offer(outcome)
            for task, name in rolled_out if probing else ():
                # Only now, since a probe would move such a policy's state.
                if (config := plan.policy_configs[task, name]).may_carry_state:
                    setup["probes"][task]["policies"][name] |= prober.policy(config)
            run.save_setup()
        if keep:
            rollouts.workers.park(plan.tasks.values())
        rollouts.close()
        results = Results([run], reused=reused)
        if folder and replays:
            try:
                replays.render(plan, videos)
            finally:
                results.write(folder)
    _check_groups(run, f" The episodes are kept in {folder}." if folder else "")
    return results


def _check_groups(run: Run, remark: str = "") -> None:
    for method, members in run.setup["groups"].items():
        if fault := group_fault(method, members, merge([run]).rows):
            raise InputError(f"{fault} Correct the group, or leave it out.{remark}")


def _check_device(device: str, ray: str | None) -> None:
    if ray:
        one_of("device on Ray, which picks the GPU itself:", device, DEVICES)
    elif device != "cpu":
        from canon_gym.learning.runtime import pick_device

        pick_device(device)


def _warn_of_errors(records: list[dict[str, Any]]) -> None:
    kinds = {False: "ended in an error, and count as failures", True: "were lost, and their cells are incomplete"}
    for lost, words in kinds.items():
        if errors := [record["error"] for record in records if record["error"] and record["lost"] == lost]:
            warnings.warn(f"{len(errors)} episodes {words}. The first: {errors[0]}", EpisodeErrors, 3)


def _beside_id(name: str) -> list[str]:
    """ID, which a suite is measured against, and a preset only if it was asked for by its full id."""
    task, variants = lookup(name)
    return [task.env_id("ID"), *([name] if len(variants) == 1 else [])]


def _by_name(policies: Any) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        return {str(name): policy for name, policy in policies.items()}
    listed = policies if isinstance(policies, list | tuple) else [policies]
    names = [str(p) if isinstance(p, str | os.PathLike) else getattr(p, "__name__", type(p).__name__) for p in listed]
    if len(set(names)) < len(names):
        raise InputError(f"Two policies have the same name in {names}. Give each once, or pass a dict by name.")
    return dict(zip(names, listed, strict=True))
