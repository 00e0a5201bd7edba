"""Demonstrations from a task's scripted expert."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from canon_gym.datasets import robomimic
from canon_gym.datasets.robomimic import Demonstration
from canon_gym.envs.pool import map_episodes
from canon_gym.envs.task_env import IMAGE_SIZE, TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import CanonError, InputError, whole_number
from canon_gym.files import refuse_existing
from canon_gym.frames import stack
from canon_gym.ood_variants import describe
from canon_gym.progress import track
from canon_gym.seeding import Stream, stream, training_seed

NOISE = 0.2
MAX_EPISODES = 100_000
_PATIENCE = 20
"""Failures in a row before giving up."""


def collect(
    env_id: str,
    out: Path,
    episodes: int = 100,
    *,
    seed: int = 0,
    noise: float = NOISE,
    cameras: Sequence[str] | None = None,
    image_size: int = IMAGE_SIZE,
    renderer: str | None = None,
) -> int:
    """Write `episodes` successful demonstrations, and return how many attempts failed and were dropped.

    Each episode's actions get Gaussian noise, of a deviation drawn up to `noise`, so that the data shows how
    to recover. Scenes come from seeds that no evaluation uses.
    """
    task, variants = lookup(env_id)
    if len(variants) > 1:
        raise InputError(f"Demonstrations come from one variant. For training, that is {task.env_id('ID')}.")
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    if not 0 <= noise <= 1:
        raise InputError(f"noise must be from 0 to 1, not {noise}.")
    refuse_existing(out)
    shifts, failed = task.presets[variants[0]], 0

    def make() -> TaskEnv:
        channels = ("image", "labels", "depth")
        return TaskEnv(task, channels=channels, cameras=cameras, image_size=image_size, renderer=renderer)

    def play(env: TaskEnv, scene: int) -> Demonstration | None:
        rng = stream(scene, Stream.EXPLORATION)
        deviation, steps = noise * rng.random(), []
        observation, _ = env.reset(seed=scene, options={"shifts": shifts})
        for _ in range(task.horizon):
            intended = env.expert_action()
            action = np.clip(intended + deviation * rng.standard_normal(intended.shape), -1, 1)
            step = {f"obs/{key}": values for key, values in observation.items()}
            step |= {"states": env.simulator.snapshot(), "actions": action, "expert_actions": intended}
            observation, reward, success, _, _ = env.step(action)
            steps.append({**step, "rewards": reward, "dones": int(success)})
            if success:
                return Demonstration(stack(steps), {"seed": scene, **env.simulator.episode_attributes()})
        return None

    def successes(attempts: Iterator[Demonstration | None]) -> Iterator[Demonstration]:
        nonlocal failed
        for _ in track(range(episodes), "Collecting"):
            before = failed
            while (demonstration := next(attempts)) is None:
                failed += 1
                if failed - before == _PATIENCE:
                    raise CanonError(f"The expert failed {_PATIENCE} times in a row. Lower the noise from {noise}.")
            yield demonstration

    with closing(make()) as env:
        env_args = env.simulator.dataset_arguments()
        about = {
            "env_id": env_id,
            "shifts": [describe(shift) for shift in shifts],
            "cameras": env.cameras,
            "image_size": env.image_size,
            "renderer": env.renderer,
            "seed": seed,
            "noise": noise,
            "versions": task.versions(),
        }
    with closing(map_episodes(task, make, play, (training_seed(seed, index) for index in count()))) as attempts:
        robomimic.write(out, successes(attempts), env_args, about)
    return failed
