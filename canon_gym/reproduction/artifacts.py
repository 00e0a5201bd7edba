"""The demonstrations, segmenters and policies behind the tables. Each is made once, and tables share them."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from canon_gym.adaptation.adapters import train_sam3
from canon_gym.bundle import Recipe, recipe_of
from canon_gym.datasets.canonicalize import canonicalize
from canon_gym.datasets.collect import collect
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import first_of_scene
from canon_gym.errors import InputError
from canon_gym.evaluation.store import differences
from canon_gym.files import BUNDLED, as_path, refuse_existing, write_text
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.policies.examples import RECOLOURED
from canon_gym.policies.train import PRESETS, train_policy
from canon_gym.progress import announce
from canon_gym.reproduction.catalogue import RECIPES
from canon_gym.reproduction.experiment import Experiment, Method

_SETTINGS = "settings.json"
_QUICK = TrainingConfig(2, 2, 1e-3)


@dataclass(frozen=True)
class Choices:
    """What the user changed of the recipes. It holds for all that one folder keeps."""

    quick: bool = False
    preset: str = "compact"
    masks: str = "learned"
    depth: str = "learned"
    demonstrations: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("masks", "depth"):
            if isinstance(choice := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, str(as_path(choice).absolute()))


class ArtifactCache:
    def __init__(self, folder: Path, choices: Choices, device: str) -> None:
        self.folder, self.choices, self.device = folder, choices, device
        self._seen: dict[tuple[str, str], dict[str, Any]] = {}
        if not (folder / _SETTINGS).exists():
            refuse_existing(folder)
        elif change := next(differences(json.loads((folder / _SETTINGS).read_bytes()), asdict(choices)), None):
            raise InputError(f"{folder} holds work with other settings: {change}. Repeat those, or use another --out.")
        write_text(folder / _SETTINGS, json.dumps(asdict(choices), indent=1) + "\n")

    def _recipe(self, task: Task) -> Recipe:
        recipe = RECIPES.get(task.segmenter_home) or recipe_of(task)
        if self.choices.quick:
            return replace(recipe, perception={"frames": 2, "budget": _QUICK}, demonstrations=1)
        return replace(recipe, demonstrations=self.choices.demonstrations or recipe.demonstrations)

    def _lacks(self, path: Path) -> bool:
        if not path.exists():
            announce(f"Making {path}")
        return not path.exists()

    def demonstrations(self, task: Task) -> Path:
        count = self._recipe(task).demonstrations
        if self._lacks(path := self.folder / task.scene / "rgb.hdf5"):
            collect(first_of_scene(task).env_id("ID"), path, count)
        _refuse_stale(path, {"demonstrations": len(Dataset(path).names)}, {"demonstrations": count})
        return path

    def _perception(self, task: Task) -> dict[str, str]:
        """A scene without a bundled segmenter gets one trained, which its family shares."""
        chosen = {"masks": self.choices.masks, "depth": self.choices.depth}
        if "learned" not in chosen.values() or (BUNDLED / task.segmenter_home / "segmenter").exists():
            return chosen
        if self._lacks(path := self.folder / task.segmenter_home / "segmenter"):
            self._recipe(task).train_segmenter(task, path, self.device)
        return {key: str(path) if value == "learned" else value for key, value in chosen.items()}

    def _ingredients(self, task: Task, view: str) -> dict[str, Any]:
        """What images in this view would now be made from. A model is loaded once, for its hash."""
        if (task.scene, view) not in self._seen:
            perception: dict[str, Any] = {} if view == "rgb" else self._perception(task)
            self._seen[task.scene, view] = Canonicalizer(view, **perception, task=task).describe()
        hashes = {key: self._seen[task.scene, view][key] for key in ("masks_sha256", "depth_sha256")}
        return {**hashes, "demonstrations": self._recipe(task).demonstrations}

    def _images(self, task: Task, view: str) -> Path:
        """Perception runs once for all the training seeds."""
        raw = self.demonstrations(task)
        if self._lacks(path := raw.with_stem(view)):
            canonicalize(raw, path, view, preview=False, **self._perception(task), device=self.device)
        made = Dataset(path)
        _refuse_stale(path, {**made.about, "demonstrations": len(made.names)}, self._ingredients(task, view))
        return path

    def policy(self, task: Task, experiment: Experiment, method: Method, seed: int) -> Path:
        """Every method of an experiment gets the same demonstrations, network and budget."""
        preset, recipe = experiment.preset or self.choices.preset, self._recipe(task)
        settings = {**(recipe.settings if preset == "compact" else {}), **experiment.settings}
        settings = {name: value for name, value in settings.items() if name not in method.without}
        budget = experiment.budget or (recipe.policy if preset == "compact" else PRESETS[preset].budget)
        budget = _QUICK if self.choices.quick else replace(budget, steps=self.choices.steps or budget.steps)
        marks = {"recoloured": method.recolour, "blind": method.blind, "narrow": experiment.budget}
        marks["image-only"] = settings.get("image_only")
        name = "-".join([preset, method.view, *(mark for mark, present in marks.items() if present), f"seed{seed}"])
        if not (path := self.folder / task.scene / name).exists():
            data = self._images(task, method.view)
            options: dict[str, Any] = {"view": method.view, "recolour": method.recolour, "blind": method.blind}
            self._lacks(path)
            train_policy(
                data, path, preset=preset, settings=settings, budget=budget, seed=seed, device=self.device, **options
            )
        wanted = {**self._ingredients(task, method.view), **asdict(budget), "settings": settings}
        _refuse_stale(path, _training_of(path), {**wanted, "recolour": method.recolour and RECOLOURED})
        return path

    def adapter(self, task: Task) -> Path:
        data = self.demonstrations(task)
        if self._lacks(path := self.folder / task.scene / "sam3-lora"):
            train_sam3(data, path, device=self.device, epochs=1 if self.choices.quick else None)
        return path


def _training_of(policy: Path) -> dict[str, Any]:
    record = next(path for name in ("canon_gym.json", "config.json") if (path := policy / name).exists())
    return json.loads(record.read_bytes())["training"]


def _refuse_stale(path: Path, made: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Work is found by its name, which says nothing of a recipe or a segmenter that has changed since."""
    if change := next(differences({key: made.get(key) for key in wanted}, json.loads(json.dumps(wanted))), None):
        raise InputError(
            f"{path} is out of date: {change}. Remove it and the runs of the tables that used it, or use another --out."
        )
