"""The scene as robosuite envs. Importing this module registers them, so that a dataset's `env_args` rebuild them."""

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.envs.adapter import APPROACH_DISTANCE
from canon_gym.envs.robosuite.arms import of_side
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.robosuite.pick import layout

with contained_robosuite():
    from robosuite.environments.manipulation.manipulation_env import ManipulationEnv
    from robosuite.models.arenas import TableArena
    from robosuite.models.objects import BoxObject
    from robosuite.models.tasks import ManipulationTask
    from robosuite.utils.mjcf_utils import CustomMaterial

_TABLE_SIZE = (0.8, 0.8, 0.05)
_CAMERAS = {
    "agentview": ((0.4, 0, 1.24), (-0.04, 0, 0.93)),
    "armview": ((0.42, -0.3, 1.12), (-0.06, -0.02, 0.95)),
}
"""Where each stands, and what it looks at."""
_FIELD_OF_VIEW = 55


class CanonPick(ManipulationEnv):
    """Lift's table and red cube. The reward is 1 on success."""

    cubes: tuple[str, ...] = (layout.TARGET,)
    table_offset = (0, 0, 0.8)

    def __init__(self, robots: Any, *, use_object_obs: bool = False, **kwargs: Any) -> None:
        """robomimic always passes `use_object_obs`. There are no object observations for it to turn on."""
        super().__init__(robots, **{"initialization_noise": "default", "gripper_types": "PandaGripper", **kwargs})

    def reward(self, action: Any = None) -> float:
        return float(self._check_success())

    def _check_success(self) -> bool:
        """In the gripper, since a wild absolute action can knock a cube into the air."""
        data = self.sim.data._data
        cube, hand = (
            data.body(f"{layout.TARGET}_main").xpos,
            data.site_xpos[of_side(self.robots[0].eef_site_id, "right")],
        )
        return bool(
            cube[2] > self.table_offset[2] + layout.SUCCESS_HEIGHT and math.dist(cube, hand) < APPROACH_DISTANCE
        )

    def _load_model(self) -> None:
        super()._load_model()
        robot = self.robots[0].robot_model
        robot.set_base_xpos(robot.base_xpos_offset["table"](_TABLE_SIZE[0]))
        arena = TableArena(table_full_size=_TABLE_SIZE, table_offset=self.table_offset)
        for name, (position, aim) in _CAMERAS.items():
            # A camera looks along its -z, and its y is as near to upright as that allows.
            turn, *_ = Rotation.align_vectors([np.subtract(position, aim), (0, 0, 1)], np.eye(3)[[2, 1]], [np.inf, 1])
            arena.set_camera(name, position, np.roll(turn.as_quat(), 1), {"fovy": str(_FIELD_OF_VIEW)})
        self.model = ManipulationTask(arena, [robot], [_cube(name) for name in self.cubes])

    def _reset_internal(self) -> None:
        super()._reset_internal()
        if not self.deterministic_reset:
            self.arrange(getattr(self, "rng", np.random))  # robosuite 1.5.1 has no generator of its own.

    def arrange(self, rng: Any) -> None:
        places, self.phrase = layout.sample(rng)
        for name in self.cubes:
            # One that is left out lies on the floor, under the table.
            (x, y, yaw), ground = places.get(name, (0, 0, 0)), self.table_offset[2] * (name in places)
            pose = [x, y, ground + layout.HALF_SIDE, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]
            self.sim.data._data.joint(f"{name}_joint0").qpos = pose


class CanonChoose(CanonPick):
    """`phrase` names the cube to lift."""

    cubes = (layout.TARGET, layout.TWIN, layout.LANDMARK)


def _cube(name: str) -> Any:
    size = [layout.HALF_SIDE] * 3
    if name == layout.LANDMARK:
        return BoxObject(name, size, rgba=[1, 0.85, 0, 1])
    gloss = {"texrepeat": "1 1", "specular": "0.4", "shininess": "0.1"}
    wood = CustomMaterial("WoodRed", "redwood", "redwood_mat", {"type": "cube"}, gloss)
    return BoxObject(name, size, rgba=[1, 0, 0, 1], material=wood)
