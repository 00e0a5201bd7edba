"""Measure and cure the visual brittleness of robot policies. Importing this package registers its ids."""

import importlib
from typing import Any

from canon_gym.tasks import register_built_in

__version__ = "0.5.0"

# These load torch or a simulator, so they are imported on first use.
_LAZY = {
    "Canonicalizer": "canon_gym.perception.canonicalizer",
    "canonicalize": "canon_gym.datasets.canonicalize",
    "score_perception": "canon_gym.evaluation.perception",
    "evaluate": "canon_gym.evaluation.run",
    "fit": "canon_gym.adaptation.fit",
    "register": "canon_gym.envs.register",
    "register_shift": "canon_gym.ood_variants.factors",
    "register_view": "canon_gym.views.own",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'canon_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


register_built_in()
