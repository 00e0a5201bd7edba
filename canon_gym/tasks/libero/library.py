"""Import LIBERO without its questions, and build a task's env as its `OffScreenRenderEnv` does."""

import hashlib
import importlib
import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from canon_gym.caches import cache_folder, matplotlib_cache
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.errors import SetupError
from canon_gym.tasks.libero import files

_CONFIG_VARIABLE = "LIBERO_CONFIG_PATH"
_FOLDERS = {"bddl_files": "bddl_files", "init_states": "init_files", "datasets": "../datasets", "assets": "assets"}


def make(suite: str, stem: str) -> Any:
    bddl = str(files.bddl_file(suite, stem))
    files.check_versions(suite, stem)
    with contained_robosuite() as robosuite, _assets_of(load()):
        problem = sys.modules["libero.libero.envs.bddl_utils"].get_problem_info(bddl)["problem_name"]
        controller = robosuite.load_controller_config(default_controller="OSC_POSE")
        return sys.modules["libero.libero.envs"].TASK_MAPPING[problem](
            bddl, robots=["Panda"], controller_configs=controller, initialization_noise=None, hard_reset=False
        )


def load() -> ModuleType:
    """`libero.libero`, with its `envs`. Without a config file, its import would ask where to put one."""
    own = Path(os.environ.get(_CONFIG_VARIABLE, "~/.libero")).expanduser() / "config.yaml"
    ready = "libero.libero" in sys.modules or own.exists()
    try:
        with (
            contained_robosuite(),
            mock.patch.dict(os.environ, {} if ready else {_CONFIG_VARIABLE: str(_default_config())}),
            matplotlib_cache(),
            warnings.catch_warnings(action="ignore"),
        ):
            importlib.import_module("libero.libero.envs")
    except ImportError as error:
        raise SetupError(f"LIBERO does not import: {error}. Install what it asks for, or hf-libero.") from error
    return sys.modules["libero.libero"]


def _default_config() -> Path:
    """A folder in our cache with the config that LIBERO would write by default. JSON is YAML too."""
    root = files.package()
    text = json.dumps({"benchmark_root": str(root), **{key: str(root / name) for key, name in _FOLDERS.items()}})
    folder = cache_folder() / f"libero-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if not (config := folder / "config.yaml").exists():
        folder.mkdir(exist_ok=True)
        (scratch := folder / f"{os.getpid()}.yaml").write_text(text, encoding="utf-8")
        scratch.replace(config)
    return folder


@contextmanager
def _assets_of(libero: ModuleType) -> Iterator[None]:
    """hf-libero asks a function of its own for the assets' folder. A checkout reads those beside its code."""
    folder = files.assets()
    if hasattr(libero, "get_assets_path"):
        with mock.patch.object(libero, "_assets_path_cache", str(folder)):
            if Path(libero.get_assets_path()) != folder:
                raise SetupError(f"This hf-libero does not take the assets in {folder}. Install hf-libero==0.1.6.")
            yield
    elif folder.resolve() != (own := files.package() / "assets").resolve():
        raise SetupError(f"A checkout of LIBERO reads its assets from {own} alone. Put them there, not in {folder}.")
    else:
        yield
