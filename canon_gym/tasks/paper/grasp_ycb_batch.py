"""CanonGraspYCB as one batch of ManiSkill's own. Observations, rewards and flags are tensors on its device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from canon_gym.config import EnvConfig
from canon_gym.envs.maniskill.library import quiet_steps
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of, whole_number
from canon_gym.frames import Array, to_observation
from canon_gym.ood_variants import Clutter, Recolor, Shift, apply_shifts
from canon_gym.seeding import EVALUATION_SEEDS
from canon_gym.tasks.paper.grasp_ycb import make


class GraspYCBBatch(VectorEnv):
    """A seed gives the scene that it gives a single env. What follows differs, since PhysX on a GPU does.

    `canonicalizer(frame, slots, first)` turns frames with the channels `reads` into images of `colours` channels.
    """

    def __init__(
        self,
        task: Task,
        num_envs: int,
        shifts: Sequence[Shift],
        canonicalizer: Callable[..., Array],
        *,
        reads: Sequence[str],
        colours: int,
        config: EnvConfig,
        max_episode_steps: int,
        render_mode: None = None,
    ) -> None:
        if others := [shift for shift in shifts if type(shift) not in (Clutter, Recolor)]:
            raise InputError(f'A GPU batch is built once, for Recolor and Clutter. For {others}, use backend="cpu".')
        if render_mode is not None:
            raise InputError('A GPU batch has no render(). Its view="rgb" gives the raw images.')
        if config.proprio != EnvConfig().proprio:
            raise InputError('A GPU batch gives `state` alone. For another proprio, use backend="cpu".')
        self.cameras = cameras = tuple(one_of("camera", camera, task.cameras) for camera in config.cameras)
        self._shape, self._dense = config.image_shape, config.reward == "dense"
        self.num_envs, self.task, self.instruction = num_envs, task, task.instruction
        self._shifts, self._canonicalizer, self._reads, self._horizon = shifts, canonicalizer, reads, max_episode_steps

        props = [prop for shift in shifts if isinstance(shift, Clutter) for prop in shift.props()]
        self.world = world = make(num_envs, "cuda", tuple(sorted(props, key=lambda prop: prop.name)))
        # This imports ManiSkill, which `make` has now checked and loaded.
        from canon_gym.envs.maniskill.cameras import Cameras
        from canon_gym.envs.maniskill.scene import ManiSkillScene

        distractors = [actor.name for actor in world.distractors]
        self._scenes = [ManiSkillScene(world, task, index, distractors) for index in range(num_envs)]
        self._rig = Cameras(world, self._scenes[0].roles.parts, self._scenes[0].lenses)
        self._streams = [np_random()[0] for _ in range(num_envs)]
        self._ended: torch.Tensor | None = None

        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "physics": world.backend.sim_backend}
        image = spaces.Box(0, 255, (*self._shape, colours), np.uint8)
        state = spaces.Box(-10, 10, world.proprioception().shape[1:], np.float32)
        self.single_observation_space = spaces.Dict({**{f"{c}_image": image for c in cameras}, "state": state})
        self.single_action_space = spaces.Box(-1, 1, world.single_action_space.shape, np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """As in Gymnasium's vector envs, `seed` is one for each env, or the first of a count."""
        if options:
            raise InputError(f'A GPU batch takes no options at reset. For {list(options)}, use backend="cpu".')
        if seed is not None:
            seeds = list(seed) if np.iterable(seed) else [seed + row for row in range(self.num_envs)]
            if len(seeds) != self.num_envs:
                raise InputError(f"Give one seed, or one for each of the {self.num_envs} envs, not {len(seeds)}.")
            seeds = [whole_number("seed", each, 0, 2**64) for each in seeds]
            self._streams = [np_random(each)[0] for each in seeds]
        self._start(list(range(self.num_envs)), None if seed is None else seeds)
        self._ended = torch.zeros(self.num_envs, dtype=torch.bool, device=self.world.device)
        return self._observation(~self._ended), self._info(self._ended.clone())

    def step(self, actions: Any) -> Any:
        if self._ended is None:
            raise InputError("Call reset before step.")
        actions = torch.as_tensor(actions, dtype=torch.float32, device=self.world.device)
        if actions.shape != self.action_space.shape or not actions.isfinite().all():
            raise InputError(f"Actions must be finite, and of shape {self.action_space.shape}. Got: {actions}")
        first = self._ended
        with quiet_steps():
            success = self.world.step(actions)[2] & ~first
        rewards = torch.where(success, 1.0, (self.world.progress() - 1) * ~first if self._dense else 0.0)
        if rows := first.nonzero().flatten().tolist():
            self._start(rows)
        truncated = self.world.elapsed_steps >= self._horizon
        self._ended = success | truncated
        return self._observation(first), rewards, success.clone(), truncated, self._info(success)

    def close_extras(self, **kwargs: Any) -> None:
        self.world.close()

    def _start(self, rows: list[int], seeds: list[int] | None = None) -> None:
        seeds = seeds or [int(self._streams[row].integers(EVALUATION_SEEDS, 2**63)) for row in rows]
        self.world.start(rows, seeds)
        # The paint stays on: it is the same in every episode, and a GPU batch cannot swap meshes once it has rendered.
        for row, seed in zip(rows, seeds, strict=True):
            scene = self._scenes[row]
            scene.restore()
            apply_shifts(self._shifts, scene, seed)
            scene.dress(scene.appearance.layers()[0][1])
        self.world.stand([sorted(scene.props, key=lambda placed: placed.prop.name) for scene in self._scenes])

    def _observation(self, first: torch.Tensor) -> dict[str, torch.Tensor]:
        frame = self._rig.capture(self.cameras, self._shape, self._reads)
        images = self._canonicalizer(frame, range(self.num_envs), first.tolist())
        return {**to_observation({"image": images}, self.cameras, axis=1), "state": self.world.proprioception()}

    def _info(self, success: torch.Tensor) -> dict[str, Any]:
        return {"is_success": success, "_is_success": torch.ones_like(success), "physics": self.metadata["physics"]}
