"""Gymnasium wrappers: shifts below, canonical views above."""

from canon_gym.wrappers.appearance import AppearanceShift
from canon_gym.wrappers.canonicalize import Canonicalize, VectorCanonicalize
from canon_gym.wrappers.sensor import SensorShift

__all__ = ["AppearanceShift", "Canonicalize", "SensorShift", "VectorCanonicalize"]
