"""Render stored demonstrations again from their simulator states. Replaying the actions would drift."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from canon_gym.config import EnvConfig, ImageSize
from canon_gym.datasets import robomimic, rows
from canon_gym.datasets.origin import open_origin
from canon_gym.datasets.robomimic import Demonstration
from canon_gym.envs.pool import map_episodes
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError
from canon_gym.files import as_path, reserves_out
from canon_gym.frames import from_observation, stack, to_observation
from canon_gym.ood_variants import Shift, as_shifts
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.progress import track
from canon_gym.seeding import training_seed


@reserves_out()
def convert(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    env_id: str | None = None,
    *,
    view: str = "rgb",
    masks: Any = "learned",
    depth: Any = "learned",
    prompts: Any = None,
    shifts: Shift | Iterable[Shift] | None = None,
    cameras: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    renderer: str | None = None,
    controller: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """Write the demonstrations of `data`, with their names and splits, to the new file `out`. Return its `about`.

    Args:
        data: A file of robomimic's, of LIBERO's or of robosuite's collection script, or a `DataCollectionWrapper`'s
            folder.
        env_id: The variant to render, such as "CanonLift-OOD2". By default ID, or that of a file of canon_gym's.
        view: With "rgb", true labels and depth are stored too, and training can render any view from the file.
        masks, depth, prompts, shifts, device: As in `gym.make`.
        cameras, image_size, renderer: As in `gym.make`. By default, a file of canon_gym's keeps its own.
        controller: The settings that the actions are meant for, where `data` records none or the wrong ones.
    """
    data = as_path(data)
    origin = open_origin(data, env_id, controller)
    env_id = env_id or origin.env_id
    (task, variants), (recorded, _) = lookup(env_id), lookup(origin.env_id)
    if len(variants) > 1 or task.scene != recorded.scene:
        raise InputError(f"{data} is rendered in one variant of its own scene, such as {origin.env_id}; not {env_id}.")
    appearance = task.presets[variants[0]] + as_shifts(shifts)
    chosen: dict[str, Any] = {"cameras": cameras, "image_size": image_size, "renderer": renderer}
    chosen = {key: origin.about.get(key) if value is None else value for key, value in chosen.items()}
    make = partial(TaskEnv, task, EnvConfig(**chosen, controller=origin.controller, proprio="robomimic"))

    with closing(make()) as env:
        env_args, about = env.simulator.dataset_arguments(), rows.about(env, env_id, appearance) | {"source": data.name}
        canonicalizer = Canonicalizer(
            view, masks, depth, prompts=prompts, cameras=env.cameras, task=task, device=device
        )
    if view != "rgb":
        about |= canonicalizer.describe(env.config.image_shape)

    def render(env: TaskEnv, item: tuple[int, Demonstration]) -> Demonstration:
        index, stored = item
        # The seed places the distractors. A demonstration of our own gets those that its live episode would.
        seed = stored.attributes.get("seed") if origin.about else None
        try:
            return _rerender(env, stored, training_seed(0, index) if seed is None else int(seed), appearance)
        except InputError as error:
            raise InputError(f"{stored.name} of {data} cannot be converted. {error}") from error

    def viewed(rendered: Iterable[Demonstration]) -> Iterator[Demonstration]:
        prefixes = [f"obs/{camera}" for camera in canonicalizer.cameras]
        for demonstration in track(rendered, "Converting", len(origin.names)):
            if view != "rgb":
                arrays = demonstration.arrays
                frame = from_observation(arrays, prefixes, canonicalizer.reads, axis=1)
                for key in to_observation(frame, prefixes, axis=1):
                    del arrays[key]
                images = canonicalizer.episode(frame, demonstration.attributes.get("target_text"))
                arrays |= to_observation({"image": images}, prefixes, axis=1)
            yield demonstration

    channels = rows.CHANNELS if view == "rgb" else canonicalizer.reads
    with closing(map_episodes(task, lambda: make(channels), render, enumerate(origin.demonstrations))) as rendered:
        robomimic.write(out, viewed(rendered), env_args, about, origin.splits)
    return about


def _rerender(env: TaskEnv, stored: Demonstration, seed: int, shifts: tuple[Shift, ...]) -> Demonstration:
    _check_arrays(env, stored)
    states, actions = stored.arrays["states"], stored.arrays["actions"]
    observation, _ = env.reset(
        seed=seed, options={"shifts": shifts, "stored": (stored.attributes["model_file"], states[0])}
    )
    steps: list[dict[str, np.ndarray]] = []
    successes, fitting = [], 0
    for state, action in zip(states, actions, strict=True):
        if steps:
            successes.append(env.restore(state, actions[len(steps) - 1]))
            observation = env.observation()
        steps.append(rows.row(env, observation))
        fitting += not env.controllable or env.controllable.fits(action)
    if fitting < len(actions) / 2:
        raise InputError(
            f"Its actions, such as {actions[0].round(2).tolist()}, do not fit its controller, "
            f"{env.config.controller or 'the default'}. Give the right one as controller: absolute poses under "
            'robosuite 1.4 are {"control_delta": false}.'
        )
    # A step's outcome is the next state. No state follows the last action, so that one is executed.
    done = np.array([*successes, env.simulator.step(actions[-1])], int)
    outcomes = {"rewards": done.astype(float), "dones": np.append(done[:-1], 1)}
    attributes = {key: value for key, value in stored.attributes.items() if key == "seed"}
    attributes |= rows.attributes(env)
    return Demonstration(outcomes | stored.arrays | stack(steps), attributes, stored.name)


def _check_arrays(env: TaskEnv, stored: Demonstration) -> None:
    if not isinstance(stored.attributes.get("model_file"), str):
        raise InputError("It has no model_file, and the states alone do not give the size and place of its objects.")
    steps, action = len(stored.arrays["actions"]), env.action_space.shape
    widths = {"actions": action, "expert_actions": action, "states": env.simulator.snapshot().shape}
    for key, values in stored.arrays.items():
        wanted = (max(steps, 1), *widths.get(key, values.shape[1:]))
        if values.shape != wanted:
            raise InputError(f"Its {key} have shape {values.shape}, where {env.task.name} needs {wanted}.")
        if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
            raise InputError(f"Its {key} are not all finite numbers.")
    # A state begins with the simulator's clock, which some tools leave at zero.
    period = float(np.median(np.diff(stored.arrays["states"][:, 0]))) if steps > 1 else 0
    if period > 0 and abs(period - 1 / env.simulator.control_rate) > 0.0021:  # robosuite drops part of a substep.
        raise InputError(
            f"Its states are {period:.3f} s apart, which is not a control_freq of {env.simulator.control_rate}. "
            "Give its settings, with the right control_freq among them, as controller."
        )
