"""Faults of the sensor. They work on images alone, so labels and depth stay true."""

import zlib

import numpy as np

from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.factor import Factor, Scaling

_NOISE = 0.2 * 255
_BLUR = 0.03
"""Of the image's height, so that it means the same at every resolution."""


class SensorNoise(Factor):
    """Gaussian. It is keyed by seed, camera and step, so no frame depends on which others were rendered."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        key = int(rng.integers(2**63))

        def noisy(image: np.ndarray, camera: str, step: int) -> np.ndarray:
            own = np.random.default_rng([key, zlib.crc32(camera.encode()), step])
            return image + severity * _NOISE * own.standard_normal(image.shape, np.float32)

        scene.appearance.filters.append(noisy)


class Blur(Factor):
    """Gaussian."""

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        from scipy.ndimage import correlate1d
        from scipy.special import ive

        def blurred(image: np.ndarray, camera: str, step: int) -> np.ndarray:
            # The discrete Gaussian. A sampled one loses nearly all of a deviation below half a pixel.
            deviation = severity * _BLUR * len(image)
            reach = int(4 * deviation) + 2
            weights = ive(np.arange(-reach, reach + 1), deviation**2)
            weights /= weights.sum()
            return correlate1d(correlate1d(image, weights, axis=0), weights, axis=1)

        scene.appearance.filters.append(blurred)


class Exposure(Scaling):
    """Scales the pixels' values, which clip at white."""

    most = 4

    def edit(self, scene: Scene, severity: float, rng: np.random.Generator) -> None:
        gain = self.gain(severity, rng)
        scene.appearance.filters.append(lambda image, camera, step: image * gain)


SENSOR_SHIFTS = (SensorNoise, Blur, Exposure)
