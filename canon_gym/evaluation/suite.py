"""Variants from a suite file, from the built-in suites, and from sweeps."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.ood_variants import ALL_FACTORS, Factor
from canon_gym.ood_variants.factor import as_severity
from canon_gym.ood_variants.factors import make_factor, parse_factor
from canon_gym.ood_variants.hard import hard_variants
from canon_gym.ood_variants.presets import VARIANTS

BUILT_IN_SUITES = VISUAL, HARD = "visual", "hard"
SEVERITY, LEVELS = 0.5, 10
_EXAMPLE = 'A suite has a table for each variant, such as [dim], and in it lines such as "light-strength = 0.5".'

Named = list[tuple[str, tuple[Factor, ...]]]


def suite_variants(suite: str | os.PathLike[str] | None, severity: float | None) -> Named:
    """`severity` serves the visual suite, and those of a file's factors that give none."""
    if suite is None:
        if severity is not None:
            raise InputError(f"A severity is for a suite. Add --suite {VISUAL}, or leave it out.")
        return []
    if suite == HARD:
        if severity is not None:
            raise InputError(f"The hard suite's severities are fixed. Leave the severity out, or use --suite {VISUAL}.")
        return [*suite_variants(VISUAL, 1), *hard_variants().items()]
    default = as_severity(SEVERITY if severity is None else severity)
    if suite == VISUAL:
        return _alone([kind(default) for kind in ALL_FACTORS.values()])
    path = Path(suite).expanduser()
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        valid = f"{', '.join(BUILT_IN_SUITES)}, or a TOML file"
        raise InputError(f"Cannot read the suite {path}: {error.strerror}. Valid: {valid}.") from error
    except ValueError as error:
        raise InputError(f"The suite {path} is not TOML in UTF-8: {error}. {_EXAMPLE}") from error
    if not tables:
        raise InputError(f"The suite {path} is empty. {_EXAMPLE}")
    return [(name, _variant(path, name, table, default)) for name, table in tables.items()]


def _variant(path: Path, name: str, table: Any, severity: float | tuple[float, float]) -> tuple[Factor, ...]:
    if not isinstance(table, dict) or not table:
        raise InputError(f"{path}: {name!r} is not a table of factors. {_EXAMPLE}")
    if name in VARIANTS:
        raise InputError(f"{path}, [{name}]: that name belongs to a preset. Choose another.")
    factors = []
    for factor, value in table.items():
        try:
            settings = value if isinstance(value, dict) else {"severity": value}
            factors.append(make_factor(factor, settings, severity, path.parent))
        except CanonError as error:
            raise type(error)(f"{path}, [{name}] {factor}: {error}") from error
    return tuple(factors)


def sweep_variants(sweep: str | Factor | Sequence[str | Factor] | None, levels: int | None) -> Named:
    """Each factor at `levels` even steps up to its severity, which for a name alone is 1. ID stands for 0."""
    if not sweep:
        if levels is not None:
            raise InputError("Levels are for a sweep. Add --sweep FACTOR, or leave them out.")
        return []
    count, steps = whole_number("levels", LEVELS if levels is None else levels, 2, 100), []
    for each in sweep if isinstance(sweep, list | tuple) else [sweep]:
        factor = each if isinstance(each, Factor) else parse_factor(str(each))
        low, high = factor.severity if isinstance(factor.severity, tuple) else (0, factor.severity)
        if not high:
            raise InputError(f"A sweep of {factor.name} up to 0 has only ID. Give its highest severity, or none.")
        severities = np.linspace(low, high, count) if low else np.linspace(0, high, count + 1)[1:]
        steps += [replace(factor, severity=round(severity, 6)) for severity in severities.tolist()]
    return _alone(steps)


def _alone(factors: Sequence[Factor]) -> Named:
    """Named with their severities, so that runs at different ones can be merged."""
    return [(f"{f.name}@{':'.join(f'{end:g}' for end in np.atleast_1d(f.severity))}", (f,)) for f in factors]
