"""Which of a folder's episodes a run may reuse."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from canon_gym.errors import InputError
from canon_gym.evaluation.plan import Episode, Plan
from canon_gym.evaluation.probe import VARIES, Prober, agree
from canon_gym.evaluation.rollout import Outcome
from canon_gym.evaluation.stopping import next_episodes
from canon_gym.evaluation.store import UNVERIFIED, Run, contradict, differences

_REPEATED = 4
"""At most this many of a policy's latest episodes are rolled out again, besides its first."""

RollOut = Callable[[list[Episode]], Iterable[Outcome]]


def reusable(
    earlier: Run, setup: dict[str, Any], plan: Plan, prober: Prober, roll_out: RollOut, resume: bool
) -> dict[Episode, dict[str, Any]]:
    """The records to keep. The probes in `setup` gain what was learned here.

    A policy's errors stay, as failures: a second try for those alone would raise its rate. Only a policy that has
    finished no episode starts afresh, so that it can be fixed. `resume` accepts code that cannot be identified,
    but never code that is shown to differ.
    """
    scored = {episode[:2] for episode, record in earlier.records.items() if record["error"] is None}
    kept = {e: record for e, record in earlier.records.items() if e[:2] in scored and not record["lost"]}
    if scored and (changes := _changes(earlier.setup, setup, scored)):
        raise _another(earlier, "; ".join(changes[:4]))

    planned = [episode for episode in next_episodes(setup | {"stop_early": False}, {}) if episode in kept]
    by_row = {row: list(episodes) for row, episodes in groupby(planned, lambda episode: episode[:2])}
    for task, name in (row for row in plan.policy_configs if row in scored):
        config, then, now = plan.policy_configs[task, name], earlier.probes(task), setup["probes"][task]
        before, after, doubts = then["policies"].get(name, {}), now["policies"][name], []
        own = by_row[task, name]
        if config.may_carry_state:
            # The calls below would disturb a policy with state. Only one that repeated itself is surely without.
            if VARIES in before:
                doubts.append(f"{name} carries state or a random generator, so it cannot go on where it stopped")
                after[VARIES] = None
            elif before.get("actions") is not None or not resume:
                doubts += _repeat(own, kept, roll_out)
            else:
                doubts.append(f"{name} has no identity")
            if before.get("actions") is not None:
                after |= prober.policy(config)
        used = {episode.variant for episode in own}
        pairs = {f"the variant {v}": (then["variants"].get(v), new) for v, new in now["variants"].items() if v in used}
        pairs |= {
            f"the {key} of {name}": (before.get(key), new)
            for key, new in after.items()
            if not (key == "actions" and config.may_carry_state and before.get(key) is None)
        }
        for what, (old, new) in pairs.items():
            if old is None or new is None:
                doubts.append(f"{what} cannot be identified, since a probe failed or did not repeat")
            elif not agree(old, new):
                raise _another(earlier, f"{what} changed, although the name is the same")
        sources = [each["tasks"][task]["policies"][name].get("module_sha256") for each in (earlier.setup, setup)]
        doubts += [f"the module of {name} was edited"] if sources[0] != sources[1] else []
        if doubts and not resume:
            raise InputError(
                f"{earlier.folder} holds episodes that may not be those of this set-up, and is left as it is: "
                f"{doubts[0]}. Choose another --out to start again. If you know that nothing has changed, add "
                "--resume (resume=True); the report will say so."
            )
        if doubts or UNVERIFIED in before:
            after[UNVERIFIED] = None
    return kept


def _repeat(episodes: list[Episode], records: dict[Episode, dict[str, Any]], roll_out: RollOut) -> list[str]:
    """Roll out a policy's first and latest episodes again, and say why they do not repeat, if they do not.

    The first shows whether it is the same policy. The latest, without all that came between, whether it carries state.
    """
    latest = sorted({episode.variant: index for index, episode in enumerate(episodes)}.values())[-_REPEATED:]
    for index in dict.fromkeys([0, *latest]):
        (outcome,) = roll_out([episode := episodes[index]])
        if outcome.record["lost"]:
            return [f"{episode.policy} could not be checked ({outcome.record['error']})"]
        if "actions_hash" not in records[episode] or contradict(records[episode], outcome.record):
            where = f"{episode.policy} acts otherwise than before in {episode.variant}, seed {episode.seed}"
            if index == 0:
                return [f"{where}, so it is another policy, or has state or a random generator that has moved on"]
            return [f"{where}, as one does that carries state or a random generator from one episode to the next"]
    return []


def _changes(earlier: dict[str, Any], now: dict[str, Any], scored: set[tuple[str, str]]) -> list[str]:
    def binding(setup: dict[str, Any]) -> dict[str, Any]:
        tasks = {}
        for task, about in setup["tasks"].items():
            policies = {
                name: {**policy, "module_sha256": None} if (task, name) in scored else {}
                for name, policy in about["policies"].items()
            }
            tasks[task] = {**about, "policies": policies}
        return {"seed": setup["seed"], **tasks}

    changes = list(differences(binding(earlier), binding(now)))
    if now["episodes"] < earlier["episodes"]:
        changes.append(f"episodes was {earlier['episodes']} and can only grow")
    if earlier.get("stop_early") or now.get("stop_early"):
        # A design that is changed after a look at the data no longer holds its level.
        designs = [{key: each.get(key) for key in ("stop_early", "compare", "episodes")} for each in (earlier, now)]
        changes += [
            f"{change}, and early stopping fixes it at the start" for change in differences(designs[0], designs[1])
        ]
    return changes


def _another(earlier: Run, change: str) -> InputError:
    return InputError(
        f"{earlier.folder} holds a run with a different configuration, and is left as it is: {change}. "
        "Repeat its command, or choose another --out."
    )
