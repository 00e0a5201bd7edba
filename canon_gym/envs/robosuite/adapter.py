"""Any robosuite env as a `Simulator`."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from canon_gym.config import EnvConfig
from canon_gym.envs.adapter import APPROACH_DISTANCE, EnvAdapter
from canon_gym.envs.mujoco.light_model import LightModel, copy_into
from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.envs.mujoco.tabletop import Landmarks
from canon_gym.envs.robosuite import inspection, model_file, observations
from canon_gym.envs.robosuite.actions import Actions
from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.build import BuiltEnv
from canon_gym.envs.robosuite.roles import find_roles
from canon_gym.envs.robosuite.stepping import Stepper
from canon_gym.envs.simulator import EnvInfo, Stage
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Frame, Label, is_target
from canon_gym.rendering.shading import SAMPLES
from canon_gym.seeding import EVALUATION_SEEDS, Stream, global_streams_seeded, stream


class RobosuiteAdapter(EnvAdapter):
    colour_samples: tuple[tuple[float, float], ...] = SAMPLES
    episode_target: str | None = None
    stepper_type = Stepper
    distractor_reach = np.inf
    scans = False
    """Whether its objects are large scans: see `MujocoScene`."""

    def __init__(self, task: Task, config: EnvConfig) -> None:
        self._built = BuiltEnv(task, config, textured=not (self.scans and config.renderer == "fast"))
        super().__init__(task, config)
        self.env = env = self._built.env
        self.stepper = self.stepper_type(self._built)
        self.random_steps = self.stepper.random
        self._initial_state, self._episode_target, self._state, self._layout, self._check_stored = map(
            task.function, ("initial_state", "episode_target", "state", "layout", "check_stored")
        )
        self._initial_states = _initial_states(task, len(self.snapshot()))
        env.visualize(dict.fromkeys(env._visualizations, False))  # As its reset does.
        self._bind()
        self._actions = Actions(env, self._built.arm_settings, task.name)
        self.action_space = Box(*self._actions.bounds.astype(np.float32))
        self.expert_bounds, self.from_expert, self.fits = (
            self._actions.expert_bounds,
            self._actions.from_expert,
            self._actions.fits,
        )
        self.robots, self.control_rate = tuple(robot.name for robot in env.robots), env.control_freq
        self.cameras = tuple(self.model.camera(index).name for index in range(self.model.ncam))
        self.proprio_shapes = {key: values.shape for key, values in self.proprioception().items()}

    def _bind(self) -> None:
        """Find the parts of the env's present `sim`."""
        env, assets = self.env, self._built.light.assets
        self.model, self.data = model, data = env.sim.model._model, env.sim.data._data
        self.arms, self.roles = arms_of(env), find_roles(env, self.task)
        self._target = is_target(self.roles.parts)
        self._light = self._built.light
        self._own_model: mujoco.MjModel | None = None
        """The env's, while a stored scene stands in its place."""
        self._textures = model.tex_data.copy()
        camera = (self.task.cameras or env.camera_names)[0]
        loose = np.flatnonzero(self.roles.loose).tolist()
        landmarks = Landmarks(camera, self.arms[0].site.name, loose, reach=self.distractor_reach)
        painted = np.where(self.roles.twins, np.uint8(Label.TARGET), self.roles.parts)
        self.scene = MujocoScene(
            model, data, painted, self.config.renderer, assets.model, assets.xml, landmarks,
            mipmaps=self.task.mipmaps, scans=self.scans,
        )  # fmt: skip

    def begin(self, seed: int) -> None:
        self._unload()
        if self._initial_state:
            mujoco.mj_resetData(self.model, self.data)
            self._initial_state(self.env, stream(seed, Stream.SCENE))
        else:
            self._reset_env(seed)
            self.data.qacc_warmstart = 0  # An older MuJoCo leaves it from before the objects were placed.
        stored = self._initial_states is not None and seed < EVALUATION_SEEDS
        if stored:
            self._set_state(self._stored_state(seed))
        self._begun(as_robosuite=not self._initial_state and not stored)
        self.episode_target = self._episode_target and self._episode_target(self.env)

    def _reset_env(self, seed: int | None) -> None:
        self.stepper.release_grippers()
        with self.stepper.unobserved():
            self._built.reset(seed)
        if self.env.sim.model._model is not self.model:
            self._bind()
        if not np.array_equal(self.model.tex_data, self._textures):
            raise InputError(
                f"The env of {self.task.name} edits its textures, which would not show. Use texture shifts."
            )

    def _stored_state(self, seed: int) -> np.ndarray:
        assert self._initial_states is not None
        if seed >= (count := len(self._initial_states)):
            raise InputError(
                f"{self.task.name} has {count} initial states, for the seeds 0 to {count - 1}; not {seed}."
            )
        return self._initial_states[seed]

    def _begun(self, as_robosuite: bool) -> None:
        if not as_robosuite:
            mujoco.mj_forward(self.model, self.data)
        self.stepper.reset(as_robosuite)
        self.scene.restore()

    def move(self, action: np.ndarray) -> None:
        self.stepper.move(action)

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        reward, ended = self.stepper.finish(action)
        success = bool(self.env._check_success())
        self._update_poses()  # MuJoCo leaves them one substep behind. Images must follow from the stored state alone.
        return reward, success, ended

    def _update_poses(self) -> None:
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_tendon):
            update(self.model, self.data)

    def capture(self, cameras: Sequence[str], shape: tuple[int, int], channels: Collection[str]) -> Frame:
        if not self.task.twins or not (labelled := {"labels", "parts"} & set(channels)):
            return self.scene.capture(cameras, shape, channels)
        frame = self.scene.capture(cameras, shape, [*channels, "geoms"])
        for channel in labelled:
            frame[channel][np.isin(frame["geoms"], np.flatnonzero(self.roles.twins) + 1)] = Label.BACKGROUND
        return {channel: frame[channel] for channel in channels}

    def proprioception(self) -> dict[str, np.ndarray]:
        state = self._state(self.env) if self._state else observations.state(self.env)
        return observations.proprioception(self.env, np.asarray(state, np.float32), self.config.proprio)

    def object_observation(self) -> dict[str, np.ndarray]:
        return observations.objects(self.env)

    def default_stage(self) -> Stage:
        if contact := max(arm.contact(self._target) for arm in self.arms):
            return contact
        places = self.data.geom_xpos[self._target]
        gap = min(np.square(places - arm.site.xpos).sum(axis=1).min() for arm in self.arms)
        return Stage.APPROACHED if gap < APPROACH_DISTANCE**2 else Stage.NONE

    def snapshot(self) -> np.ndarray:
        data = self.env.sim.data._data
        return np.concatenate([[data.time], data.qpos, data.qvel])

    def layout(self) -> np.ndarray:
        if self._layout:
            return np.array(self._layout(self.env), float)
        model = self.model
        arrays = (model.geom_size, model.geom_pos, model.geom_friction, model.body_pos, model.body_quat)
        return np.concatenate([array.ravel() for array in (*arrays, model.body_mass, self.data.mocap_pos)])

    def inspect(self) -> EnvInfo:
        return inspection.env_info(self.env, self.task, self.roles, self._built.arm_settings, self._initial_states)

    def dataset_arguments(self) -> dict[str, Any]:
        return inspection.env_args(self.env, self.task, self._built.arm_settings) or super().dataset_arguments()

    def model_file(self) -> str:
        return model_file.written(self._light.source, self._light.compiled(), self.model, self.episode_target)

    def load(self, xml: str, state: np.ndarray) -> None:
        self._unload()
        stored, model, roles = model_file.ModelFile(xml), self.model, self.roles
        # The frame between the fingertips has no shape. Only absolute actions depend on how it is turned.
        arms = zip(self.arms, self._built.arm_settings, strict=True)
        markers = [model.site_bodyid[arm.site.id] for arm, own in arms if not (own.control and own.control.absolute)]
        needed = roles.visible & np.isin(roles.parts, self.task.roles)
        skipped = [model.body(body).name for body in markers]
        light = LightModel(
            stored.laid_over(self._light.source, model, roles.robots, needed, skipped), self._light.textured
        )
        try:
            theirs = light.compiled()
        except ValueError as error:
            raise InputError(f"Its model_file has sizes or poses that MuJoCo refuses: {error}") from error
        robots = [body for body in range(model.nbody) if model.body(body).name.startswith(("robot", "gripper"))]
        model_file.check_same(theirs, model, robots, roles.parts == TABLE)

        self._start(0)
        with global_streams_seeded(0):
            self._own_model, self._light = copy.copy(model), light
            copy_into(model, theirs)
            self._reset_env(None)
        self._set_state(state)
        self._begun(as_robosuite=False)
        self.episode_target = self._episode_target and stored.episode_target()
        if self._check_stored:
            self._check_stored(self.env)

    def _unload(self) -> None:
        if self._own_model is not None:
            copy_into(self.model, self._own_model)
            self._own_model, self._light = None, self._built.light

    def restore(self, state: np.ndarray, action: np.ndarray | None = None) -> bool:
        if action is not None:
            self.stepper.grip(action)
        self._set_state(state)
        mujoco.mj_forward(self.model, self.data)
        self.env.reward(np.zeros(self.action_space.shape))  # Some envs, such as Wipe, keep their score there.
        return bool(self.env._check_success())

    def _set_state(self, state: np.ndarray) -> None:
        self.data.time = state[0]
        self.data.qpos, self.data.qvel = np.split(state[1:], [self.model.nq])


def _initial_states(task: Task, width: int) -> np.ndarray | None:
    if task.initial_states is None:
        return None
    given = task.function("initial_states")
    states = np.asarray(given() if callable(given) else given, float)
    if states.ndim != 2 or states.shape[1] != width or not len(states) or not np.isfinite(states).all():
        raise InputError(
            f"The initial_states of {task.name} must be finite, of shape (episodes, {width}), with rows like "
            f"env.sim.get_state().flatten(); not of shape {states.shape}."
        )
    return states
