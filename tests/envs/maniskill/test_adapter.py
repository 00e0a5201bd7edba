"""Users' own ManiSkill envs, through `register`."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import canon_gym
from canon_gym.config import EnvConfig
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Label
from tests.envs.maniskill import NEEDS_MANISKILL

pytestmark = NEEDS_MANISKILL


def register(name, **keywords):
    found = {"make": lambda: gym.make("PushCube-v1", render_backend="cpu")}
    found |= {"simulator": "maniskill", "target": "cube", "table": "table-workspace"}
    return canon_gym.register(**{"name": f"My{name}", "instruction": "do it", **found, **keywords})


def opened(task, **keywords):
    return closing(TaskEnv(task, EnvConfig(**keywords)))


def test_scenes_and_physics_are_maniskills_own():
    task = register("PushCube")
    assert (task.cameras, task.horizon) == (("base_camera",), 50)
    with opened(task, image_size=128) as env, closing(gym.make("PushCube-v1", render_backend="cpu")) as stock:
        env.reset(seed=3)
        stock.reset(seed=3)
        for action in np.random.default_rng(0).uniform(-1, 1, (3, 8)).astype(np.float32):
            env.step(action)
            stock.step(action)
        assert np.array_equal(env.simulator.snapshot(), stock.unwrapped.get_state()[0])


@pytest.mark.slow
def test_images_and_masks_are_maniskills_own():
    with opened(register("PushCube"), image_size=128) as env:
        env.reset(seed=3)
        ours = {channel: values[0] for channel, values in env.capture(["image", "parts"]).items()}
    with closing(gym.make("PushCube-v1", render_backend="cpu", obs_mode="rgb+segmentation")) as stock:
        theirs, world = stock.reset(seed=3)[0]["sensor_data"]["base_camera"], stock.unwrapped
        for part, actor in [(Label.TARGET, world.obj), (TABLE, world.table_scene.table)]:
            assert np.array_equal(ours["parts"] == part, theirs["segmentation"][0, ..., 0] == actor.per_scene_id)
    table = ours["parts"] == TABLE  # ManiSkill's own shader leaves the untextured meshes unlit on lavapipe.
    assert np.abs(ours["image"][table] - theirs["rgb"][0].numpy()[table].astype(int)).mean() < 1


def test_a_wrong_maniskill_registration_is_refused():
    with pytest.raises(InputError, match="Valid: table-workspace, ground, cube, goal_region"):
        register("PushCube", target="box")
    with pytest.raises(InputError, match="without wrappers"):
        register("PushCube", make=lambda: gym.Wrapper(gym.make("PushCube-v1", render_backend="cpu")))
