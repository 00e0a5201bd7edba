"""The primary comparisons and the variants in plain sentences."""

import math
from collections.abc import Mapping
from typing import Any

from canon_gym.evaluation.power import POWER
from canon_gym.evaluation.tables import Table, marked

_COLOURS = {
    "red": (0.8, 0.1, 0.1), "green": (0.1, 0.6, 0.15), "blue": (0.1, 0.2, 0.85), "yellow": (0.9, 0.9, 0.1),
    "orange": (1, 0.55, 0.05), "purple": (0.5, 0.1, 0.6), "pink": (1, 0.6, 0.75), "cyan": (0.1, 0.8, 0.85),
    "brown": (0.5, 0.3, 0.15), "white": (1, 1, 1), "grey": (0.5, 0.5, 0.5), "black": (0, 0, 0),
}  # fmt: skip
_NEAR = 0.25
"""A colour farther than this from all of those gets no name."""


def sentences(summary: Mapping[str, Any]) -> list[str]:
    return [_sentence(comparison, len(summary["primary"])) for comparison in summary["primary"]]


def _sentence(c: Mapping[str, Any], family: int) -> str:
    first, second = map(marked, (c["policy"], c["against_policy"]), c["oracles"])
    if c["policy"] == c["against_policy"]:
        where, against = "under the shifts", "than in ID"
    else:
        where, against = "in ID" if c["variant"] == "ID" else "under the shifts", f"than {second}"
    if c["difference"] is None:
        return f"Incomplete: no finished scene shows whether {first} succeeds more or less often {where} {against}."
    claim = {
        "higher": f"{first} succeeds more often",
        "lower": f"{first} succeeds less often",
        "inconclusive": f"It is inconclusive whether {first} succeeds more or less often",
    }[c["verdict"]]
    (low, high), (ours, theirs) = c["interval"], c["rates"]
    details = [f"95% interval {100 * low:+.1f} to {100 * high:+.1f}", _count(c["scenes"], "paired scene")]
    details[1] += f" in {c['tasks']} tasks" if c["tasks"] > 1 else ""
    if "budget" in c:
        details.append(f"sequential test, ended after {c['stopped_at']} of {c['budget']} episodes")
    else:
        p = "p < 0.001" if c["p_holm"] < 0.001 else f"p = {c['p_holm']:.3f}"
        details.append(f"{p}, adjusted for {family} comparisons" if family > 1 else p)
    text = f"{claim} {where} {against}: {ours:.1%} against {theirs:.1%}, {100 * c['difference']:+.1f} points"
    text += f" ({'; '.join(details)})."
    text += f" Errors count as failures, and {_count(c['errors'], 'episode')} had one." if c["errors"] else ""
    if c["incomplete"]:
        return f"Incomplete, since episodes were lost; do not quote it. {text}"
    return text + (_advice(c) if "to_settle" in c else "")


def _advice(c: Mapping[str, Any]) -> str:
    plan = c["to_settle"]
    gap = f"a true gap of {100 * plan['gap']:.1f} points"
    if plan["episodes"] is None:
        return f" No run may have enough episodes to show {gap}."
    if not plan["more"]:
        return f" This many episodes would probably have shown {gap}."
    size = f"A new run of about {plan['episodes']:,}" if "budget" in c else f"About {plan['more']:,} more"
    return f" {size} episodes per cell would show {gap} with {POWER:.0%} power."


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def variants_table(tasks: Mapping[str, Any]) -> Table:
    """Where a name means different shifts on different tasks, each meaning has a row that lists its tasks."""
    meanings: dict[str, dict[str, list[str]]] = {}
    for task, about in tasks.items():
        for variant, shifts in about["variants"].items():
            text = "; ".join(map(_shift, shifts)) or "the scene as in training, with no shift"
            meanings.setdefault(variant, {}).setdefault(f"{text[0].upper()}{text[1:]}.", []).append(task)
    rows = [
        [variant, text + (f"\non {', '.join(names)}" if len(names) < len(tasks) else "")]
        for variant, each in meanings.items()
        for text, names in each.items()
    ]
    return Table("Variants", ["Variant", "What changes"], rows, "Shifts change the images, and never the physics.", 2)


def _shift(shift: Mapping[str, Any]) -> str:
    values = {
        key: value
        for key, value in shift.items()
        if key not in ("shift", "factor", "drawn", "code_sha256") and value is not None
    }
    if shift["shift"] == "Recolor" and {"part", "color"} <= values.keys():
        distance, name = min((math.dist(colour, shift["color"]), name) for name, colour in _COLOURS.items())
        numbers = ", ".join(f"{value:.2g}" for value in shift["color"])
        return f"the {shift['part']} is {name if distance < _NEAR else 'recoloured'} (RGB {numbers})"
    if shift["shift"] == "Clutter" and "objects" in values:
        names = ", ".join(name.partition("_")[2].replace("_", " ") or name for name in shift["objects"])
        return f"clutter of {_count(len(shift['objects']), 'object')} ({names})"
    start = shift["shift"]
    if "factor" in shift:
        severity = values.pop("severity")
        amount = "{:g} to {:g}".format(*severity) if isinstance(severity, list | tuple) else f"{severity:g}"
        start = f"{shift['factor'].replace('-', ' ')} at severity {amount}, sampled for each episode"
        if isinstance(pictures := values.get("pictures"), list):
            values["pictures"] = pictures[0] if len(pictures) == 1 else f"from {len(pictures)} files"
    settings = ", ".join(
        f"{key} {value}" for key, value in values.items() if len(str(value)) < 60 and value != "either"
    )
    return f"{start} ({settings})" if settings else start
