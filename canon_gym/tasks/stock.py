"""What the built-in tasks on robosuite share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from canon_gym.envs.robosuite.library import contained_robosuite, installed_version
from canon_gym.errors import SetupError


def make_env(name: str, robots: Sequence[str] = ("Panda",), **keywords: Any) -> Any:
    """Under OSC_POSE, which the experts act through. It is the default only since robosuite 1.5."""
    with contained_robosuite() as robosuite:
        if name not in robosuite.ALL_ENVIRONMENTS:
            raise SetupError(f"robosuite {robosuite.__version__} has no {name}. Install robosuite 1.4.1 or later.")
        controller = (
            robosuite.load_controller_config(default_controller="OSC_POSE") if installed_version() == "1.4" else None
        )
        return robosuite.make(
            name, robots=list(robots), controller_configs=controller, **{"hard_reset": False, **keywords}
        )


def geoms_of(env: Any, body: str) -> np.ndarray:
    """A mask of the geoms of a body that hangs on the world, and of those below it."""
    model = env.sim.model._model
    return model.body_rootid[model.geom_bodyid] == model.body(body).id
