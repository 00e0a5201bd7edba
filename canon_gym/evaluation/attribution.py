"""Which factors of a compound shift cost a policy the most: each is run alone, and left out of the compound."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from canon_gym.errors import InputError
from canon_gym.ood_variants import Clutter, Factor, Recolor, Shift

Parts = dict[str, dict[str, dict[str, str]]]
"""By compound variant and factor, the names of the variants with "only" it and "without" it."""


def add_parts(variants: dict[str, tuple[Shift, ...]], compounds: Sequence[str]) -> Parts:
    """Add the variants that these need to a task's. Of two factors, one alone is the compound without the other."""
    parts: Parts = {}
    for compound in compounds:
        if len(shifts := variants.get(compound, ())) < 2 or "ID" not in variants:
            continue
        factors, added = _factor_names(shifts), dict[str, tuple[Shift, ...]]()
        for index, factor in enumerate(factors):
            only = f"{compound} only {factor}"
            without = f"{compound} only {factors[1 - index]}" if len(shifts) == 2 else f"{compound} without {factor}"
            added |= {only: (shifts[index],), without: (*shifts[:index], *shifts[index + 1 :])}
            parts.setdefault(compound, {})[factor] = {"only": only, "without": without}
        if taken := sorted(added.keys() & variants.keys()):
            raise InputError(f"The attribution of {compound} needs the variant name {taken[0]!r}. Rename yours.")
        variants |= added
    return parts


def _factor_names(shifts: Sequence[Shift]) -> list[str]:
    names, seen = [], Counter[str]()
    for shift in shifts:
        name = shift.name if isinstance(shift, Factor) else type(shift).__name__
        name = (
            f"{shift.part}-colour" if isinstance(shift, Recolor) else "clutter" if isinstance(shift, Clutter) else name
        )
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return names


def costs(parts: Parts, policies: Mapping[str, Any], compare: Callable[..., Any]) -> list[dict[str, Any]]:
    """For each compound and policy, the factors by falling cost. `compare` is a paired difference of two cells."""
    found = []
    for compound, factors in parts.items():
        for policy in policies:
            rows = [
                {
                    "policy": policy,
                    "variant": compound,
                    "factor": factor,
                    "alone": compare((policy, "ID"), (policy, names["only"])),
                    "with_the_rest": compare((policy, names["without"]), (policy, compound)),
                }
                for factor, names in factors.items()
                if names["only"] in policies[policy]["cells"]
            ]
            found += sorted(rows, key=lambda r: -sum(r[k]["difference"] for k in ("alone", "with_the_rest") if r[k]))
    return found
