"""What our tasks for one arm with the Panda's gripper share. robosuite builds the model and judges success."""

import copy
import xml.etree.ElementTree as ET
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import mujoco
import numpy as np

from canon_gym.envs.mujoco.copies import working_copy
from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.envs.mujoco.tabletop import Landmarks
from canon_gym.envs.robosuite.control import Control
from canon_gym.envs.robosuite.controller import PandaController
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.robosuite.model_file import ModelFile
from canon_gym.envs.robosuite.parts import contact_stage, finger_pads, geoms_under, robot_parts
from canon_gym.envs.simulator import ROBOSUITE_ENV_TYPE, Stage
from canon_gym.frames import TABLE, Frame, Label
from canon_gym.rendering.shading import SAMPLES
from canon_gym.seeding import Stream, stream

_ARGUMENTS = {
    "control_freq": 20,
    "has_renderer": False,
    "has_offscreen_renderer": False,
    "use_camera_obs": False,
    "ignore_done": True,
}


@cache
def _template(env_name: str, robot: str = "Panda") -> Any:
    """The robosuite env that simulators copy. Building one takes a second; copying its model, 20 ms."""
    with contained_robosuite() as robosuite:
        env = robosuite.make(env_name, robots=[robot], **_ARGUMENTS, hard_reset=False)
        env.reset()
    return env


class ArmTask(ABC):
    """A `Simulator`, less what is particular to a task. Scenes are drawn here from the seed's own stream,
    from robosuite's distributions, so a seed means the same scene in every robosuite version."""

    env_name: str
    """As robosuite registers it."""
    target_body: str
    """The root of the bodies that make up the target."""
    twin_bodies: tuple[str, ...] = ()
    """Those that must look like the target under every shift."""
    other_body: str | None = None
    """One that the task needs, and that no shift may paint."""
    robot = "Panda"
    """The arm, by robosuite's name."""

    state_size = 8
    colour_samples: tuple[tuple[float, float], ...] = SAMPLES

    def __init__(self, renderer: str) -> None:
        template = _template(self.env_name, self.robot)
        self.env = copy.copy(template)
        self.env.sim = type(template.sim)(working_copy(template.sim.model._model))
        self.model, self.data = model, data = self.env.sim.model._model, self.env.sim.data._data
        self.cameras = tuple(model.camera(index).name for index in range(model.ncam))
        self.configure(Control())

        self._robot = robot = template.robots[0]
        gripper = robot.gripper["right"]
        self._arm = [model.joint(name).qposadr[0] for name in robot.robot_model.arm_joints]
        self._fingers = [model.joint(name).qposadr[0] for name in gripper.joints]
        self._pads = finger_pads(model, gripper)
        self._wrist = data.body(robot.robot_model.eef_name["right"]).xquat
        self.hand = data.site(gripper.important_sites["grip_site"])

        self._parts = robot_parts(model, [robot])
        self._parts[model.geom("table_visual").id] = TABLE
        self._parts[geoms_under(model, self.target_body)] = Label.TARGET
        self._twins = np.zeros(model.ngeom, bool)
        for body in self.twin_bodies:
            self._twins |= geoms_under(model, body)
        painted = np.where(self._twins, np.uint8(Label.TARGET), self._parts)
        others = np.flatnonzero(geoms_under(model, self.other_body)).tolist() if self.other_body else ()
        shared = template.sim.model._model, template.model.get_xml
        self.scene = MujocoScene(model, data, painted, renderer, *shared, Landmarks(objects=others))

    def configure(self, control: Control) -> None:
        self.controller = PandaController(self.env, self.model, self.data, control)
        self.action_space, self.control_rate = self.controller.action_space, control.control_freq

    @abstractmethod
    def place(self, rng: np.random.Generator) -> None:
        """Draw the objects' sizes and poses."""

    def posture(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the arm's first joint angles."""
        noise = rng.standard_normal(len(self._arm)) * self._robot.initialization_noise["magnitude"]
        return self._robot.init_qpos + noise

    def reset(self, seed: int) -> None:
        rng = stream(seed, Stream.SCENE)
        mujoco.mj_resetData(self.model, self.data)
        posture = self.posture(rng)
        self.place(rng)
        self.data.qpos[self._arm] = posture
        self.data.qpos[self._fingers] = self._robot.gripper["right"].init_qpos
        self._begin()

    def load(self, model_file: str, state: np.ndarray) -> None:
        stored = ModelFile(model_file)
        # The frame between the fingertips has no shape. Only absolute actions depend on how it is turned.
        marker = self.model.body(self.model.site_bodyid[self.hand.id]).name
        stored.check(self.model, [self.target_body] if self.controller.control.absolute else [self.target_body, marker])
        mujoco.mj_resetData(self.model, self.data)
        self.read_layout(stored)
        self.restore(state)
        self._begin()

    def _begin(self) -> None:
        mujoco.mj_forward(self.model, self.data)
        self.controller.reset()
        self.scene.restore()

    def restore(self, state: np.ndarray) -> bool:
        self.data.time = state[0]
        self.data.qpos, self.data.qvel = np.split(state[1:], [self.model.nq])
        self._pose()
        return bool(self.env._check_success())

    def step(self, action: np.ndarray) -> bool:
        self.controller.step(action)
        success = bool(self.env._check_success())
        self._pose()  # MuJoCo leaves poses one substep behind. Images must follow from the stored state alone.
        return success

    def _pose(self) -> None:
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(cameras, shape, channels)

    @property
    def opening(self) -> float:
        """Metres between the fingers."""
        return float(self.data.qpos[self._fingers[0]] - self.data.qpos[self._fingers[1]])

    def state(self) -> np.ndarray:
        w, x, y, z = self._wrist.tolist()
        return np.array([*self.hand.xpos.tolist(), x, y, z, w, self.opening], np.float32)

    def fingers(self) -> np.ndarray:
        return self.data.qpos[self._fingers]

    def object_observation(self) -> dict[str, np.ndarray]:
        return {}

    def contact(self) -> Stage:
        return contact_stage(self.data, self._parts, self._pads)

    def snapshot(self) -> np.ndarray:
        return np.concatenate([[self.data.time], self.data.qpos, self.data.qvel])

    def dataset_arguments(self) -> dict[str, Any]:
        with contained_robosuite() as robosuite:
            version = robosuite.__version__
        return {
            "env_name": self.env_name,
            "env_version": version,
            "type": ROBOSUITE_ENV_TYPE,
            "env_kwargs": {"robots": [self.robot]} | _ARGUMENTS | self.controller.control.env_kwargs(),
        }

    def episode_attributes(self) -> dict[str, str]:
        root = ET.fromstring(self.env.model.get_xml())
        self.write_layout(root)
        return {"model_file": ET.tostring(root, encoding="unicode")}

    @abstractmethod
    def write_layout(self, root: ET.Element) -> None:
        """Put what `place` changed in the model into its XML."""

    @abstractmethod
    def read_layout(self, stored: ModelFile) -> None:
        """The inverse of `write_layout`."""

    def close(self) -> None:  # noqa: B027
        """Nothing is held but memory."""
