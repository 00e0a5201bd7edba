"""A group is the training seeds of one method: distinct weights in one set-up."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from canon_gym.errors import InputError, one_of
from canon_gym.evaluation.merge import Row
from canon_gym.evaluation.probe import agree
from canon_gym.evaluation.store import differences

_OF_THE_WEIGHTS = ("sha256", "weights_sha256", "fingerprint", "module_sha256", "arguments", "training")


def check_members(groups: Mapping[str, Sequence[str]], policies: Collection[str]) -> None:
    for method, members in groups.items():
        for member in members:
            one_of(f"policy in the group {method!r}", member, policies)
        if len(set(members)) < max(len(members), 2):
            raise InputError(f"The group {method!r} needs two or more different policies, one per training seed.")


def group_fault(method: str, members: Sequence[str], tasks: Mapping[str, Mapping[str, Row]]) -> str | None:
    """Why these rows are no group, as far as their set-ups, probes and records show."""
    for task, rows in tasks.items():
        for first, second in combinations([member for member in members if member in rows], 2):
            pair = f"on {task}, {first} and {second}"
            if change := _difference(rows[first], rows[second]):
                return f"The group {method!r} needs one set-up, and {pair} differ: {change}."
            if not _distinct(rows[first], rows[second]):
                return f"The group {method!r} needs distinct weights, and {pair} cannot be told apart."
    return None


def _difference(first: Row, second: Row) -> str | None:
    setups = [{key: value for key, value in row.setup.items() if key not in _OF_THE_WEIGHTS} for row in (first, second)]
    for key in ("masks", "depth"):
        ours, theirs = first.probes.get(key), second.probes.get(key)
        if None not in (ours, theirs) and not agree(ours, theirs):
            return f"their {key} come from different models"
    return next(differences(setups[0], setups[1]), None)


def _distinct(first: Row, second: Row) -> bool:
    def weights(row: Row) -> Any:
        return row.setup.get("weights_sha256") or row.setup.get("sha256") or row.probes.get("actions")

    if first.acts_as(second) or agree(weights(first), weights(second)):
        return False
    # Two runs of one name, without an identity, may well be one policy.
    return first.policy != second.policy or None not in (weights(first), weights(second))
