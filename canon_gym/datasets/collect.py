"""Demonstrations from a task's scripted expert."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig, ImageSize
from canon_gym.datasets import robomimic, rows
from canon_gym.datasets.robomimic import Demonstration
from canon_gym.envs.pool import map_episodes
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.files import StrPath, as_path, reserves_out
from canon_gym.frames import stack
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.progress import track
from canon_gym.seeding import Stream, stream, training_seed

NOISE = 0.2
MAX_EPISODES = 100_000
_PATIENCE = 20
"""Failures in a row before giving up."""


@reserves_out()
def collect(
    env_id: str,
    out: StrPath,
    episodes: int = 100,
    *,
    seed: int = 0,
    noise: float = NOISE,
    cameras: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    renderer: str | None = None,
    stored: StrPath | None = None,
    shifts: Shift | Iterable[Shift] | None = None,
    controller: Mapping[str, Any] | None = None,
) -> tuple[int, int]:
    """Write `episodes` successful demonstrations. Return how many were written, and how many failed and were dropped.

    Each episode's actions get Gaussian noise, of a deviation sampled up to `noise`, so that the data shows how
    to recover. Scenes come from seeds that no evaluation uses. With `stored`, the root of a dataset in the
    simulator's own format, its episodes are replayed instead, without noise, until they run out.
    `shifts` follow the preset's. Factors among them are sampled anew each episode, as domain randomization.
    `controller` is as in `gym.make`. The noise is added to a delta, which is then put in that controller's terms.
    """
    task, variants = lookup(env_id)
    if len(variants) > 1:
        raise InputError(f"Demonstrations come from one variant. For training, that is {task.env_id('ID')}.")
    task.require_expert()
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    if not 0 <= noise <= 1:
        raise InputError(f"noise must be from 0 to 1, not {noise}.")
    stored = None if stored is None else as_path(stored)
    appearance, noise, written, failed = task.presets[variants[0]] + as_shifts(shifts), 0 if stored else noise, 0, 0

    config = EnvConfig(
        cameras=cameras, image_size=image_size, renderer=renderer, controller=controller, proprio="robomimic"
    )
    make = partial(TaskEnv, task, config, rows.CHANNELS)

    def roll_out(env: TaskEnv, index: int) -> Demonstration | None:
        scene = training_seed(seed, index)
        origin = {"recording": recordings[index]} if stored else {}
        rng = stream(scene, Stream.EXPLORATION)
        deviation, steps = noise * rng.random(), []
        limits = env.controllable.expert_bounds if env.controllable else (env.action_space.low, env.action_space.high)
        observation, _ = env.reset(seed=scene, options={"shifts": appearance, **origin})
        for _ in range(task.horizon):
            delta = env.expert_delta()
            intended = env.from_delta(delta).astype(np.float32)
            action = env.from_delta(np.clip(delta + deviation * rng.standard_normal(delta.shape), *limits))
            step = rows.row(env, observation)
            step |= {"states": env.simulator.snapshot(), "actions": action, "expert_actions": intended}
            observation, reward, success, _, _ = env.step(action)
            steps.append({**step, "rewards": reward, "dones": int(success)})
            if success:
                source = {"recording": str(recordings[index].relative_to(stored))} if stored else {"seed": scene}
                return Demonstration(stack(steps), {**source, **rows.attributes(env)})
        return None

    def successes(attempts: Iterator[Demonstration | None]) -> Iterator[Demonstration]:
        nonlocal written, failed
        for _ in track(range(episodes), "Collecting"):
            before = failed
            for demonstration in attempts:
                if demonstration:
                    written += 1
                    yield demonstration
                    break
                failed += 1
                if failed - before == _PATIENCE:
                    raise CanonError(f"The expert failed {_PATIENCE} times in a row, at a noise of {noise}.")
        if not written:
            raise CanonError(f"None of the {failed} demonstrations under {stored} succeeds when it is replayed.")

    with closing(make()) as env:
        recordings = env.replaying().recordings(stored) if stored else []
        env_args = env.simulator.dataset_arguments()
        about = rows.about(env, env_id, appearance) | {"seed": seed, "noise": noise}
    with closing(map_episodes(task, make, roll_out, range(len(recordings)) if stored else count())) as attempts:
        robomimic.write(out, successes(attempts), env_args, about)
    return written, failed
