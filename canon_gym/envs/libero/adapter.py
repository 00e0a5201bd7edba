"""A LIBERO env as a `Simulator`, whose episodes start and are observed as in the field's evaluation loops."""

import mujoco
import numpy as np

from canon_gym.config import EnvConfig
from canon_gym.envs.libero.resets import Resets
from canon_gym.envs.libero.stepping import LiberoStepper, Sample
from canon_gym.envs.robosuite import observations
from canon_gym.envs.robosuite.adapter import RobosuiteAdapter
from canon_gym.envs.robosuite.control import POSE
from canon_gym.envs.simulator import Stage
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.seeding import EVALUATION_SEEDS

_JOINT_NOISE = 0.02
"""Radians. The official initial states have this much on the arm's joints, and LIBERO's own reset has none."""


class LiberoAdapter(RobosuiteAdapter):
    stepper_type = LiberoStepper
    stepper: LiberoStepper
    distractor_reach = 0.6
    scans = True
    _sample: Sample | None = None
    """None in a stored state, which is observed as it is."""

    def __init__(self, task: Task, config: EnvConfig) -> None:
        super().__init__(task, config)
        if not hasattr(self.env, "parsed_problem") or self.env.hard_reset:
            raise InputError(f"The make of {task.name} must return one of LIBERO's problems, with hard_reset=False.")
        control = self._built.arm_settings[0].control
        if not control or control.type != POSE or control.impedance_mode != "fixed" or control.control_freq > 250:
            raise InputError(
                f"{task.name} settles and steps under OSC_POSE with fixed gains, at up to 250 Hz; not under "
                f'{config.controller}. Leave controller out, or give it such settings as "input_type": "absolute".'
            )
        if config.physics == "compiled" and not self._built.arm_settings[0].compiled:
            raise InputError(f'The compiled controller lacks some of {config.controller}. Use physics="exact".')
        self._resets = Resets(self.env, self._built.light.compiled())
        self.proprio_dtypes = {key: values.dtype for key, values in self.proprioception().items()}

    def begin(self, seed: int) -> None:
        self._unload()
        self.stepper.release_grippers()
        if self._initial_states is not None and seed < EVALUATION_SEEDS:
            episode = seed % len(self._initial_states)
            self._resets.as_in(self.config.eval_protocol, episode)
            self._set_state(self._initial_states[episode])
        else:
            self._resets.at_random()
            joints = self.arms[0].qpos
            self.data.qpos[joints] += _JOINT_NOISE * np.random.standard_normal(len(joints))  # noqa: NPY002
        mujoco.mj_forward(self.model, self.data)
        self.scene.restore()

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.stepper.settle(compiled=self.config.physics == "compiled")
        self._show_sample()

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        goals = [bool(self.env._eval_predicate(goal)) for goal in self.env.parsed_problem["goal_state"]]
        self._show_sample()
        return float(np.mean(goals)), all(goals), False

    def progress(self) -> float:
        """The share of the goal's predicates that hold, and within the next one, the stage."""
        if self._progress:
            return super().progress()
        return min(self._reward + self.stage() / Stage.DONE / len(self.env.parsed_problem["goal_state"]), 1.0)

    def _show_sample(self) -> None:
        """Leave the poses that LIBERO observes in `data`. The next substep computes all of them again."""
        self._sample, qpos = self.stepper.sample, self.data.qpos.copy()
        self.data.qpos = self._sample.posed
        self._update_poses()
        self.data.qpos = qpos

    def restore(self, state: np.ndarray, action: np.ndarray | None = None) -> bool:
        self.arms[0].controller.new_update = True
        return super().restore(state, action)

    def _set_state(self, state: np.ndarray) -> None:
        super()._set_state(state)
        self._sample = None
        self.env._post_process()

    def proprioception(self) -> dict[str, np.ndarray]:
        groups = [group for group in self.config.proprio if group != "env"]
        state = self._state(self.env) if self._state else observations.state(self.env)
        entries = observations.proprioception(self.env, np.asarray(state, np.float32), groups)
        return entries | self._own_entries() if "env" in self.config.proprio else entries

    def _own_entries(self) -> dict[str, np.ndarray]:
        """In float64, since policy servers are sent these values unrounded."""
        (arm,), joints = self.arms, self._sample or self.data
        pose, dofs = arm.state(), self.model.jnt_dofadr
        entries = {
            "eef_pos": pose[:3],
            "eef_quat": pose[3:7],
            "gripper_qpos": joints.qpos[arm.fingers],
            "gripper_qvel": joints.qvel[arm.robot._ref_gripper_joint_vel_indexes],
            "joint_pos": joints.qpos[arm.qpos],
            "joint_vel": joints.qvel[dofs[arm.joints]],
            "controller_pos": self._sample.controller_pos if self._sample else arm.site.xpos,
            "controller_mat": self._sample.controller_mat if self._sample else arm.site.xmat.reshape(3, 3),
        }
        return {arm.key + name: np.array(values, np.float64) for name, values in entries.items()}
