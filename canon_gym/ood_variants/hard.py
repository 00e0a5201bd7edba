"""The hard suite's variants beyond each factor alone. They are a test set: never train on or adjust one."""

from canon_gym.ood_variants.clutter import Distractors
from canon_gym.ood_variants.factor import Factor
from canon_gym.ood_variants.optics import CameraPose, FieldOfView, LightColour, LightDirection, LightStrength
from canon_gym.ood_variants.sensor import Blur, Exposure, SensorNoise
from canon_gym.ood_variants.surfaces import (
    BackgroundColour,
    BackgroundTexture,
    GoalColour,
    RobotColour,
    TableColour,
    TableTexture,
    TargetColour,
    TargetTexture,
)


def hard_variants() -> dict[str, tuple[Factor, ...]]:
    """In a compound, surfaces and distractors are at severity 1, lights and cameras at 0.5, and the sensor at 0.25.

    The latter multiply: any stronger, and the target is lost in the dark and the noise in many of the images.
    """
    table, background = TableTexture(1, "bundled:suite"), BackgroundTexture(1, "bundled:suite")
    return {
        "table-photo": (table,),
        "background-photo": (background,),
        "compound-colours": (
            *(TargetColour(1), GoalColour(1), TableColour(1), RobotColour(1), BackgroundColour(1), Distractors(1)),
            LightColour(0.5),
        ),
        "compound-photos": (
            *(table, background, RobotColour(1), Distractors(1)),
            *(LightColour(0.5), LightStrength(0.5), LightDirection(0.5)),
        ),
        "compound-textures": (
            *(TargetTexture(1), TableTexture(1), BackgroundTexture(1), RobotColour(1), Distractors(1)),
            *(LightColour(0.5), LightDirection(0.5), Blur(0.25), Exposure(0.25), SensorNoise(0.25)),
        ),
        "compound-camera": (
            *(TargetColour(1), table, background, Distractors(1)),
            *(LightStrength(0.5), CameraPose(0.5), FieldOfView(0.5)),
        ),
    }
