"""The primary comparisons: a policy's OOD mean against its ID, or against another policy's, paired by scene."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from canon_gym.errors import InputError
from canon_gym.evaluation.power import Design
from canon_gym.evaluation.scenes import OOD_MEAN, Sample, Scenes, Side, shifted_variants
from canon_gym.evaluation.sequential import levels, looks
from canon_gym.evaluation.statistics import ALPHA, holm, verdict

SMALL_GAP = 0.05
"""What an inconclusive comparison plans for if the gap that it measured is smaller."""

Pair = Sequence[Any]
"""Two policies, or one and None for its own ID."""


def named_pairs(compare: Any, policies: Collection[str]) -> list[list[Any]]:
    """From "A,B" or (A, B), or a list of these. B may be "ID"."""
    one = isinstance(compare, str) or (
        isinstance(compare, Sequence)
        and len(compare) == 2
        and all(isinstance(name, str) and (name in policies or name == "ID") for name in compare)
    )
    pairs: list[list[Any]] = []
    for each in [compare] if one else compare or []:
        # A name may have commas of its own.
        ways = (
            [[each[:at], each[at + 1 :]] for at, c in enumerate(each) if c == ","] if isinstance(each, str) else [each]
        )
        ways = [[str(name).strip() for name in way] for way in ways if isinstance(way, Sequence) and len(way) == 2]
        found = [(a, b) for a, b in ways if a != b and a in policies and (b in policies or b == "ID")]
        if len(found) != 1:
            raise InputError(
                f"A comparison is A,B with two different policies, or A,ID for one's OOD mean against its ID; not "
                f"{each!r}. Valid: {', '.join(policies)}."
            )
        pair = [found[0][0], found[0][1] if found[0][1] in policies else None]
        if pair not in pairs and pair[::-1] not in pairs:
            pairs.append(pair)
    return pairs


def sides_of(pair: Pair, tasks: Mapping[str, Any]) -> tuple[Side, Side]:
    """In a run without shifts, two policies are compared in ID."""
    if pair[1] is None:
        return (pair[0], OOD_MEAN), (pair[0], "ID")
    column = OOD_MEAN if any(map(shifted_variants, tasks.values())) else "ID"
    return (pair[0], column), (pair[1], column)


def check_pairs(pairs: Sequence[Pair], tasks: Mapping[str, Any]) -> None:
    for first, second in pairs:
        if second is None and not any("ID" in t["variants"] and shifted_variants(t) for t in tasks.values()):
            raise InputError(f"To compare {first} with its ID, run both ID and a shifted variant: name the task alone.")


class Analysis(NamedTuple):
    sample: Sample | None
    alpha: float
    """The nominal level of its interval."""
    decided: bool
    episodes: int


def analysis_at(scenes: Scenes, setup: Mapping[str, Any], pair: Pair, count: int) -> Analysis:
    """The look at the first `count` seeds. It decides nothing if one of their episodes was lost."""
    alpha = levels(setup["episodes"], ALPHA / len(setup["compare"]))[count]
    sample = scenes.sample(*sides_of(pair, scenes.tasks), below=setup["seed"] + count)
    decided = sample is not None and not sample.incomplete and bool(sample.difference().p <= alpha)
    return Analysis(sample, alpha, decided, count)


def _last_analysis(scenes: Scenes, setup: Mapping[str, Any], pair: Pair) -> Analysis:
    for count in looks(setup["episodes"]):
        if (analysis := analysis_at(scenes, setup, pair, count)).decided:
            break
    return analysis


def secondary_alpha(setup: Mapping[str, Any]) -> float:
    """Bonferroni's adjustment over the looks makes any other figure valid at whichever of them a run stopped."""
    return ALPHA / len(looks(setup["episodes"])) if setup.get("stop_early") else ALPHA


def primary(scenes: Scenes, setup: Mapping[str, Any]) -> list[dict[str, Any]]:
    pairs, early = setup.get("compare") or _default_pairs(setup), bool(setup.get("stop_early"))
    if early:
        analyses = [_last_analysis(scenes, setup, pair) for pair in pairs]
    else:
        analyses = [Analysis(scenes.sample(*sides_of(pair, scenes.tasks)), ALPHA, False, 0) for pair in pairs]
    kept = [(pair, each) for pair, each in zip(pairs, analyses, strict=True) if each.sample or setup.get("compare")]
    p_values = [float(each.sample.difference().p) if each.sample else 1.0 for _, each in kept]
    found = []
    for (pair, (sample, alpha, decided, count)), p, adjusted in zip(kept, p_values, holm(p_values), strict=True):
        (policy, variant), (against, against_variant) = sides_of(pair, scenes.tasks)
        setups = [[t["policies"].get(name, {}) for t in scenes.tasks.values()] for name in (policy, against)]
        oracles = [any(each.get("oracle") for each in side) for side in setups]
        entry: dict[str, Any] = {
            "policy": policy, "variant": variant, "against_policy": against, "against_variant": against_variant,
            "oracles": oracles, "oracle": any(oracles), "difference": None, "verdict": "inconclusive",
            "incomplete": sample is None or sample.incomplete,
        }  # fmt: skip
        if sample:
            gap = sample.difference()
            entry |= {
                "rates": [float(sample.rate(side).mean) for side in (0, 1)],
                "difference": float(gap.mean),
                "interval": tuple(map(float, gap.interval(alpha))),
                "scenes": sample.scenes,
                "tasks": len(sample.tasks),
                "errors": sample.errors,
                "verdict": verdict(decided if early else adjusted <= ALPHA, float(gap.mean)),
                **({"stopped_at": count, "budget": setup["episodes"]} if early else {"p": p, "p_holm": adjusted}),
            }
            if entry["verdict"] == "inconclusive" and not sample.incomplete:
                entry["to_settle"] = _to_settle(sample, Design(len(sample.weights), len(kept), early))
        found.append(entry)
    return found


def _default_pairs(setup: Mapping[str, Any]) -> list[Pair]:
    """Training seeds of one method are not compared with each other, and of a curve only the last step counts."""
    policies = list(dict.fromkeys(policy for about in setup["tasks"].values() for policy in about["policies"]))
    earlier = {curve[step] for curve in setup.get("curves", {}).values() for step in sorted(curve, key=int)[:-1]}
    policies = [policy for policy in policies if policy not in earlier]
    between = [
        (b, a) for a, b in combinations(policies, 2) if not any({a, b} <= {*g} for g in setup["groups"].values())
    ]
    return [*between, *((policy, None) for policy in policies)]


def _to_settle(sample: Sample, design: Design) -> dict[str, Any]:
    """The episodes per task, policy and variant that would probably show a gap as large as the one measured."""
    gaps = sample.scores[0] - sample.scores[1]
    mean, have = abs(float(sample.difference().mean)), int(np.isfinite(gaps).sum(axis=1).min())
    # The standard error has the pseudo-observations' share, so that a few like scenes do not promise too much.
    variance = min(float(sample.difference().error) ** 2 * have * design.tasks, design.tasks)
    gap = max(mean, SMALL_GAP)
    needed = design.episodes(gap, variance)
    return {"gap": gap, "episodes": needed, "more": needed and max(needed - have, 0)}
