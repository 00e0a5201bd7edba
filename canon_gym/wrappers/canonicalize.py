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

from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError
from canon_gym.frames import Frame, stack
from canon_gym.perception.canonicalizer import CAMERA, Canonicalizer
from canon_gym.views import Palette
from canon_gym.wrappers.images import chosen_keys, entries, image_shapes, rewritten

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
    """Replaces the cameras' entries in batches of observations. The simulator's truth is never passed on."""

    def __init__(
        self,
        space: gym.Space,
        base: Any,
        view: str | Canonicalizer,
        keys: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        ours, boxes = isinstance(base, TaskEnv), dict(entries(space))
        self._shown = _image_keys(space, base, keys)
        self._raw = {
            camera: {c: key for c in _CHANNELS if (key := shown if c == "image" else f"{camera}_{c}") in boxes}
            for camera, shown in self._shown.items()
        }
        if not self._raw or not all(self._raw.values()):
            raise InputError(
                f"Canonicalize found no uint8 image of shape (H, W, 3) in {space}. Wrap the env before its "
                "images are scaled, stacked or transposed."
            )
        if not isinstance(view, Canonicalizer):
            view = Canonicalizer(view, cameras=list(self._raw), task=base.task if ours else None, **options)
        if set(view.cameras) != set(self._raw):
            raise InputError(f"This Canonicalizer has the cameras {list(view.cameras)}, and the env {list(self._raw)}.")
        self.canonicalizer = view
        self._given = [channel for channel in view.reads if all(channel in raw for raw in self._raw.values())]
        self.missing = [channel for channel in view.reads if channel not in self._given]
        if self.missing and not ours:
            raise InputError(f'This env has no {self.missing} of its own, so "sim" cannot serve. Pass your own model.')

        sizes = {camera: boxes[next(iter(raw.values()))].shape[:2] for camera, raw in self._raw.items()}
        # Images of one size go through perception together. The copies share their models.
        self._groups = []
        for size in dict.fromkeys(sizes.values()):
            self._groups.append(group := copy.copy(view))
            group.cameras = tuple(camera for camera in view.cameras if sizes[camera] == size)
        self._shapes = {camera: (*size, view.view.channels) for camera, size in sizes.items()}
        images = {camera: spaces.Box(0, 255, shape, np.uint8) for camera, shape in self._shapes.items()}
        self.space = self._with(space, images, spaces.Dict)

    def _with(self, tree: Any, images: dict[str, Any], kind: Callable[[dict], Any] = dict) -> Any:
        new = {key: None for raw in self._raw.values() for key in raw.values()}
        shown = {self._shown[camera]: image for camera, image in images.items()}
        # An env of ours that draws only the truth has no entry for an image.
        added = {key: shown[key] for key in shown if key not in new}
        return rewritten({**added, **tree} if added else tree, new | shown, kind=kind)

    def _images(
        self, batch: dict[str, Any], slots: Sequence[int], first: Any, capture: Callable[..., Sequence[Frame]]
    ) -> dict[str, np.ndarray]:
        images: dict[str, np.ndarray] = {}
        for canonicalizer in self._groups:
            raw = [self._raw[camera] for camera in canonicalizer.cameras]
            truth = stack(capture(self.missing, canonicalizer.cameras)) if self.missing else {}
            shapes = [self._shapes[camera] for camera in canonicalizer.cameras]
            shown = [np.empty((len(slots), *shape), np.uint8) for shape in shapes]
            most = len(slots) if canonicalizer.large else max(_PASS_BYTES // sum(map(math.prod, shapes)), 1)
            for rows in (slice(start, start + most) for start in range(0, len(slots), most)):
                frame = {channel: np.stack([batch[keys[channel]][rows] for keys in raw], 1) for channel in self._given}
                drawn = canonicalizer(
                    frame | {key: values[rows] for key, values in truth.items()}, slots[rows], first[rows]
                )
                for index, whole in enumerate(shown):
                    whole[rows] = drawn[:, index]
            images |= zip(canonicalizer.cameras, shown, strict=True)
        return images

    def __call__(self, batch: Any, slots: Sequence[int], first: Any, capture: Callable[..., Sequence[Frame]]) -> Any:
        return self._with(batch, self._images(dict(entries(batch)), slots, first, capture))

    def single(self, observation: Any, slot: int, first: bool, env: Any) -> Any:
        found = dict(entries(observation))
        batch = {key: np.asarray(found[key])[None] for raw in self._raw.values() for key in raw.values()}
        images = self._images(batch, [slot], [first], lambda *wanted: [env.capture(*wanted)])
        return self._with(observation, {camera: rows[0] for camera, rows in images.items()})


def _refuse_twice(env: Any) -> None:
    while env is not None:
        if isinstance(env, Canonicalize | VectorCanonicalize):
            raise InputError(
                f"This env already shows the view {env.canonicalizer.view_name!r}, and perception needs raw pixels. "
                'Make it with view="rgb" before wrapping it.'
            )
        env = getattr(env, "env", None)


class Canonicalize(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns an env's images into `view`. The arguments are those of `Canonicalizer`, or one ready made.

    The images are the `<camera>_image` entries. Without any, they are each uint8 Box of shape (H, W, 3): the
    observation itself, or an entry of its Dict at any depth. `keys` chooses others, as in "pixels/top".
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
    ) -> None:
        if isinstance(env, VectorEnv):
            raise InputError("Canonicalize wraps a single env. For a vector env, use VectorCanonicalize.")
        _refuse_twice(env)
        options = {"masks": masks, "depth": depth, "palette": palette, "device": device, "prompts": prompts}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, view=view, keys=keys, **options)
        gym.Wrapper.__init__(self, env)
        self._rewrite = _Rewriter(env.observation_space, env.unwrapped, view, keys, **options)
        self.canonicalizer, self.observation_space = self._rewrite.canonicalizer, self._rewrite.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._rewrite.single(observation, 0, True, self.unwrapped), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._rewrite.single(observation, 0, False, self.unwrapped), *rest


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
        self._rewrite = _Rewriter(env.single_observation_space, example.unwrapped, view, **options)
        if spare:
            spare.close()
        self.canonicalizer = self._rewrite.canonicalizer
        self.single_observation_space = self._rewrite.space
        self.observation_space = batch_space(self._rewrite.space, env.num_envs)
        self._mode = gym.vector.AutoresetMode(env.metadata["autoreset_mode"])
        if self._rewrite.missing and self._mode == gym.vector.AutoresetMode.SAME_STEP:
            raise InputError('Under same-step autoreset, give "sim" to gym.make_vec itself, which keeps final frames.')
        self._ended = np.zeros(env.num_envs, bool)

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
                info["final_obs"][slot] = self._rewrite.single(info["final_obs"][slot], slot, False, None)
        return self._batch(batch, first), rewards, terminated, truncated, info

    def _batch(self, batch: Any, first: np.ndarray) -> Any:
        vector: Any = self.env.unwrapped
        return self._rewrite(batch, range(self.num_envs), first, lambda *wanted: vector.call("capture", *wanted))
