"""The view wrappers, single and vector."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from canon_gym.envs.task_env import TaskEnv, channel_space
from canon_gym.errors import InputError
from canon_gym.frames import ROLES, Frame, stack
from canon_gym.perception.canonicalizer import CAMERA, Canonicalizer
from canon_gym.perception.source import ORACLE
from canon_gym.views import Palette
from canon_gym.wrappers.images import chosen_keys, entries, image_shapes, rewritten
from canon_gym.wrappers.scene_source import scene_source, with_names

Capture = Callable[..., Sequence[Frame]]
"""`TaskEnv.capture` of each slot."""
_CHANNELS = ("image", "labels", "depth")
_PASS_BYTES = 2**22
"""Of images that are perceived at a time. Those of a larger batch would fall out of the cache at every stage."""


def _image_keys(space: gym.Space, base: Any, keys: str | Sequence[str] | None) -> dict[str, str]:
    """By camera, the entry that shows the view."""
    if isinstance(base, TaskEnv):
        if keys is not None:
            raise InputError("A canon_gym env shows the view in every camera. Choose those with cameras=, not keys=.")
        return {camera: f"{camera}_image" for camera in base.cameras}
    found = {key: shape for key, shape in image_shapes(space).items() if shape[2:] == (3,)}
    named = [key for key in found if key.endswith("_image") and "/" not in key]
    chosen = (named or list(found)) if keys is None else chosen_keys(keys, found)
    return {key.removesuffix("_image") or CAMERA: key for key in chosen}


class _Rewriter:
    """Replaces the cameras' entries in batches of observations. The simulator's truth is passed on only by request."""

    def __init__(
        self,
        space: gym.Space,
        base: Any,
        view: str | Canonicalizer,
        keys: str | Sequence[str] | None = None,
        channels: str | Sequence[str] = (),
        **options: Any,
    ) -> None:
        ours, boxes = isinstance(base, TaskEnv), dict(entries(space))
        plain = base is not None and not ours
        # A plain MuJoCo env is no scene that a segmenter knows by name, so only the oracle gets its task.
        oracle = plain and ORACLE in (options.get("masks"), options.get("depth"))
        self._shown = _image_keys(space, base, keys)
        if not self._shown or not all(self._present(camera, _CHANNELS, boxes) for camera in self._shown):
            raise InputError(
                f"Canonicalize found no uint8 image of shape (H, W, 3) in {space}. Wrap the env before its "
                "images are scaled, stacked or transposed."
            )
        if not isinstance(view, Canonicalizer):
            view = Canonicalizer(view, cameras=list(self._shown), task=base.task if ours or oracle else None, **options)
        self.canonicalizer = view = view.showing(view.view_name, channels) if channels else view
        self._raw = {camera: self._present(camera, (*_CHANNELS, *view.reads), boxes) for camera in self._shown}
        if set(view.cameras) != set(self._raw):
            raise InputError(f"This Canonicalizer has the cameras {list(view.cameras)}, and the env {list(self._raw)}.")
        self._given = [channel for channel in view.reads if all(channel in raw for raw in self._raw.values())]
        self.missing = [channel for channel in view.reads if channel not in self._given]
        if self.missing and plain:
            base.adopt(space)
        elif self.missing and not ours:
            names = "Pass your own model, or for a plain MuJoCo env its robot= and target="
            cure = f'so "sim" cannot serve. {names}' if self.missing[0] in _CHANNELS else "so leave that out"
            raise InputError(f"This env has no {self.missing} of its own, {cure}.")
        if view.needs_target_text and not ours:
            raise InputError("Only a canon_gym env names its episode's target. Write the words out in prompts.")
        if view.channels and not isinstance(space, spaces.Dict):
            raise InputError(f"channels need a Dict observation, not {space}. Wrap the env so that it has one.")

        sizes = {camera: boxes[next(iter(raw.values()))].shape[:2] for camera, raw in self._raw.items()}
        # Images of one size go through perception together. The copies share their models.
        self._groups = []
        for size in dict.fromkeys(sizes.values()):
            self._groups.append(group := copy.copy(view))
            group.cameras = tuple(camera for camera in view.cameras if sizes[camera] == size)
        self._boxes: dict[str, spaces.Box] = {}
        roles = view.task.roles if view.task else ROLES
        for camera, size in sizes.items():
            self._boxes[self._shown[camera]] = spaces.Box(0, 255, (*size, view.view.channels), np.uint8)
            self._boxes |= {self._key(camera, c): channel_space(c, size, roles) for c in view.channels}
        self.space = self._with(space, self._boxes, spaces.Dict)

    def _key(self, camera: str, channel: str) -> str:
        return self._shown[camera] if channel == "image" else f"{camera}_{channel}"

    def _present(self, camera: str, channels: Sequence[str], boxes: dict[str, Any]) -> dict[str, str]:
        return {channel: key for channel in channels if (key := self._key(camera, channel)) in boxes}

    def _with(self, tree: Any, shown: dict[str, Any], kind: Callable[[dict], Any] = dict) -> Any:
        dropped = {key: None for raw in self._raw.values() for key in raw.values()}
        added = {key: shown[key] for key in shown if key not in dropped}
        return rewritten({**added, **tree} if added else tree, dropped | shown, kind=kind)

    def _outputs(self, batch: dict[str, Any], slots: Sequence[int], first: Any, texts: Any, capture: Capture) -> dict:
        shown = {key: np.empty((len(slots), *box.shape), box.dtype) for key, box in self._boxes.items()}
        for canonicalizer in self._groups:
            cameras = canonicalizer.cameras
            raw = [self._raw[camera] for camera in cameras]
            truth = stack(capture(self.missing, cameras)) if self.missing else {}
            row_bytes = sum(math.prod(self._boxes[self._shown[camera]].shape) for camera in cameras)
            most = len(slots) if canonicalizer.large else max(_PASS_BYTES // row_bytes, 1)
            for rows in (slice(start, start + most) for start in range(0, len(slots), most)):
                frame = {channel: np.stack([batch[keys[channel]][rows] for keys in raw], 1) for channel in self._given}
                frame |= {key: values[rows] for key, values in truth.items()}
                seen = canonicalizer.perceive(frame, slots[rows], first[rows], texts[rows])
                for channel, values in canonicalizer.outputs(seen).items():
                    for index, camera in enumerate(cameras):
                        shown[self._key(camera, channel)][rows] = values[:, index]
        return shown

    def __call__(self, batch: Any, slots: Sequence[int], first: Any, texts: Any, capture: Capture) -> Any:
        """`texts` has what each slot's episode calls its target, or None where no prompt needs that."""
        return self._with(batch, self._outputs(dict(entries(batch)), slots, first, texts, capture))

    def single(self, observation: Any, slot: int, first: bool, text: str | None, env: Any) -> Any:
        found = dict(entries(observation))
        batch = {key: np.asarray(found[key])[None] for raw in self._raw.values() for key in raw.values()}
        shown = self._outputs(batch, [slot], [first], [text], lambda *wanted: [env.capture(*wanted)])
        return self._with(observation, {key: rows[0] for key, rows in shown.items()})


def _refuse_twice(env: Any) -> None:
    while env is not None:
        if isinstance(env, Canonicalize | VectorCanonicalize):
            if env.canonicalizer.channels:
                raise InputError("This env already has channels. Make it without, and give channels= to this wrapper.")
            raise InputError(
                f"This env already shows the view {env.canonicalizer.view_name!r}, and perception needs raw pixels. "
                'Make it with view="rgb" before wrapping it.'
            )
        env = getattr(env, "env", None)


class Canonicalize(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns an env's images into `view`. The arguments are those of `Canonicalizer`, or one ready made.

    The images are the `<camera>_image` entries. Without any, they are each uint8 Box of shape (H, W, 3): the
    observation itself, or an entry of its Dict at any depth. `keys` chooses others, as in "pixels/top".
    `channels` adds `<camera>_<channel>` entries, as in `gym.make`. `names` are those of a plain MuJoCo env's parts.
    """

    def __init__(
        self,
        env: gym.Env,
        view: str | Canonicalizer = "l0",
        masks: Any = "learned",
        depth: Any = "learned",
        palette: Palette | None = None,
        device: str = "cpu",
        prompts: Any = None,
        keys: str | Sequence[str] | None = None,
        channels: str | Sequence[str] = (),
        **names: Any,
    ) -> None:
        if isinstance(env, VectorEnv):
            raise InputError("Canonicalize wraps a single env. For a vector env, use VectorCanonicalize.")
        _refuse_twice(env)
        options = {"masks": masks, "depth": depth, "palette": palette, "device": device, "prompts": prompts}
        options["channels"] = channels
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, view=view, keys=keys, **options, **names)
        gym.Wrapper.__init__(self, env := with_names(env, names, always=True))
        self._source = scene_source(env)
        self._rewrite = _Rewriter(env.observation_space, self._source, view, keys, **options)
        self.canonicalizer, self.observation_space = self._rewrite.canonicalizer, self._rewrite.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._single(observation, True), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._single(observation, False), *rest

    def _single(self, observation: Any, first: bool) -> Any:
        text = self.get_wrapper_attr("target_text") if self.canonicalizer.needs_target_text else None
        return self._rewrite.single(observation, 0, first, text, self._source)


class VectorCanonicalize(VectorWrapper):
    """`Canonicalize` for a vector env: perception runs once per batch. All autoreset modes work."""

    def __init__(self, env: VectorEnv, view: str | Canonicalizer = "l0", *args: Any, **options: Any) -> None:
        super().__init__(env)
        options |= zip(("masks", "depth", "palette", "device"), args, strict=False)
        vector: Any = env.unwrapped
        # An asynchronous vector env keeps its sub-envs in other processes; one more, never stepped, describes them.
        spare = vector.env_fns[0]() if hasattr(vector, "env_fns") and not hasattr(vector, "envs") else None
        example = vector.envs[0] if hasattr(vector, "envs") else spare or vector
        _refuse_twice(env)
        _refuse_twice(example)
        self._rewrite = _Rewriter(env.single_observation_space, scene_source(example), view, **options)
        if spare:
            spare.close()
        self.canonicalizer = self._rewrite.canonicalizer
        self.single_observation_space = self._rewrite.space
        self.observation_space = batch_space(self._rewrite.space, env.num_envs)
        self._mode = gym.vector.AutoresetMode(env.metadata["autoreset_mode"])
        if self._rewrite.missing and self._mode == gym.vector.AutoresetMode.SAME_STEP:
            raise InputError(
                'Under same-step autoreset, give "sim" and channels to gym.make_vec, which keeps final frames.'
            )
        self._ended = np.zeros(env.num_envs, bool)
        self._texts: Sequence[str | None] = [None] * env.num_envs

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        first = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        batch, info = self.env.reset(seed=seed, options=options)
        self._ended &= ~first
        return self._batch(batch, first), info

    def step(self, actions: Any) -> Any:
        batch, rewards, terminated, truncated, info = self.env.step(actions)
        first, self._ended = self._ended, terminated | truncated
        if self._mode == gym.vector.AutoresetMode.SAME_STEP:
            first = self._ended
            for slot in np.flatnonzero(first).tolist():
                final = info["final_obs"][slot]
                info["final_obs"][slot] = self._rewrite.single(final, slot, False, self._texts[slot], None)
        return self._batch(batch, first), rewards, terminated, truncated, info

    def _batch(self, batch: Any, first: np.ndarray) -> Any:
        vector: Any = self.env.unwrapped
        if self.canonicalizer.needs_target_text:
            self._texts = vector.get_attr("target_text")
        slots = range(self.num_envs)
        return self._rewrite(batch, slots, first, self._texts, lambda *wanted: vector.call("capture", *wanted))
