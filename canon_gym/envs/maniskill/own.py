"""A user's ManiSkill env as a `Simulator`: one scene, with PhysX on the CPU."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.config import EnvConfig
from canon_gym.envs.adapter import APPROACH_DISTANCE, EnvAdapter, surface_factors
from canon_gym.envs.maniskill.library import contained_maniskill, quiet_steps
from canon_gym.envs.proprio import panda_entries
from canon_gym.envs.simulator import EnvInfo, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Frame, Label
from canon_gym.seeding import global_streams_seeded, short_seed

_HARMLESS = ("OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "TimeLimitWrapper")
"""The wrappers that `gym.make` adds."""


class OwnManiSkill(EnvAdapter):
    colour_samples: tuple[tuple[float, float], ...] = ((0.5, 0.5),)

    def __init__(self, given: Task, config: EnvConfig) -> None:
        super().__init__(given, config)
        with contained_maniskill(), global_streams_seeded(0):
            made = given.function("make")()
        self.env = env = _bare(made, given.name)
        if env.obs_mode not in ("state", "state_dict"):
            env._obs_mode = "none"  # Its own images would be drawn at every step, and show no shift.
        # These import ManiSkill, which has now been checked and loaded.
        from mani_skill.utils.gym_utils import find_max_episode_steps_value

        self._horizon, self.control_rate = find_max_episode_steps_value(made), env.control_freq
        self.action_space: Any = spaces.flatten_space(env.single_action_space)
        self._find_parts()
        self.cameras = tuple(self.scene.lenses)

    def begin(self, seed: int) -> None:
        del self.scene, self.rig
        with contained_maniskill():
            # A new scene, since PhysX carries contacts over a reset, and the env whatever it does not place again.
            self.env.reset(seed=short_seed(seed), options={"reconfigure": True})
        self._find_parts()

    def _find_parts(self) -> None:
        from canon_gym.envs.maniskill.cameras import Cameras
        from canon_gym.envs.maniskill.own_scene import OwnScene

        self.scene: OwnScene = OwnScene(self.env, self.task)
        self.rig: Cameras = Cameras(self.env, self.scene.entities, self.scene.lenses)

    def inspect(self) -> EnvInfo:
        env, scene = self.env, self.scene
        if "success" not in env.get_info():
            raise InputError(f'{type(env).__name__} has no success test. Let its evaluate() return "success".')
        lacks = [] if scene.entities[Label.BACKGROUND] else surface_factors("background")
        lacks += ["light-colour", "light-strength", "light-direction"] * (
            not env.scene.sub_scenes[0].render_system.lights
        )
        settings = {
            "class": type(env).__name__,
            "robots": [hand.agent.uid for hand in scene.hands],
            "control_mode": env.control_mode,
            "control_freq": env.control_freq,
        }
        return EnvInfo(
            tuple(one_of("camera", camera, self.cameras) for camera in self.task.cameras or self.cameras),
            tuple(name for name, lens in scene.lenses.items() if lens.carried),
            self._horizon,
            tuple(lacks),
            settings,
        )

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        with quiet_steps():
            _, reward, ended, _, info = self.env.step(
                spaces.unflatten(self.env.single_action_space, action.astype(np.float32))
            )
        return float(reward), bool(info["success"]), bool(ended)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(self.rig, cameras, shape, channels)

    def state(self) -> np.ndarray:
        """Eight values a robot. The opening is the sum of the gripper's joints, without their signs."""
        values = []
        for hand in self.scene.hands:
            pose, joints = hand.tip.pose.sp, hand.agent.robot.qpos[0, hand.joints]
            values += [*pose.p, *np.roll(pose.q, -1), float(joints.abs().sum())]
        return np.array(values, np.float32)

    def default_stage(self) -> Stage:
        pairs = [(hand, piece) for hand in self.scene.hands for piece in self.scene.target]
        for hand, piece in pairs:
            with suppress(NotImplementedError):  # Not every robot has fingers.
                if hand.agent.is_grasping(piece):
                    return Stage.GRASPED
        impulses = self.env.scene.get_pairwise_contact_impulses
        if any(impulses(link, piece).any() for hand, piece in pairs for link in hand.links):
            return Stage.TOUCHED
        gap = min(float((hand.tip.pose.p - piece.pose.p).norm()) for hand, piece in pairs)
        return Stage.APPROACHED if gap < APPROACH_DISTANCE else Stage.NONE

    def snapshot(self) -> np.ndarray:
        return self.env.get_state()[0].double().numpy()

    def layout(self) -> np.ndarray:
        return self.scene.sizes()


def build(task: Task, config: EnvConfig) -> Any:
    simulator: Any = task.function("make")(config.renderer) if task.gpu_batch else OwnManiSkill(task, config)
    simulator.robots = ("Panda",) if task.gpu_batch else tuple(hand.agent.uid for hand in simulator.scene.hands)
    simulator.proprioception = lambda: panda_entries(simulator.state(), config.proprio)
    simulator.proprio_shapes = {key: values.shape for key, values in simulator.proprioception().items()}
    return simulator


def _bare(made: Any, name: str) -> Any:
    from mani_skill.envs.sapien_env import BaseEnv

    env = made
    while isinstance(env, gym.Wrapper) and type(env).__name__ in _HARMLESS:
        env = env.env
    if not isinstance(env, BaseEnv):
        raise InputError(f"The make of {name} must return a ManiSkill env, without wrappers of yours; not {made!r}.")
    if env.num_envs != 1 or env.gpu_sim_enabled or env.backend.render_backend != "sapien_cpu":
        raise InputError(f'Make the env of {name} with num_envs=1, sim_backend="cpu" and render_backend="cpu".')
    return env
