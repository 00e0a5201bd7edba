"""Shifts of the lights and the cameras."""

import colorsys
import math

import numpy as np

from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.factor import Factor, Scaling
from canon_gym.ood_variants.surfaces import Coloured

_MEAN_LIGHT = 0.25
"""The mean of Colosseum's light colours, which are uniform from 0 to 0.5."""
_LIGHT_TURN = math.radians(75)
_CAMERA_OFFSET, _CAMERA_TURN = 0.175, 0.09
"""Metres and radians: just past the corners of Colosseum's ranges, which are 0.1 and 0.05 on each axis."""


class LightColour(Coloured):
    """Filters every light, at severity 1 through a pure hue that lets a quarter of the light pass."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        hue = np.array(colorsys.hsv_to_rgb(rng.random(), 1, 1))
        passed = hue * _MEAN_LIGHT / hue.mean() if self.colour is None else np.array(self.colour)
        _dim(scene, 1 + severity * (passed - 1))


class LightStrength(Scaling):
    most = 8

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        _dim(scene, self.gain(severity, rng))


class LightDirection(Factor):
    """Tilts the lights about a level axis."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        optics, axis = scene.appearance.optics, np.append(_direction(rng, 2), 0)
        scene.appearance.optics = optics._replace(light_turn=_turn(axis * severity * _LIGHT_TURN) @ optics.light_turn)


class CameraPose(Factor):
    """Moves and turns the cameras that the robot does not carry. Only the directions are random."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        optics = scene.appearance.optics
        scene.appearance.optics = optics._replace(
            camera_offset=_direction(rng, 3) * severity * _CAMERA_OFFSET + optics.camera_offset,
            camera_turn=_turn(_direction(rng, 3) * severity * _CAMERA_TURN) @ optics.camera_turn,
        )


class FieldOfView(Scaling):
    """Scales the width of what every camera sees: "up" zooms out."""

    most = 1.5

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        scene.appearance.optics = scene.appearance.optics._replace(
            zoom=scene.appearance.optics.zoom / self.gain(severity, rng)
        )


def _dim(scene: Scene, gain: np.ndarray | float) -> None:
    scene.appearance.optics = scene.appearance.optics._replace(light_gain=scene.appearance.optics.light_gain * gain)


def _direction(rng: np.random.Generator, axes: int) -> np.ndarray:
    vector = rng.standard_normal(axes)
    return vector / np.linalg.norm(vector)


def _turn(axis_angle: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return Rotation.from_rotvec(axis_angle).as_matrix()
