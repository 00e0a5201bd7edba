"""Several runs as one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from canon_gym.errors import InputError
from canon_gym.evaluation.probe import agree
from canon_gym.evaluation.store import UNVERIFIED, Run, contradict, differences

Records = dict[tuple[str, int], dict[str, Any]]
"""By variant and seed."""


@dataclass
class Row:
    """One policy on one task."""

    policy: str
    """Its name in its own run."""
    setup: dict[str, Any]
    probes: dict[str, Any]
    records: Records

    def shared(self, other: "Row") -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The records of the episodes that both finished."""
        pairs = [(record, other.records[key]) for key, record in self.records.items() if key in other.records]
        return [(ours, theirs) for ours, theirs in pairs if not ours["lost"] and not theirs["lost"]]

    def acts_as(self, other: "Row") -> bool:
        """Whether they share episodes, and chose the very same actions in each."""
        hashes = [(ours.get("actions_hash"), theirs.get("actions_hash")) for ours, theirs in self.shared(other)]
        return bool(hashes) and all(ours is not None and ours == theirs for ours, theirs in hashes)


@dataclass
class Merged:
    run: Run
    rows: dict[str, dict[str, Row]] = field(default_factory=lambda: defaultdict(dict))
    """By task and merged name."""
    names: list[dict[tuple[str, str], str]] = field(default_factory=list)
    """Per run, the merged name of each (task, policy)."""
    notes: list[str] = field(default_factory=list)


def merge(runs: Sequence[Run]) -> Merged:
    """Rows of one name are pooled only if they are shown to be one policy in one set-up, and no episode contradicts
    another. An episode in both then counts once. Otherwise the later row is told apart by its run's folder."""
    merged = Merged(Run({"tasks": {}, "groups": {}, "compare": [], "curves": {}}, {}))
    for run in (run for run in runs if run.setup.get("stop_early")):
        if len(runs) > 1:
            raise InputError(
                f"{run.folder} used early stopping, whose test holds only for its own episodes and comparisons. "
                "Report it alone."
            )
        merged.run.setup |= {key: run.setup[key] for key in ("stop_early", "seed", "episodes")}
    renders: dict[tuple[str, str], Any] = {}
    for run in runs:
        records: dict[tuple[str, str], Records] = defaultdict(dict)
        for episode, record in run.records.items():
            records[episode[:2]][episode[2:]] = record
        names = {}
        for task, about in run.setup["tasks"].items():
            into = _add_task(merged.run, run, task, renders)
            for policy, setup in about["policies"].items():
                row = Row(policy, setup, run.probes(task)["policies"].get(policy, {}), records[task, policy])
                names[task, policy] = name = _add_row(merged, task, row, run)
                into["policies"][name] = setup
        for episode, record in run.records.items():
            episode = episode._replace(policy=names[episode[:2]])
            if episode not in merged.run.records or merged.run.records[episode]["lost"]:
                merged.run.records[episode] = {**record, "policy": episode.policy}
        for method, members in run.setup["groups"].items():
            renamed = [name for member in members for (_, policy), name in names.items() if policy == member]
            groups = merged.run.setup["groups"]
            groups[method] = list(dict.fromkeys([*groups.get(method, []), *renamed]))
        _add_questions(merged.run.setup, run.setup, {policy: name for (_, policy), name in names.items()})
        merged.names.append(names)
    return merged


def _add_questions(into: dict[str, Any], setup: dict[str, Any], names: dict[str, str]) -> None:
    """A run's named comparisons and curves, under its policies' merged names."""
    for pair in ([names.get(policy) for policy in pair] for pair in setup.get("compare", [])):
        if pair not in into["compare"] and pair[::-1] not in into["compare"]:
            into["compare"].append(pair)
    for name, curve in setup.get("curves", {}).items():
        renamed = {step: names[policy] for step, policy in curve.items()}
        while any(into["curves"].get(name, {}).get(step, policy) != policy for step, policy in renamed.items()):
            name += " (another run)"
        into["curves"][name] = into["curves"].get(name, {}) | renamed


def _add_task(merged: Run, run: Run, task: str, renders: dict[tuple[str, str], Any]) -> dict[str, Any]:
    about = run.setup["tasks"][task]
    into: dict[str, Any] = merged.setup["tasks"].setdefault(task, {**about, "variants": {}, "policies": {}})
    both = {variant: shifts for variant, shifts in about["variants"].items() if variant in into["variants"]}
    rules, own = ({key: each.get(key) for key in ("horizon", "eval_protocol")} for each in (into, about))
    before = rules | {variant: into["variants"][variant] for variant in both}
    # The renders of a user's shift are compared below. Runs before format 2 have no hash of its code.
    changes = list(differences(_unhashed(before), _unhashed(own | both), task))
    for variant, probe in run.probes(task)["variants"].items():
        if (task, variant) in renders and not agree(renders[task, variant], probe):
            changes.append(f"the shifts of {task}/{variant} do not render the same")
        renders[task, variant] = probe
    if changes:
        raise InputError(f"{run.folder} measures something else than the runs before it: {changes[0]}.")
    into["variants"] |= about["variants"]
    if "parts" in about:
        into["parts"] = into.get("parts", {}) | about["parts"]
    if left_out := {*into.pop("left_out", []), *about.get("left_out", [])} - into["variants"].keys():
        into["left_out"] = sorted(left_out)
    return into


def _unhashed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unhashed(each) for key, each in value.items() if key != "code_sha256"}
    return list(map(_unhashed, value)) if isinstance(value, list) else value


def _add_row(merged: Merged, task: str, row: Row, run: Run) -> str:
    rows, reasons = merged.rows[task], []
    for name, other in rows.items():
        if other.policy == row.policy:
            if not (reason := _why_apart(other, row)):
                other.records |= {key: record for key, record in row.records.items() if not record["lost"]}
                other.probes = {**other.probes, **({UNVERIFIED: None} if UNVERIFIED in row.probes else {})}
                return name
            reasons.append(reason)
    name = row.policy
    while name in rows:
        name += f" ({run.folder})"
    if reasons:
        merged.notes.append(f"{task}: {name} is not pooled with {row.policy}, since {reasons[0]}.")
    rows[name] = row
    return name


def _why_apart(first: Row, second: Row) -> str | None:
    if change := next(differences(first.setup, second.setup), None):
        return f"their set-ups differ: {change}"
    for ours, theirs in first.shared(second):
        if contradict(ours, theirs):
            return f"their records of {ours['variant']}, seed {ours['seed']} contradict each other"
    if agree(first.probes, second.probes):
        return None
    known = [key for key in first.probes if None not in (first.probes[key], second.probes.get(key))]
    if changed := [key for key in known if not agree(first.probes[key], second.probes[key])]:
        return f"their {changed[0]} on fixed observations differ"
    return None if first.acts_as(second) else "nothing shows that they are the same policy"
