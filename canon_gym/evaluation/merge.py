"""Several runs as one."""

from collections.abc import Sequence
from typing import Any

from canon_gym.errors import InputError
from canon_gym.evaluation.store import Run, differences


def merge(runs: Sequence[Run]) -> tuple[Run, list[dict[tuple[str, str], str]]]:
    """Also return, per run, the merged name of each (task, policy).

    Rows are pooled only where their whole set-up is the same, and an episode in two runs counts once. Where one
    name covers different set-ups, the later ones are told apart by their run's folder.
    """
    merged, renamings = Run({"tasks": {}, "groups": {}}, {}), []
    for run in runs:
        names = {}
        for task, about in run.setup["tasks"].items():
            into: dict[str, Any] = merged.setup["tasks"].setdefault(task, {**about, "variants": {}, "policies": {}})
            both = {variant: shifts for variant, shifts in about["variants"].items() if variant in into["variants"]}
            before = {"horizon": into["horizon"], **{variant: into["variants"][variant] for variant in both}}
            if change := next(differences(before, {"horizon": about["horizon"], **both}, task), None):
                raise InputError(f"{run.folder} measures something else than the runs before it: {change}.")
            into["variants"] |= about["variants"]
            for policy, setup in about["policies"].items():
                name = policy if into["policies"].get(policy, setup) == setup else f"{policy} ({run.folder})"
                into["policies"][name], names[task, policy] = setup, name
        for episode, record in run.records.items():
            episode = episode._replace(policy=names[episode[:2]])
            if episode not in merged.records or merged.records[episode]["error"] is not None:
                merged.records[episode] = {**record, "policy": episode.policy}
        renamed = {policy: name for (_, policy), name in names.items()}
        for method, members in run.setup["groups"].items():
            earlier = merged.setup["groups"].get(method, [])
            merged.setup["groups"][method] = list(dict.fromkeys([*earlier, *(renamed[m] for m in members)]))
        renamings.append(names)
    return merged, renamings
