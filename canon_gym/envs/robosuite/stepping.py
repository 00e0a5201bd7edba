"""A step of a robosuite env, by the compiled controller where that gives the same, or by its own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from canon_gym.envs.adapter import is_from
from canon_gym.envs.robosuite.arms import action_layout, arms_of
from canon_gym.envs.robosuite.build import BuiltEnv
from canon_gym.envs.robosuite.configure import require_stock
from canon_gym.envs.robosuite.controller import CompiledController, can_drive
from canon_gym.envs.robosuite.library import installed_version

_HISTORY = {"recent_qpos", "recent_actions", "recent_torques", "recent_ee_forcetorques", "recent_ee_pose"}
_HISTORY |= {"recent_ee_vel", "recent_ee_acc", "js_energy", "ee_ft_integral"}
"""What a robot records at the start of each step."""
_INTERNALS = {"_obs_cache", "obs", "torques", "controller", "part_controllers", "composite_controller"}
"""What only robosuite's own step keeps up to date."""


class Stepper:
    def __init__(self, built: BuiltEnv) -> None:
        self._env, self._settings = env, settings = built.env, built.arm_settings
        methods = built.step_methods()
        used = {name for method in methods for name in method.__code__.co_names}
        self.random = not all(is_from(method, "robosuite", "canon_gym") for method in methods)
        """Whether a step runs code that might use the global random streams."""
        self._untouched = built.overrides("step", "_update_observables", "_get_observations") or bool(used & _INTERNALS)
        self._keeps_history = bool(used & _HISTORY)
        self.compiled = all(arm.compiled for arm in settings) and can_drive(env)
        self.compiled &= not self._untouched and not built.overrides("_pre_action")
        if not self.compiled:
            for arm in settings:
                require_stock(arm.control)
        self.random |= not self.compiled
        self._sim, self._observing = None, True
        if not self._untouched:  # robosuite would compute its observation at every substep. This does when asked.
            env._update_observables = lambda force=False: force and type(env)._update_observables(env, True)
            env._get_observations = lambda force_update=False: (
                type(env)._get_observations(env, True) if self._observing else {}
            )

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """Around a call of the env whose observation nobody reads."""
        self._observing = False
        try:
            yield
        finally:
            self._observing = True

    def release_grippers(self) -> None:
        """robosuite 1.4 carries their goals over a reset that does not rebuild the model."""
        for arm in arms_of(self._env):
            arm.gripper.current_action = np.zeros(arm.gripper.dof)

    def grip(self, action: np.ndarray) -> None:
        """Move the grippers' goals as a step would, and nothing else."""
        env = self._env
        if self.compiled:
            self._controller.grip(action)
            return
        calls = int(env.control_timestep / env.model_timestep) if installed_version() == "1.4" else 1
        for arm, gripper, part in action_layout(env) or []:
            for _ in range(calls if gripper else 0):
                arm.gripper.format_action(action[part])

    def reset(self, as_robosuite: bool) -> None:
        """After the env's own reset, or else after the state was set, from which the controllers then start."""
        env = self._env
        if not as_robosuite:
            env.timestep, env.cur_time, env.done = 0, 0, False
            self.release_grippers()
        if self.compiled:
            if env.sim is not self._sim:
                controls: list[Any] = [arm.control for arm in self._settings]
                self._sim, self._controller = env.sim, CompiledController(env, controls)
            self._controller.reset(as_robosuite)
        elif not as_robosuite:
            for arm in arms_of(env):
                arm.controller.update_initial_joints(arm.data.qpos[arm.qpos])
                arm.controller.reset_goal()

    def move(self, action: np.ndarray) -> None:
        if not self.compiled:
            return
        env = self._env
        if self._keeps_history:
            grips = [(arm.gripper, arm.gripper.current_action) for arm in arms_of(env)]
            env.sim.step1() if getattr(env, "lite_physics", False) else env.sim.forward()
            env._pre_action(action, True)
            for gripper, grip in grips:
                gripper.current_action = grip
        self._controller.step(action)
        env.timestep += 1
        env.cur_time += env.control_timestep

    def finish(self, action: np.ndarray) -> tuple[float, bool]:
        """After `move`. Return the reward, and whether the env ended the episode."""
        if self.compiled:
            reward, ended, _ = self._env._post_action(action)
        else:
            with self.unobserved():
                _, reward, ended, _ = self._env.step(action.copy())
        return float(reward), bool(ended)
