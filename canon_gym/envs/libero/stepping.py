"""A step of a LIBERO env: with stock's bits in half of its time, or by the compiled controller in a quarter."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.build import BuiltEnv
from canon_gym.envs.robosuite.controller import CompiledController
from canon_gym.envs.robosuite.stepping import Stepper

SETTLING_STEPS = 10
_WAIT = np.array([0, 0, 0, 0, 0, 0, -1.0])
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
    controller_pos: np.ndarray
    controller_mat: np.ndarray
    """The end effector's pose as the controller last read it, which is that of `qpos`."""


class LiberoStepper(Stepper):
    sample: Sample

    def __init__(self, built: BuiltEnv) -> None:
        super().__init__(built)
        self.random = False
        self._substeps = int(self._env.control_timestep / self._env.model_timestep)
        self._fast: CompiledController | None = None

    def settle(self, compiled: bool) -> None:
        """Objects start in the air, and fall into place while the arm waits. Only later steps may be `compiled`."""
        controller, self._fast = self._env.robots[0].controller, None
        use_delta, controller.use_delta = controller.use_delta, True
        for _ in range(SETTLING_STEPS):
            self.move(_WAIT)
        controller.use_delta = use_delta
        if compiled:
            controls: list[Any] = [arm.control for arm in self._settings]
            self._fast = CompiledController(self._env, controls)
            self._fast.reset(as_robosuite=True)

    def reset(self, as_robosuite: bool) -> None:
        super().reset(as_robosuite)
        self._fast = None

    def move(self, action: np.ndarray) -> None:
        env, data, last = self._env, self._env.sim.data._data, self._substeps - 1
        env._post_process()  # A burner lights up after the step's images were taken, so it shows in the next ones.
        if self._fast:
            self._fast.aim(action)
        run = self._fast.run if self._fast else _ExactStep(env, action).run
        run(0, last - 1)
        posed = data.qpos.copy()
        run(last - 1, last)
        qpos, qvel = data.qpos.copy(), data.qvel.copy()
        run(last, last + 1)
        site = arms_of(env)[0].site
        self.sample = Sample(posed, qpos, qvel, site.xpos.copy(), site.xmat.reshape(3, 3).copy())
        env.timestep += 1
        env.cur_time += env.control_timestep


class _ExactStep:
    """robosuite runs all of MuJoCo's pipeline three times in a substep. Here the stages of position and velocity, which
    include collision, run once. The solver still runs three times, because each run is the next one's warm start."""

    def __init__(self, env: Any, action: np.ndarray) -> None:
        (self._robot,), self._model, self._data = env.robots, env.sim.model._model, env.sim.data._data
        self._controller = controller = self._robot.controller
        self._pose, self._grip = np.split(action, [controller.control_dim])
        self._site, self._gripping = self._data.site(controller.eef_name), True
        self._qpos, self._dofs = np.array(controller.qpos_index), np.array(controller.qvel_index)
        self._jacobians, self._mass = np.zeros((2, 3, self._model.nv)), np.zeros((self._model.nv, self._model.nv))

    def run(self, first: int, last: int) -> None:
        model, data, robot, controller = self._model, self._data, self._robot, self._controller
        motors, (low, high) = np.array(robot._ref_joint_actuator_indexes), robot.torque_limits
        for substep in range(first, last):
            mujoco.mj_step1(model, data)
            mujoco.mj_forwardSkip(model, data, _ACCELERATIONS_ONLY, True)
            if controller.new_update:  # An episode's first substep acts on what the controller read in the reset.
                mujoco.mj_forwardSkip(model, data, _ACCELERATIONS_ONLY, True)
                self._update_controller()
            if substep == 0:
                controller.set_goal(self._pose)
            data.ctrl[motors] = np.minimum(np.maximum(controller.run_controller(), low), high)
            if self._gripping:
                before = robot.gripper.current_action
                robot.grip_action(robot.gripper, self._grip)
                self._gripping = not np.array_equal(before, robot.gripper.current_action)
            mujoco.mj_step2(model, data)

    def _update_controller(self) -> None:
        """In place of its `update`. Each array keeps robosuite's memory order, which decides how BLAS sums."""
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
