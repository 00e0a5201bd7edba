"""What LIBERO keeps on disk, found and read without importing it: its package, assets and initial states."""

import hashlib
import importlib.metadata
import importlib.util
import os
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from canon_gym.errors import InputError, SetupError, require
from canon_gym.files import Inert

ASSETS_VARIABLE = "LIBERO_ASSETS"
ASSETS_DATASET = "lerobot/libero-assets"
_INSTALL = 'In a clone of canon_gym, run: pip install ".[libero]"'
_SLIDING_BOWL = "pick_up_the_black_bowl_on_the_ramekin_and_place_it_on_the_plate"


def package() -> Path:
    """The folder of `libero.libero`, from `hf-libero` or from a checkout of LIBERO."""
    found = importlib.util.find_spec("libero")
    for parent in (found and found.submodule_search_locations) or ():
        if (folder := Path(parent, "libero").resolve()).joinpath("bddl_files").is_dir():
            return folder
    raise SetupError(f"LIBERO's tasks need the package hf-libero, or a checkout of LIBERO on the path. {_INSTALL}")


def bddl_file(suite: str, stem: str) -> Path:
    return package() / "bddl_files" / f"libero_{suite}" / f"{stem}.bddl"


def _states_file(suite: str, stem: str) -> Path:
    return package() / "init_files" / f"libero_{suite}" / f"{stem}.pruned_init"


def check_versions(suite: str, stem: str) -> None:
    """Refuse a simulator that is known to change this task's physics, and warn of one that changes its images."""
    robosuite, mujoco = (importlib.metadata.version(name) for name in ("robosuite", "mujoco"))
    if not robosuite.startswith("1.4."):
        raise SetupError(
            f"LIBERO is written for robosuite 1.4, and its gripper starts in another pose under {robosuite}. "
            "Run: pip install robosuite==1.4.0"
        )
    release = tuple(map(int, re.findall(r"\d+", mujoco)[:3]))
    if release >= (3, 4) and stem == _SLIDING_BOWL:
        raise SetupError(
            f"Under MuJoCo {mujoco}, as under all from 3.4 on, the bowl of this task slides off its ramekin before the "
            "episode begins. Run: pip install mujoco==3.2.3"
        )
    if release >= (3, 3, 3) and suite == "object":
        warnings.warn(
            f"MuJoCo {mujoco} renders the floor of libero_object darker than its demonstrations show it, which lowers "
            "the scores of policies trained on them. Run: pip install mujoco==3.2.3",
            stacklevel=1,
        )


def asset_names() -> list[str]:
    """The files that the 130 tasks read, by their paths in the assets' folder."""
    return Path(__file__).with_name("assets.txt").read_text(encoding="utf-8").splitlines()


def assets() -> Path:
    """The folder that the user names, or else LIBERO's own, or else a download where hf-libero keeps its own."""
    return _assets(os.environ.get(ASSETS_VARIABLE) or None, package() / "assets")


@cache
def _assets(named: str | None, own: Path) -> Path:
    if named or own.is_dir():
        folder = Path(named).expanduser().resolve() if named else own
    elif _missing(folder := Path("~/.cache/libero/assets").expanduser()):
        _download(folder)
    if missing := _missing(folder):
        raise SetupError(
            f"{folder} lacks {len(missing)} of LIBERO's assets, such as {missing[0]}. Set {ASSETS_VARIABLE} to a whole "
            f"copy of the dataset {ASSETS_DATASET}, or to libero/libero/assets in a checkout of LIBERO."
        )
    return folder


def _download(folder: Path) -> None:
    hub = require("huggingface_hub", "libero")
    try:
        hub.snapshot_download(ASSETS_DATASET, repo_type="dataset", local_dir=folder)
    except Exception as error:  # The Hub's client passes on those of its HTTP library, which changes with its version.
        reason = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"Cannot download LIBERO's assets, the dataset {ASSETS_DATASET}, to {folder}. Check the connection, or set "
            f"{ASSETS_VARIABLE} to a folder that has them. ({type(error).__name__}: {reason})"
        ) from error


def _missing(folder: Path) -> list[str]:
    return [name for name in asset_names() if not (folder / name).is_file()]


def sources(suite: str, stem: str) -> dict[str, str]:
    """For a record: the hashes of the assets and of this task's own two files."""
    own = _hash([bddl_file(suite, stem), _states_file(suite, stem)])
    check_versions(suite, stem)
    return {"libero_assets_sha256": _assets_hash(assets()), "libero_task_sha256": own}


@cache
def _assets_hash(folder: Path) -> str:
    return _hash(folder / name for name in asset_names())


def _hash(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise SetupError(f"Cannot read LIBERO's {path}: {error.strerror}. Install LIBERO again.") from error
    return digest.hexdigest()


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module.partition(".")[0], name) not in _IN_AN_ARRAY:
            raise pickle.UnpicklingError(f"its pickle asks for {module}.{name}")
        return Inert


_IN_AN_ARRAY = {("numpy", "_reconstruct"), ("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")}


def initial_states(suite: str, stem: str) -> np.ndarray:
    return read_states(_states_file(suite, stem))


def read_states(path: Path) -> np.ndarray:
    """The array that `torch.save` pickled. Nothing that the pickle names is imported or called."""
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                _, shape, dtype, fortran, data = _InertUnpickler(file).load().state
        if dtype.arguments[0] != "f8":
            raise ValueError("it holds no float64 array")
        values = np.frombuffer(data.arguments[0].encode("latin1"), f"{dtype.state[1]}f8")
        return values.reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # A damaged archive or pickle may raise anything.
        raise InputError(f"{path} is not LIBERO's initial states: {error}. Install LIBERO again.") from error
