"""Any ManiSkill env as a `Simulator`: one scene, with PhysX on the CPU.

The modules that import ManiSkill are imported inside functions, since the Vulkan driver must be chosen first.
"""

from collections.abc import Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.config import EnvConfig
from canon_gym.envs.adapter import APPROACH_DISTANCE, EnvAdapter, surface_factors
from canon_gym.envs.maniskill import vulkan
from canon_gym.envs.maniskill.library import contained_maniskill, quiet_steps
from canon_gym.envs.simulator import EnvInfo, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Frame, Label
from canon_gym.seeding import Stream, global_streams_seeded, short_seed, stream

_HARMLESS = ("OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "TimeLimitWrapper")
"""The wrappers that `gym.make` adds."""


class ManiSkillAdapter(EnvAdapter):
    colour_samples: tuple[tuple[float, float], ...] = ((0.5, 0.5),)
    episode_target: str | None = None

    def __init__(self, task: Task, config: EnvConfig) -> None:
        with contained_maniskill(), global_streams_seeded(0):
            made = task.function("make")()
        from mani_skill.utils.gym_utils import find_max_episode_steps_value

        from canon_gym.envs.maniskill.observations import Observer

        super().__init__(task, config)
        self.env = env = _bare(made, task.name)
        vulkan.check_in_use()
        self._initial_state, self._episode_target, self._state, self._layout = map(
            task.function, ("initial_state", "episode_target", "state", "layout")
        )
        self._observer, self._info = Observer(env, config.proprio), env.get_info()
        if "success" not in self._info:
            raise InputError(f'{type(env).__name__} has no success test. Let its evaluate() return "success".')
        self._horizon, self.control_rate = find_max_episode_steps_value(made), env.control_freq
        self.action_space: Any = spaces.flatten_space(env.single_action_space)
        self._bind()
        self.cameras = tuple(self.scene.lenses)
        for camera in config.cameras or ():
            one_of("camera", camera, self.cameras)
        self.robots = tuple(agent.uid.removesuffix("_wristcam") for agent in self.scene.roles.agents)
        self.proprio_shapes = {key: values.shape for key, values in self.proprioception().items()}

    def _bind(self) -> None:
        """Find the parts of the env's present scene."""
        from canon_gym.envs.maniskill.cameras import Cameras
        from canon_gym.envs.maniskill.restart import Restart
        from canon_gym.envs.maniskill.scene import ManiSkillScene

        self.scene: ManiSkillScene = ManiSkillScene(self.env, self.task)
        self.rig: Cameras = Cameras(self.env, self.scene.roles.parts, self.scene.lenses)
        self._restart: Restart = Restart(self.env)

    def begin(self, seed: int) -> None:
        if self._initial_state:
            with quiet_steps(), self._restart.placing(short_seed(seed)):
                self._initial_state(self.env, stream(seed, Stream.SCENE))
            self._info = self.env.get_info() if self._observer.needed else {}
            if self.env.scene is not self._restart.scene:
                self._bind()
            self.scene.restore()
        else:
            vars(self).update(scene=None, rig=None, _restart=None)  # So that ManiSkill can free the old scene.
            with contained_maniskill():
                # A new scene, since PhysX carries contacts over a reset, and the env whatever it does not place again.
                _, self._info = self.env.reset(seed=short_seed(seed), options={"reconfigure": True})
            self._bind()
        self.episode_target = self._episode_target and self._episode_target(self.env)

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        space, values = self.env.single_action_space, action.astype(np.float32)
        own = values if isinstance(space, spaces.Box) else spaces.unflatten(space, values)
        with quiet_steps():
            _, reward, ended, _, self._info = self.env.step(own)
        return float(reward), bool(self._info["success"]), bool(ended)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        return self.scene.capture(self.rig, cameras, shape, channels)

    def proprioception(self) -> dict[str, np.ndarray]:
        arms = self.scene.roles.arms
        state = self._state(self.env) if self._state else [value for arm in arms for value in arm.state()]
        entries = {"state": np.array(state, np.float32)}
        if self._observer.needed:
            with global_streams_seeded(self._seed, self._steps, 2):  # An env may add noise to what it observes.
                entries |= self._observer.entries(arms, self._info)
        if "env" in self.config.proprio:
            for camera in self.config.cameras or self.cameras:
                lens = self.scene.lenses[camera].shifted(self.scene.appearance.optics)
                entries |= {f"{camera}_{key}": value for key, value in lens.parameters(self.config.image_shape).items()}
        return entries

    def default_stage(self) -> Stage:
        roles = self.scene.roles
        if self._steps and (contact := max(arm.contact(roles.target) for arm in roles.arms)):
            return contact
        gap = min(np.linalg.norm(arm.pose().sp.p - piece.pose.sp.p) for arm in roles.arms for piece in roles.target)
        return Stage.APPROACHED if gap < APPROACH_DISTANCE else Stage.NONE

    def snapshot(self) -> np.ndarray:
        return self.env.get_state()[0].double().numpy()

    def layout(self) -> np.ndarray:
        return np.array(self._layout(self.env), float).ravel() if self._layout else self.scene.sizes()

    def inspect(self) -> EnvInfo:
        env, scene = self.env, self.scene
        unsupported = [] if Label.BACKGROUND in scene.roles.painted.values() else surface_factors("background")
        if not env.scene.sub_scenes[0].render_system.lights:
            unsupported += ["light-colour", "light-strength", "light-direction"]
        return EnvInfo(
            cameras=self.task.cameras or self.cameras,
            carried=tuple(name for name, lens in scene.lenses.items() if lens.carried),
            horizon=self._horizon,
            unsupported=tuple(unsupported),
            env_info={
                "class": type(env).__name__,
                "robots": [agent.uid for agent in scene.roles.agents],
                "control_mode": env.control_mode,
                "control_freq": env.control_freq,
            },
        )

    def dataset_arguments(self) -> dict[str, Any]:
        settings = {"control_mode": self.env.control_mode, "vulkan_driver": vulkan.driver()}
        return {**super().dataset_arguments(), "maniskill": settings}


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
