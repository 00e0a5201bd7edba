"""Shifts, which change pixels and never physics, and the ID / OOD1-3 presets made of them."""

from canon_gym.ood_variants.clutter import Clutter, has_clutter, with_scans
from canon_gym.ood_variants.recolor import Recolor
from canon_gym.ood_variants.shift import Scene, Shift, apply_shifts, as_shifts, describe

__all__ = ["Clutter", "Recolor", "Scene", "Shift", "apply_shifts", "as_shifts", "describe", "has_clutter", "with_scans"]
