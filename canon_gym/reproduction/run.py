"""`reproduce`: collect, train, evaluate and report one table."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from canon_gym.envs.tasks import lookup
from canon_gym.errors import CanonError, one_of, whole_number
from canon_gym.evaluation import export
from canon_gym.evaluation.perception import ALL, score_perception
from canon_gym.evaluation.plan import MAX_EPISODES
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.run import evaluate
from canon_gym.evaluation.scenes import OOD_MEAN
from canon_gym.evaluation.store import read_whole_run
from canon_gym.evaluation.suite import suite_variants
from canon_gym.files import StrPath, locked, write_text
from canon_gym.learning.runtime import pick_device
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.sources import check_choice
from canon_gym.policies.load import load_policy
from canon_gym.policies.train import PRESETS
from canon_gym.progress import announce
from canon_gym.reproduction.artifacts import ArtifactCache, Choices
from canon_gym.reproduction.catalogue import TABLES
from canon_gym.reproduction.display import as_table
from canon_gym.reproduction.experiment import Experiment, MaskExperiment, Method

FORMAT = 1
EPISODES = 50
MEAN = "mean over tasks"
_QUICK_STEPS = 3


def reproduce(
    table: str,
    out: StrPath,
    *,
    seeds: int | None = None,
    episodes: int | None = None,
    device: str = "auto",
    **choices: Any,
) -> dict[str, Any]:
    """Write `<out>/tables/<table>/table.json`, beside its Markdown and a full report, and return it.

    The same call again resumes, and may ask for more `seeds` or `episodes`. `choices` are the fields of `Choices`.
    """
    experiment, chosen = TABLES[one_of("table", table, TABLES)], Choices(**choices)
    one_of("preset", chosen.preset, PRESETS)
    check_choice("labels", chosen.masks)
    check_choice("depth", chosen.depth)
    counts = {"seeds": seeds, "episodes": episodes, "demonstrations": chosen.demonstrations, "steps": chosen.steps}
    for name, value in counts.items():
        if value is not None:
            whole_number(name, value, 1, 10**9 if name == "steps" else MAX_EPISODES)
    seeds = seeds or (experiment.seeds if isinstance(experiment, Experiment) and not chosen.quick else 1)
    fewest = min(seeds, 2)  # The interval over training seeds resamples the episodes.
    episodes = whole_number("episodes", episodes or (fewest if chosen.quick else EPISODES), fewest, MAX_EPISODES)
    device = str(pick_device(device))
    with locked(out) as root:
        return _make_table(table, ArtifactCache(root, chosen, device), seeds, episodes)


def _make_table(table: str, cache: ArtifactCache, seeds: int, episodes: int) -> dict[str, Any]:
    experiment, chosen = TABLES[table], cache.choices
    folder = cache.folder / "tables" / table
    scenes: dict[str, list[str]] = {}
    for name in experiment.tasks:
        scenes.setdefault(lookup(name)[0].scene, []).append(name)
    fewest = 2 if isinstance(experiment, Experiment) and experiment.mean else 1
    groups = list(scenes.values())[: fewest if chosen.quick else None]
    if isinstance(experiment, MaskExperiment):
        rows = _mask_rows(experiment, groups[0][: 1 if chosen.quick else None], cache, folder, episodes)
    else:
        rows = _success_rows(experiment, groups, cache, folder, seeds, episodes)
    summary = {"format": FORMAT, "table": table, "choices": asdict(chosen), "rows": rows}
    write_text(folder / "table.json", json.dumps(summary, indent=1) + "\n")
    write_text(folder / "table.md", export.markdown([as_table(summary)]))
    return summary


def _success_rows(
    experiment: Experiment, groups: list[list[str]], cache: ArtifactCache, folder: Path, seeds: int, episodes: int
) -> list[dict[str, Any]]:
    """A run for each scene and training seed, so that more seeds can be added; slow perception has its own."""

    def name(method: Method, seed: int) -> str:
        return f"{method.label} #{seed}" if seed else method.label

    variants = experiment.variants()
    suite_variants(variants.get("suite"), None)  # A missing extra is refused now, and not after the training.
    runs = []
    for seed in range(seeds):
        for names in groups:
            task = lookup(names[0])[0]
            for most in dict.fromkeys(method.episodes for method in experiment.methods):
                policies = {}
                for method in (each for each in experiment.methods if each.episodes == most):
                    weights = cache.policy(task, experiment, method, seed)
                    policy = policies[name(method, seed)] = load_policy(weights, task, cache.device)
                    # Prompts go with the masks that they are for.
                    own = {key: value for key, value in policy.inputs.items() if key != "prompts" or not method.scoring}
                    policy.inputs = {**own, **method.scoring}
                run = folder / "runs" / f"{task.scene}-seed{seed}{'-slow' if most else ''}"
                announce(f"Evaluating {run}")
                scored = evaluate(
                    names, policies, episodes=min(most or episodes, episodes), out=run, videos=0, device=cache.device,
                    max_steps=_QUICK_STEPS if cache.choices.quick else None, **variants,
                )  # fmt: skip
                if errors := [each["error"] for each in scored.episodes if each["error"]]:
                    lost = scored.summary["lost"] == len(errors)
                    cure = "Run the same command again" if lost else "Fix the cause, and remove that folder"
                    raise CanonError(f"{len(errors)} episodes of {run} ended in an error. {cure}. {errors[0]}")
                runs.append(read_whole_run(run))

    members = {f"{m.label}, all seeds": [name(m, seed) for seed in range(seeds)] for m in experiment.methods}
    results = Results(runs, members if seeds > 1 else None)
    results.write(folder)
    rows = [
        _success_row(task, about, method, group, names)
        for task, about in results.summary["tasks"].items()
        for method, (group, names) in zip(experiment.methods, members.items(), strict=True)
    ]
    if experiment.mean:
        for method, last in zip(experiment.methods, rows[-len(experiment.methods) :], strict=True):
            rows += [_mean_row(results.summary["overall"], name(method, seed), last) for seed in range(seeds)]
    return rows


def _mean_row(overall: dict[str, Any], policy: str, like: dict[str, Any]) -> dict[str, Any]:
    """Of one training seed, since the interval is stratified by task and does not cover the spread between seeds."""
    found = overall["policies"][policy]
    cells = {
        variant: {
            "rate": cell["rate"],
            "interval": cell["interval"],
            "successes": [cell["successes"]],
            "iou_target": [],
        }
        for variant, cell in found["cells"].items()
    }
    cells[OOD_MEAN] = {"rate": found["ood"]["mean"], "interval": found["ood"]["interval"]}
    cells[OOD_MEAN] |= {"successes": [], "iou_target": []}
    return {**like, "task": MEAN, "method": policy, "weights_sha256": [], "cells": cells}


def _success_row(task: str, about: dict[str, Any], method: Method, group: str, names: list[str]) -> dict[str, Any]:
    policies = [about["policies"][name] for name in names]
    first, setup = policies[0], policies[0]["setup"]
    cells = {variant: dict(cell) for variant, cell in first["cells"].items()}
    if first["ood"] and len(cells) > 2:
        cells[OOD_MEAN] = {"rate": first["ood"]["mean"], "interval": first["ood"]["interval"]}
    pooled = about["methods"].get(group, {"cells": {}})["cells"]
    for variant, cell in cells.items():
        own = [each["cells"][variant] for each in policies if variant in each["cells"]]
        cells[variant] = {key: pooled.get(variant, cell)[key] for key in ("rate", "interval")}
        cells[variant] |= {key: [each[key] for each in own] for key in ("successes", "iou_target")}
    training = ("preset", "settings", "demonstrations", "steps", "batch_size", "learning_rate")
    return {
        "task": task,
        "method": method.label,
        **{key: setup[key] for key in ("oracle", "masks", "masks_sha256", "versions")},
        "training": {key: setup["training"][key] for key in training},
        "weights_sha256": [each["setup"]["sha256"] for each in policies],
        "episodes": next(iter(first["cells"].values()))["episodes"],
        "cells": cells,
    }


def _mask_rows(
    experiment: MaskExperiment, names: list[str], cache: ArtifactCache, folder: Path, episodes: int
) -> list[dict[str, Any]]:
    rows, task = [], lookup(names[0])[0]
    for index, method in enumerate(experiment.methods):
        masks = str(cache.adapter(task)) if method.adapted else method.masks
        count, cells = min(method.episodes or episodes, episodes), {}
        weights = Canonicalizer(masks=masks, prompts=method.prompts, task=task).describe()["masks_sha256"]
        now = {"masks_sha256": weights, "versions": task.versions()}
        for name in names:
            kept = folder / "runs" / f"{index}-{name}-{count}.json"
            if not kept.exists() or not json.loads(kept.read_bytes()).items() >= now.items():
                announce(f"Scoring {method.label} on {name}")
                found = score_perception(name, masks, prompts=method.prompts, episodes=count, device=cache.device)
                write_text(kept, json.dumps(found, indent=1) + "\n")
            found = json.loads(kept.read_bytes())
            (pooled,) = (row for row in found["rows"] if row["camera"] == ALL)
            cells[pooled["variant"]] = {key: pooled[key] for key in ("iou_robot", "iou_target", "frames")}
        setup = {key: found[key] for key in ("oracle", "masks", "masks_sha256", "versions", "episodes")}
        rows.append({"task": task.name, "method": method.label, **setup, "cells": cells})
    return rows
