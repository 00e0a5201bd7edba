"""The scene's three tasks as `Simulator`s. A seed gives the same target and the same pose of the hand in each."""

import xml.etree.ElementTree as ET
from collections.abc import Collection, Sequence

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.envs.robosuite.lift import CubeTask
from canon_gym.envs.robosuite.model_file import ModelFile
from canon_gym.envs.robosuite.pick import envs, layout
from canon_gym.errors import one_of
from canon_gym.frames import Frame, Label

_START, _START_SPREAD = np.array([-0.06, 0, 0.98]), 0.02
"""Of the point between the fingertips, in metres."""
_DOWN = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
"""The hand's axes when it points down, with its fingers to the left and right."""
_NEWTON_STEPS = 10
"""From either arm's home posture, the error is down to rounding in half as many."""


class Pick(CubeTask):
    env_name = envs.CanonPick.__name__

    def place(self, rng: np.random.Generator) -> None:
        self.env.arrange(rng)

    def posture(self, rng: np.random.Generator) -> np.ndarray:
        """Inverse kinematics, since it is the hand's pose that different arms can share."""
        model, data, hand = self.model, self.data, self.hand
        goal, jacobian = _START + rng.uniform(-_START_SPREAD, _START_SPREAD, 3), np.empty((6, model.nv))
        data.qpos[self._arm] = self._robot.init_qpos
        for _ in range(_NEWTON_STEPS):
            self._pose()
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], hand.id)
            turn = Rotation.from_matrix(_DOWN @ hand.xmat.reshape(3, 3).T).as_rotvec()
            data.qpos[self._arm] += np.linalg.pinv(jacobian[:, self._arm]) @ np.append(goal - hand.xpos, turn)
        return data.qpos[self._arm]

    def state(self) -> np.ndarray:
        state = super().state()
        # The sign of MuJoCo's quaternion depends on the arm's joints. Pointing down, its x is far from zero.
        state[3:7] *= np.copysign(1, state[3])
        return state

    def layout(self) -> np.ndarray:
        return np.empty(0)

    def write_layout(self, root: ET.Element) -> None:
        """The state holds all that a seed decides."""

    def read_layout(self, stored: ModelFile) -> None:
        """See `write_layout`."""


class PickUR5e(Pick):
    robot = "UR5e"


class Choose(Pick):
    """A `Naming` simulator."""

    env_name = envs.CanonChoose.__name__
    twin_bodies, other_body = (f"{layout.TWIN}_main",), f"{layout.LANDMARK}_main"

    @property
    def phrase(self) -> str:
        return self.env.phrase

    @property
    def instruction(self) -> str:
        return f"lift {self.phrase}"

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        """The scene takes the twin for part of the target, so that shifts keep them alike. Labels do not."""
        labelled = {"labels", "parts"} & set(channels)
        frame = super().capture(cameras, shape, [*channels, "geoms"] if labelled else channels)
        for channel in labelled:
            frame[channel][np.append(False, self._twins)[frame["geoms"]]] = Label.BACKGROUND
        return {channel: frame[channel] for channel in channels}

    def write_layout(self, root: ET.Element) -> None:
        ET.SubElement(ET.SubElement(root, "custom"), "text", name="phrase", data=self.phrase)

    def read_layout(self, stored: ModelFile) -> None:
        self.env.phrase = one_of("phrase in its model_file", stored.text("phrase"), layout.PHRASES)
