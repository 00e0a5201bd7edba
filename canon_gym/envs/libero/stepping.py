"""A step of a LIBERO env with robosuite's own arithmetic, so that it gives the same bits in a third of the time.

robosuite runs all of MuJoCo's pipeline three times in a substep. Here the stages of position and velocity, which
include collision, run once. The solver still runs three times, because each run is the next one's warm start.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.robosuite.build import BuiltEnv
from canon_gym.envs.robosuite.stepping import Stepper

_ACCELERATIONS_ONLY = int(mujoco.mjtStage.mjSTAGE_VEL)


class Sample(NamedTuple):
    """What LIBERO observes after a step.

    Its two forced observations in a reset each advance robosuite's sampling clock, so the sensors are read one substep
    before the step ends. MuJoCo's poses are one more substep behind its joints.
    """

    posed: np.ndarray
    """The `qpos` whose poses the cameras and the end effector's sensors show."""
    qpos: np.ndarray
    qvel: np.ndarray


class ExactStepper(Stepper):
    sample: Sample

    def __init__(self, built: BuiltEnv) -> None:
        super().__init__(built)
        self.random = False

    def move(self, action: np.ndarray) -> None:
        env, (robot,) = self._env, self._env.robots
        model, data, controller = env.sim.model._model, env.sim.data._data, robot.controller
        env._post_process()  # A burner lights up after the step's images were taken, so it shows in the next ones.
        pose, grip = action[: controller.control_dim], action[controller.control_dim :]
        motors, (low, high) = np.array(robot._ref_joint_actuator_indexes), robot.torque_limits
        sensors, gripping = _ControllerInputs(controller, model, data), True
        substeps = int(env.control_timestep / env.model_timestep)
        for substep in range(substeps):
            mujoco.mj_step1(model, data)
            mujoco.mj_forwardSkip(model, data, _ACCELERATIONS_ONLY, True)
            if controller.new_update:  # An episode's first substep acts on what the controller read in the reset.
                mujoco.mj_forwardSkip(model, data, _ACCELERATIONS_ONLY, True)
                sensors.read()
            if substep == 0:
                controller.set_goal(pose)
            data.ctrl[motors] = np.minimum(np.maximum(controller.run_controller(), low), high)
            if gripping:
                before = robot.gripper.current_action
                robot.grip_action(robot.gripper, grip)
                gripping = not np.array_equal(before, robot.gripper.current_action)
            posed = data.qpos.copy()
            mujoco.mj_step2(model, data)
            if substep == substeps - 2:
                self.sample = Sample(posed, data.qpos.copy(), data.qvel.copy())
        env.timestep += 1
        env.cur_time += env.control_timestep


class _ControllerInputs:
    """In place of the controller's `update`. Each array keeps robosuite's memory order, which decides how BLAS sums."""

    def __init__(self, controller: Any, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._controller, self._model, self._data = controller, model, data
        self._site = data.site(controller.eef_name)
        self._qpos, self._dofs = np.array(controller.qpos_index), np.array(controller.qvel_index)
        self._jacobians, self._mass = np.zeros((2, 3, model.nv)), np.zeros((model.nv, model.nv))

    def read(self) -> None:
        controller, data, dofs, (linear, angular) = self._controller, self._data, self._dofs, self._jacobians
        mujoco.mj_jacSite(self._model, data, linear, angular, self._site.id)
        mujoco.mj_fullM(self._model, self._mass, data.qM)
        controller.ee_pos, controller.ee_ori_mat = self._site.xpos.copy(), self._site.xmat.reshape(3, 3).copy()
        controller.ee_pos_vel, controller.ee_ori_vel = np.dot(linear, data.qvel), np.dot(angular, data.qvel)
        controller.joint_pos, controller.joint_vel = data.qpos[self._qpos], data.qvel[dofs]
        controller.J_pos, controller.J_ori = linear[:, dofs], angular[:, dofs]
        controller.J_full = np.concatenate([controller.J_pos, controller.J_ori])
        controller.mass_matrix = self._mass[dofs, :][:, dofs]
        controller.new_update = False
