"""Shifts, which change pixels and never physics, and the ID / OOD1-3 presets made of them."""

from canon_gym.ood_variants.appearance import Scene, Texture
from canon_gym.ood_variants.clutter import Clutter, Distractors, has_clutter, with_scans
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.factors import ALL_FACTORS, FACTORS, GOAL_FACTORS, OWN_FACTORS, paints_goal
from canon_gym.ood_variants.lookalikes import LookAlikes
from canon_gym.ood_variants.optics import CameraPose, FieldOfView, LightColour, LightDirection, LightStrength
from canon_gym.ood_variants.recolor import Recolor
from canon_gym.ood_variants.sensor import Blur, Exposure, SensorNoise
from canon_gym.ood_variants.shift import Shift, apply_shifts, as_shifts, describe
from canon_gym.ood_variants.surfaces import (
    BackgroundColour,
    BackgroundTexture,
    GoalColour,
    GoalTexture,
    RobotColour,
    TableColour,
    TableTexture,
    TargetColour,
    TargetTexture,
)

__all__ = [
    "ALL_FACTORS",
    "FACTORS",
    "GOAL_FACTORS",
    "OWN_FACTORS",
    "BackgroundColour",
    "BackgroundTexture",
    "Blur",
    "CameraPose",
    "Clutter",
    "Distractors",
    "Exposure",
    "Factor",
    "FieldOfView",
    "GoalColour",
    "GoalTexture",
    "LightColour",
    "LightDirection",
    "LightStrength",
    "LookAlikes",
    "Recolor",
    "RobotColour",
    "Scene",
    "SensorNoise",
    "Shift",
    "TableColour",
    "TableTexture",
    "TargetColour",
    "TargetTexture",
    "Texture",
    "apply_shifts",
    "as_shifts",
    "describe",
    "has_clutter",
    "paints_goal",
    "with_scans",
]  # fmt: skip
