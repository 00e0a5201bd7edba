"""The folder that robosuite's `DataCollectionWrapper` fills: an `ep_*` folder per episode."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from canon_gym.datasets.robomimic import Demonstration
from canon_gym.errors import InputError
from canon_gym.files import Inert

_NUMBERS = ("f4", "f8", "i4", "i8")


class Recording:
    """Its successful episodes, which are those that robosuite's own script keeps."""

    def __init__(self, path: Path) -> None:
        self._folders: dict[str, Path] = {}
        for folder in sorted(path.glob("ep_*")):
            for part in folder.glob("state_*.npz"):
                with _named(part), np.load(part) as arrays:
                    self.env_name, successful = str(arrays["env"]), bool(arrays["successful"])
                if successful:
                    self._folders[f"demo_{len(self._folders)}"] = folder
                    break
        self.names = list(self._folders)
        if not self.names:
            raise InputError(f"{path} holds no successful episode of robosuite's DataCollectionWrapper (ep_*/).")

    def demonstrations(self) -> Iterator[Demonstration]:
        for name, folder in self._folders.items():
            states, actions = [], []
            for part in sorted(folder.glob("state_*.npz")):
                with _named(part), np.load(part) as arrays:
                    states += list(arrays["states"])
                    actions += _actions(arrays.zip)
            with _named(folder / "model.xml"):
                attributes = {"model_file": (folder / "model.xml").read_text(encoding="utf-8")}
            # The last state follows the last action.
            yield Demonstration({"states": np.array(states[:-1]), "actions": np.array(actions)}, attributes, name)


@contextmanager
def _named(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged archive or pickle may raise anything.
        raise InputError(f"{path} is cut short, or is not DataCollectionWrapper's: {error}") from error


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"its pickle asks for {module}.{name}")
        return Inert


def _actions(archive: zipfile.ZipFile) -> list[np.ndarray]:
    """The wrapper pickles a dict per step. Nothing that the pickle names is imported or called."""
    with archive.open("action_infos.npy") as file:
        np.lib.format.read_magic(file)
        if np.lib.format.read_array_header_1_0(file)[0] == (0,):
            return []
        steps = _InertUnpickler(file).load().state[-1]
    actions = []
    for *_, dtype, _, data in (step["actions"].state for step in steps):
        if dtype.arguments[0] not in _NUMBERS:
            raise ValueError("its actions are not numbers")
        actions.append(np.frombuffer(data, dtype.state[1] + dtype.arguments[0]))
    return actions
