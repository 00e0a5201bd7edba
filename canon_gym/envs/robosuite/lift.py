"""robosuite's Lift, and its scripted expert."""

import math
import xml.etree.ElementTree as ET

import mujoco
import numpy as np

from canon_gym.envs.robosuite.arm import ArmTask
from canon_gym.envs.robosuite.model_file import ModelFile
from canon_gym.envs.simulator import Stage
from canon_gym.errors import InputError

HALF_SIDES = (0.020, 0.022)
"""robosuite draws each half side of the cube from this range, in metres."""
SUCCESS_HEIGHT = 0.04
APPROACH_DISTANCE = 0.04
_GEOMS = ("cube_g0", "cube_g0_vis")


class CubeTask(ArmTask):
    """Lifting a cube, wherever it is placed."""

    target_body = "cube_main"

    def __init__(self, renderer: str) -> None:
        super().__init__(renderer)
        self._cube = self.data.body(self.target_body)
        self._half = self.model.geom(_GEOMS[0]).size

    def object_observation(self) -> dict[str, np.ndarray]:
        """As in robosuite 1.5: the cube's position, its quaternion (xyzw), and its offset from the hand."""
        cube = self._cube
        return {"object": np.concatenate([cube.xpos, np.roll(cube.xquat, -1), cube.xpos - self.hand.xpos])}

    def stage(self) -> Stage:
        near = math.dist(self._cube.xpos, self.hand.xpos) < APPROACH_DISTANCE
        return max(self.contact(), Stage.APPROACHED if near else Stage.NONE)

    def progress(self) -> float:
        """robosuite's reaching term, a grasp, and the height gained while grasping."""
        reach = 1 - math.tanh(10 * math.dist(self._cube.xpos, self.hand.xpos))
        if self.contact() < Stage.GRASPED:
            return 0.5 * reach
        raised = (self._cube.xpos[2] - self.env.table_offset[2] - self._half[2]) / (SUCCESS_HEIGHT - self._half[2])
        return 0.5 * reach + 0.25 + 0.25 * min(max(float(raised), 0.0), 1.0)

    def expert(self) -> np.ndarray:
        """Line up over the cube on the way down, close, lift. It keeps no memory, so it recovers from anything."""
        hand = self.hand.xmat.reshape(3, 3)
        offset = self._cube.xpos - self.hand.xpos
        cube = self._cube.xmat.reshape(3, 3)
        side = cube[:, np.abs(cube[2]).argmin()]
        yaw = math.atan2(side[1], side[0]) - math.atan2(hand[1, 0], hand[0, 0])
        yaw = (yaw + np.pi / 4) % (np.pi / 2) - np.pi / 4
        turn = 1.5 * np.array([-hand[1, 2], hand[0, 2], yaw])  # The first two point the fingers down.

        miss = math.hypot(offset[0], offset[1])
        if self.contact() == Stage.GRASPED and self.opening < 2.6 * self._half.max():
            return np.array([0, 0, 0.6, 0, 0, 0, 1])
        closing = miss < 0.012 and abs(offset[2]) < 0.012 and self.opening > 1.5 * self._half.min()
        offset[2] += min(max(4 * (miss - 0.008), 0.25 * (abs(yaw) - 0.12), 0), 0.06)
        return np.array([*np.clip(16 * offset, -0.6, 0.6), *np.clip(turn, -0.4, 0.4), 1 if closing else -1])


class Lift(CubeTask):
    env_name = "Lift"

    def place(self, rng: np.random.Generator) -> None:
        self._resize(rng.uniform(*HALF_SIDES, 3))
        sampler = self.env.placement_initializer
        offset = [
            rng.uniform(*sampler.x_range),
            rng.uniform(*sampler.y_range),
            sampler.z_offset + self._half[2],
        ]
        yaw = rng.uniform(0, 2 * np.pi)
        pose = [*(sampler.reference_pos + offset), math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]
        self.data.joint(self.env.cube.joints[0]).qpos = pose

    def _resize(self, half: np.ndarray) -> None:
        """Change the model as recompiling it with this cube would, which takes robosuite a second."""
        model, body = self.model, self.model.body(self.target_body)
        for name in _GEOMS:
            geom = model.geom(name)
            geom.size, geom.rbound = half, np.linalg.norm(half)
            model.geom_aabb[geom.id, 3:] = half
        model.bvh_aabb[model.body_bvhadr[body.id], 3:] = half
        body.mass = self.env.cube.density * 8 * half.prod()
        body.inertia = body.mass * (np.square(half).sum() - np.square(half)) / 3
        mujoco.mj_setConst(model, self.data)

    def layout(self) -> np.ndarray:
        return self._half.copy()

    def write_layout(self, root: ET.Element) -> None:
        for geom in root.iter("geom"):
            if geom.get("name") in _GEOMS:
                geom.set("size", " ".join(map(repr, self._half.tolist())))

    def read_layout(self, stored: ModelFile) -> None:
        half = stored.numbers("geom", _GEOMS[0], "size", (0, 0, 0))
        if half.min() < HALF_SIDES[0] or half.max() > HALF_SIDES[1]:
            raise InputError(f"Its cube has half sides {half.tolist()}, and Lift's are within {HALF_SIDES}.")
        self._resize(half)
