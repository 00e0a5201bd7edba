"""The Gymnasium environment over any `Simulator`. Wrappers add the shifts and the view."""

import hashlib
import pkgutil
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from canon_gym.config import TARGET_MARK, EnvConfig, ImageSize
from canon_gym.envs.motion import StoredEpisode
from canon_gym.envs.simulator import Controllable, Naming, Replaying, Restorable, Simulator, Unrounded
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import Frame, Label, to_observation
from canon_gym.ood_variants import Shift, apply_shifts, as_shifts
from canon_gym.seeding import EVALUATION_SEEDS

RENDER_SIZE = 256
_LARGEST = float(np.finfo(np.float32).max)
RESET_OPTIONS = ("shifts", "recording", "stored")
_BOUNDED = ("state", "eef_pos", "eef_quat", "gripper_qpos")
"""The entries whose values are within 10 metres or radians."""


def channel_space(channel: str, shape: tuple[int, ...], roles: Sequence[Label]) -> spaces.Box:
    """Of one camera's entry, for images of this (height, width)."""
    boxes: dict[str, tuple[Any, ...]] = {
        "image": (0, 255, (*shape, 3), np.uint8),
        "labels": (0, int(max(roles)), shape, np.uint8),
        "depth": (0, _LARGEST, shape, np.float32),
        "intrinsics": (-_LARGEST, _LARGEST, (3, 3), np.float32),
        "extrinsics": (-_LARGEST, _LARGEST, (4, 4), np.float32),
    }
    return spaces.Box(*boxes[channel])


def build_simulator(task: Task, config: EnvConfig) -> Simulator:
    return pkgutil.resolve_name(task.adapter.simulator)(task, config)


def init_hash(simulator: Simulator) -> str:
    """Of the physical state, in single precision, so that the last bit of a sine does not tell two machines apart."""
    initial = np.concatenate([simulator.snapshot(), simulator.layout()])
    return hashlib.sha256(initial.astype("<f4").tobytes()).hexdigest()[:16]


class TaskEnv(gym.Env[Any, np.ndarray]):
    """Observations hold the proprioception, and `<camera>_<channel>` for each of `channels` (see `frames.Frame`).

    With no channels nothing is rendered until `capture` is called. `reset` takes this episode's shifts as
    `options={"shifts": [...]}`, and a stored demonstration to start from as `options["recording"]` (see
    `Replaying`) or `options["stored"]` (the arguments of `Restorable.load`).
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self, task: Task, config: EnvConfig | None = None, channels: Sequence[str] = (), render_mode: str | None = None
    ) -> None:
        self.task, self.instruction, self.target_text = task, task.instruction, task.target_text
        self.config = config = task.resolve((config or EnvConfig()).for_simulator())
        self.cameras: tuple[str, ...] = config.cameras
        self.render_mode = render_mode and one_of("render_mode", render_mode, self.metadata["render_modes"])
        self.simulator = simulator = build_simulator(task, config)
        self.controllable = simulator if isinstance(simulator, Controllable) else None
        self.restorable = simulator if isinstance(simulator, Restorable) else None
        self._naming = simulator if task.episode_target and isinstance(simulator, Naming) else None
        for camera in self.cameras:
            one_of("camera", camera, simulator.cameras)
        self.metadata = {**self.metadata, "render_fps": simulator.control_rate}
        self.action_space: spaces.Box = simulator.action_space
        self._steps = 0
        self.observe(channels)

    def __reduce__(self) -> NoReturn:
        """A copy would share or lose the simulator's own memory."""
        raise TypeError("A canon_gym env cannot be copied or pickled. Make another with gym.make(env.spec).")

    def observe(self, channels: Sequence[str]) -> None:
        """Choose the channels that observations hold, before any wrapper reads the space."""
        self.channels = tuple(channels)
        entries: dict[str, Any] = {
            f"{camera}_{channel}": channel_space(channel, self.config.image_shape, self.task.roles)
            for camera in self.cameras
            for channel in channels
        }
        dtypes = self.simulator.proprio_dtypes if isinstance(self.simulator, Unrounded) else {}
        for key, size in self.simulator.proprio_shapes.items():
            bound = 10 if key.endswith(_BOUNDED) else _LARGEST
            entries[key] = spaces.Box(-bound, bound, size, dtypes.get(key, np.float32))
        self.observation_space = spaces.Dict(entries)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=int(seed) if isinstance(seed, np.integer) else seed)
        if seed is None:
            # An unseeded episode may be trained on, so it never lands on an evaluation seed.
            seed = int(self.np_random.integers(EVALUATION_SEEDS, 2**63))
        options = {one_of("reset option", name, RESET_OPTIONS): value for name, value in (options or {}).items()}
        self.task.check(shifts := as_shifts(options.get("shifts")), self.cameras)
        if "recording" in options:
            self.replaying().reset_to(options["recording"])
        elif "stored" in options:
            self._restoring().load(*options["stored"])
        else:
            self.simulator.reset(seed)
        apply_shifts(shifts, self.simulator.scene, seed)
        self.task.check_painted(self.simulator.scene)
        self._steps, words = 0, {}
        if self._naming:
            self.target_text = str(self._naming.episode_target)
            self.instruction = self.task.instruction.replace(TARGET_MARK, self.target_text)
            words = {"instruction": self.instruction}
        return self.observation(), {"is_success": False, "init_hash": init_hash(self.simulator), **words}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        success = self.simulator.step(checked_action(action, self.action_space))
        self._steps += 1
        # Every step short of success costs, or a policy would be paid to put success off.
        reward = 1.0 if success else self.simulator.progress() - 1 if self.config.reward == "dense" else 0.0
        return self.observation(), reward, success, False, {"is_success": success}

    def reset_to_stored(self, stored: StoredEpisode, seed: int, shifts: Sequence[Shift] = ()) -> None:
        """Into a demonstration's first state. The seed is for the shifts."""
        try:
            self.reset(seed=seed, options={"shifts": shifts, "stored": (stored.model_file, stored.states[0])})
        except InputError as error:
            raise InputError(f"{stored.name} cannot be restored. {error}") from error

    def restore(self, state: np.ndarray, action: np.ndarray | None = None) -> bool:
        """Like `step`, into a stored state (see `Restorable.restore`)."""
        self._steps += 1
        return self._restoring().restore(state, action)

    def _restoring(self) -> Restorable:
        if self.restorable is None:
            raise InputError(f"{self.task.name} cannot start from a stored state. Reset it with a seed.")
        return self.restorable

    def capture(self, channels: Collection[str], cameras: Sequence[str] = (), size: ImageSize | None = None) -> Frame:
        """Render these channels now, each (cameras, H, W, ...). The cameras and the size are by default the env's."""
        cameras = cameras or self.cameras
        shape = self.config.image_shape if size is None else (size, size) if isinstance(size, int) else size
        frame = self.simulator.capture(cameras, shape, list(channels)) if channels else {}
        if "image" in frame and (appearance := self.simulator.scene.appearance).filters:
            frame["image"] = appearance.filtered(frame["image"], cameras, self._steps)
        return frame

    def replaying(self) -> Replaying:
        if not isinstance(self.simulator, Replaying):
            raise InputError(f"{self.task.name} has no stored demonstrations of its own. Collect them live.")
        return self.simulator

    def expert_action(self) -> np.ndarray:
        return self.from_delta(self.simulator.expert()).astype(np.float32)

    def expert_delta(self) -> np.ndarray:
        """The expert's action before `controller=` applies: on the built-in tasks a delta. Add noise to this one."""
        return self.simulator.expert().astype(np.float32)

    def from_delta(self, delta: np.ndarray) -> np.ndarray:
        """The action that does, from the present state, what this one would as an `expert_delta`."""
        return self.controllable.from_expert(delta) if self.controllable else delta

    def render(self) -> Any:
        """The cameras' raw images, side by side."""
        if self.render_mode is None:
            gym.logger.warn('render() returns None without a mode: pass render_mode="rgb_array" to gym.make.')
            return None
        height, width = self.config.image_shape
        zoom = max(RENDER_SIZE / height, 1)
        images = self.capture(["image"], size=(round(height * zoom), round(width * zoom)))["image"]
        return np.concatenate(images, axis=1)

    def close(self) -> None:
        self.simulator.close()

    def observation(self) -> dict[str, np.ndarray]:
        """What `reset` or `step` would return in the simulator's present state."""
        return to_observation(self.capture(self.channels), self.cameras) | self.simulator.proprioception()


def checked_action(action: Any, space: gym.Space) -> np.ndarray:
    """An action as float64. Values out of range pass, for the controller to clip."""
    try:
        values = np.asarray(action, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"An action must be an array of numbers in {space}: {error}") from error
    if values.shape != space.shape:
        raise InputError(f"An action must have shape {space.shape}, not {values.shape}. Valid: {space}.")
    if not np.isfinite(values).all():
        raise InputError(f"An action must be finite, not {values.tolist()}: it has NaN or inf. Valid: {space}.")
    return values
