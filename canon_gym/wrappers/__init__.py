"""Gymnasium wrappers: shifts below, canonical views above."""

from canon_gym.wrappers.appearance import AppearanceShift
from canon_gym.wrappers.canonicalize import Canonicalize, VectorCanonicalize

__all__ = ["AppearanceShift", "Canonicalize", "VectorCanonicalize"]
