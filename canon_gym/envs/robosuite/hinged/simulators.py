"""The chores as `Simulator`s."""

import math
import xml.etree.ElementTree as ET

import numpy as np

from canon_gym.envs.robosuite.arm import ArmTask
from canon_gym.envs.robosuite.hinged import envs
from canon_gym.envs.robosuite.hinged.chores import Chore
from canon_gym.envs.robosuite.hinged.expert import expert_action
from canon_gym.envs.robosuite.hinged.mjcf import BODY, HINGE, LID, text
from canon_gym.envs.robosuite.model_file import ModelFile
from canon_gym.envs.simulator import Stage

APPROACH_DISTANCE = 0.06


class HingedTask(ArmTask):
    target_body = BODY

    def __init__(self, renderer: str) -> None:
        super().__init__(renderer)
        self.chore: Chore = self.env.chore
        self._body, self._lid, self._angle = self.model.body(BODY), self.data.body(LID), self.data.joint(HINGE).qpos

    def place(self, rng: np.random.Generator) -> None:
        self._body.pos, self._body.quat = self.chore.draw_pose(rng)
        self._angle[0] = self.chore.start

    def layout(self) -> np.ndarray:
        return np.concatenate([self._body.pos, self._body.quat])

    def write_layout(self, root: ET.Element) -> None:
        for body in root.iterfind(f".//body[@name='{BODY}']"):
            body.attrib |= {"pos": text(self._body.pos), "quat": text(self._body.quat)}

    def read_layout(self, stored: ModelFile) -> None:
        self._body.pos, self._body.quat = stored.pose(BODY)

    def _distance(self) -> float:
        """From the hand to where the lid is best pushed."""
        return math.dist(self._lid.xpos + self._lid.xmat.reshape(3, 3) @ self.chore.push.press, self.hand.xpos)

    def stage(self) -> Stage:
        """No chore needs a grasp, so a pinch is a touch."""
        near = Stage.APPROACHED if self._distance() < APPROACH_DISTANCE else Stage.NONE
        return max(min(self.contact(), Stage.TOUCHED), near)

    def progress(self) -> float:
        """A reaching term, and the share of the hinge's travel that is done."""
        done = min(max(self.chore.share_done(float(self._angle[0])), 0.0), 1.0)
        return 0.3 * (1 - math.tanh(10 * self._distance())) + 0.7 * done

    def expert(self) -> np.ndarray:
        lid, hand = self._lid, self.hand
        return expert_action(self.chore, lid.xpos, lid.xmat.reshape(3, 3), hand.xpos, hand.xmat.reshape(3, 3))


class CloseGrill(HingedTask):
    env_name = envs.CanonCloseGrill.__name__


class ToiletSeatDown(HingedTask):
    env_name = envs.CanonToiletSeatDown.__name__


class CloseMicrowave(HingedTask):
    env_name = envs.CanonCloseMicrowave.__name__


class OpenBox(HingedTask):
    env_name = envs.CanonOpenBox.__name__
