"""RLBench's stored demonstrations. They are pickles, and are read without running or building what they name."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canon_gym.envs.rlbench.expert import Target
from canon_gym.errors import InputError
from canon_gym.files import Inert

_FILE = "low_dim_obs.pkl"


class Recording(NamedTuple):
    random_state: tuple
    """Of NumPy's global stream before the reset, which decides the placement."""
    num_reset_attempts: int | None
    """`TaskEnvironment.reset` reads it by this name."""
    targets: list[Target]


def find(root: Path, task: str) -> list[Path]:
    """In numeric order. `task` is in snake case."""
    pattern = f"{task}/variation0/episodes/episode*/{_FILE}"
    found = [path for path in root.glob(pattern) if path.parent.name.removeprefix("episode").isdigit()]
    if not found:
        raise InputError(f"Nothing matches {root / pattern}. Give the root folder that RLBench's generator wrote.")
    return sorted(found, key=lambda path: int(path.parent.name.removeprefix("episode")))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return Inert


def _numbers(value: Any) -> np.ndarray:
    """A pickled NumPy array or scalar, or a plain Python one."""
    if not isinstance(value, Inert):
        return np.array(value, float)
    if value.state is not None:  # An array: (version, shape, dtype, Fortran order, bytes).
        dtype, data = value.state[2], value.state[4]
    else:  # A scalar is (dtype, bytes); under protocol 5 an array is (bytes, dtype, shape, order).
        dtype, data = value.arguments if len(value.arguments) == 2 else value.arguments[1::-1]
    return np.frombuffer(data, np.dtype(dtype.state[1] + dtype.arguments[0])).astype(float)


def read(path: Path) -> Recording:
    try:
        with path.open("rb") as file:
            demo = _Unpickler(file).load().state
        name, key, *rest = demo["random_seed"]
        targets = []
        for frame in (observation.state for observation in demo["_observations"][1:]):
            # Older files lack the commanded targets, and the angles that were reached stand in.
            commanded = (frame.get("misc") or {}).get("joint_position_action")
            parts = [commanded] if commanded is not None else [frame["joint_positions"], frame["gripper_open"]]
            values = np.hstack([_numbers(part) for part in parts]).reshape(8)
            targets.append((values[:7], float(values[7])))
        return Recording((name, _numbers(key).astype(np.uint32), *rest), demo.get("num_reset_attempts"), targets)
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not an RLBench demonstration with joint positions ({error!r}). Remove its folder."
        ) from error
