"""Sensor shifts for any env with pictures."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.errors import InputError, one_of
from canon_gym.ood_variants import Scene, Shift, apply_shifts, as_shifts
from canon_gym.ood_variants.sensor import SENSOR_SHIFTS
from canon_gym.seeding import EVALUATION_SEEDS

_SMALLEST = 5
"""Pixels a side. Anything narrower is taken for channels."""


class SensorShift(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Adds `SensorNoise`, `Blur` or `Exposure` to an env's pictures. The env's own random stream is left alone.

    A picture is a uint8 Box of shape (H, W, 3): the observation itself, or an entry of its Dict at any depth.
    `keys` names the entries to spoil, as in "pixels/top", and may also name grey ones, of shape (H, W) or (H, W, 1).
    """

    def __init__(self, env: gym.Env, shifts: Shift | Iterable[Shift], keys: str | Sequence[str] | None = None) -> None:
        if not isinstance(env, gym.Env):
            raise InputError(f"SensorShift wraps a single env, not {env}. For a vector env, wrap each of its envs.")
        self.shifts = as_shifts(shifts)
        if others := [shift for shift in self.shifts if not isinstance(shift, SENSOR_SHIFTS)]:
            raise InputError(f"SensorShift takes SensorNoise, Blur and Exposure. {others} needs a canon_gym env.")
        gym.utils.RecordConstructorArgs.__init__(self, shifts=self.shifts, keys=keys)
        gym.ObservationWrapper.__init__(self, env)
        found = dict(_pictures(env.observation_space, ""))
        if keys is None:
            # One channel may hold labels or depth, and in a Dict only the user knows.
            self._keys = [key for key, shape in found.items() if shape[2:] == (3,) or not key]
        else:
            self._keys = [one_of("picture", key, found) for key in ([keys] if isinstance(keys, str) else keys)]
        if not self._keys:
            raise InputError(
                f"SensorShift found no uint8 picture of shape (H, W, 3) in {env.observation_space}. Wrap the env "
                "before its pictures are scaled, stacked or transposed, and name grey ones in keys."
            )
        self._scene, self._steps, self._seeds = Scene(), 0, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self._scene.restore()
        self._steps = 0
        own = int(self._seeds.integers(EVALUATION_SEEDS, 2**63)) if seed is None else seed
        apply_shifts(self.shifts, self._scene, own)
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._steps += 1
        return super().step(action)

    def observation(self, observation: Any) -> Any:
        return self._spoilt(observation, "")

    def _spoilt(self, value: Any, key: str) -> Any:
        if key in self._keys:
            # A canon_gym env gives the same pictures whether the shift is its own or comes from here.
            return self._scene.look.filtered([np.asarray(value)], [key.removesuffix("_image")], self._steps)[0]
        if isinstance(value, dict):
            return {name: self._spoilt(entry, _below(key, name)) for name, entry in value.items()}
        return value


def _pictures(space: gym.Space, key: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(space, spaces.Dict):
        for name, entry in space.items():
            yield from _pictures(entry, _below(key, name))
    elif isinstance(space, spaces.Box) and space.dtype == np.uint8:
        sides, channels = space.shape[:2], space.shape[2:]
        if len(sides) == 2 and min(sides) >= _SMALLEST and channels in ((), (1,), (3,)):
            yield key, space.shape


def _below(key: str, name: object) -> str:
    return f"{key}/{name}" if key else str(name)
