"""Sensor shifts for any env with images."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from canon_gym.errors import InputError
from canon_gym.ood_variants import Scene, Shift, apply_shifts, as_shifts
from canon_gym.ood_variants.appearance import ID_OPTICS
from canon_gym.ood_variants.sensor import SENSOR_SHIFTS
from canon_gym.ood_variants.shift import shift_sha256
from canon_gym.seeding import EVALUATION_SEEDS
from canon_gym.wrappers.images import chosen_keys, entries, image_shapes, rewritten


def _not_of_the_sensor(shifts: list[Shift]) -> InputError:
    return InputError(
        f"SensorShift takes SensorNoise, Blur and Exposure, and your own shifts that only add filters. {shifts} needs "
        "a canon_gym env."
    )


class SensorShift(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Adds `SensorNoise`, `Blur`, `Exposure` or your own filters to an env's images. Its random stream is left alone.

    An image is a uint8 Box of shape (H, W, 3): the observation itself, or an entry of its Dict at any depth.
    `keys` names the entries to corrupt, as in "pixels/top", and may also name grey ones, of shape (H, W) or (H, W, 1).
    """

    def __init__(self, env: gym.Env, shifts: Shift | Iterable[Shift], keys: str | Sequence[str] | None = None) -> None:
        if not isinstance(env, gym.Env):
            raise InputError(f"SensorShift wraps a single env, not {env}. For a vector env, wrap each of its envs.")
        self.shifts = as_shifts(shifts)
        if others := [shift for shift in self.shifts if not (isinstance(shift, SENSOR_SHIFTS) or shift_sha256(shift))]:
            raise _not_of_the_sensor(others)
        gym.utils.RecordConstructorArgs.__init__(self, shifts=self.shifts, keys=keys)
        gym.ObservationWrapper.__init__(self, env)
        found = image_shapes(env.observation_space)
        if keys is None:
            # One channel may hold labels or depth, and in a Dict only the user knows.
            self._keys = [key for key, shape in found.items() if shape[2:] == (3,) or not key]
        else:
            self._keys = chosen_keys(keys, found)
        if not self._keys:
            raise InputError(
                f"SensorShift found no uint8 image of shape (H, W, 3) in {env.observation_space}. Wrap the env "
                "before its images are scaled, stacked or transposed, and name grey ones in keys."
            )
        self._scene, self._steps, self._seeds = Scene(), 0, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self._scene.restore()
        self._steps = 0
        own = int(self._seeds.integers(EVALUATION_SEEDS, 2**63)) if seed is None else seed
        apply_shifts(self.shifts, self._scene, own)
        if self._scene.appearance.overrides or self._scene.appearance.optics is not ID_OPTICS:
            raise _not_of_the_sensor([shift for shift in self.shifts if shift_sha256(shift)])
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._steps += 1
        return super().step(action)

    def observation(self, observation: Any) -> Any:
        found = dict(entries(observation))
        return rewritten(observation, {key: self._corrupted(found[key], key) for key in self._keys})

    def _corrupted(self, image: Any, key: str) -> np.ndarray:
        # A canon_gym env gives the same images whether the shift is its own or comes from here.
        return self._scene.appearance.filtered([np.asarray(image)], [key.removesuffix("_image")], self._steps)[0]
