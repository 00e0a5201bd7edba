"""The chores as robosuite envs. Importing this module registers them, so that a dataset's `env_args` rebuild them."""

from typing import Any

import numpy as np

from canon_gym.envs.robosuite.hinged import chores
from canon_gym.envs.robosuite.hinged.mjcf import BODY, HINGE
from canon_gym.envs.robosuite.library import contained_robosuite

with contained_robosuite():
    from robosuite.environments.base import REGISTERED_ENVS
    from robosuite.environments.manipulation.manipulation_env import ManipulationEnv
    from robosuite.models.arenas import TableArena
    from robosuite.models.tasks import ManipulationTask

_TABLE_SIZE = (0.8, 0.8, 0.05)
_POSTURE = (0, 0.04, 0, -2.62, 0, 2.66, np.pi / 4)
"""The arm's first joint angles: the end effector points down, higher than in Lift, to be clear of every open lid."""


class _ChoreEnv(ManipulationEnv):
    """Lift's table and robot, and an appliance fixed to the table. The reward is 1 on success."""

    chore: chores.Chore

    def __init__(self, robots: Any, *, use_object_obs: bool = False, **kwargs: Any) -> None:
        """robomimic always passes `use_object_obs`. There are no object observations for it to turn on."""
        super().__init__(robots, **{"initialization_noise": "default", **kwargs})

    def reward(self, action: Any = None) -> float:
        return float(self._check_success())

    def _check_success(self) -> bool:
        return self.chore.share_done(self.sim.data._data.joint(HINGE).qpos[0]) > 1

    def _load_model(self) -> None:
        super()._load_model()
        self.robots[0].init_qpos = np.array(_POSTURE)
        robot = self.robots[0].robot_model
        robot.set_base_xpos(robot.base_xpos_offset["table"](_TABLE_SIZE[0]))
        arena = TableArena(table_full_size=_TABLE_SIZE, table_offset=(0, 0, chores.TABLE_HEIGHT))
        arena.worldbody.append(self.chore.appliance.element())
        self.model = ManipulationTask(arena, [robot])

    def _reset_internal(self) -> None:
        super()._reset_internal()
        self.sim.data.set_joint_qpos(HINGE, self.chore.start)
        if not self.deterministic_reset:  # Otherwise the pose came with an episode's XML.
            body = self.sim.model._model.body(BODY)
            rng: Any = getattr(self, "rng", np.random)  # robosuite 1.5.1 has none of its own.
            body.pos, body.quat = self.chore.draw_pose(rng)


del REGISTERED_ENVS[_ChoreEnv.__name__]


class CanonCloseGrill(_ChoreEnv):
    chore = chores.CLOSE_GRILL


class CanonToiletSeatDown(_ChoreEnv):
    chore = chores.TOILET_SEAT_DOWN


class CanonCloseMicrowave(_ChoreEnv):
    chore = chores.CLOSE_MICROWAVE


class CanonOpenBox(_ChoreEnv):
    chore = chores.OPEN_BOX
