"""LIBERO's demonstration files. None of the published ones can be had in a test, so these are recorded as they were:
by its env under robosuite's `DataCollectionWrapper`, and then laid out as its `create_dataset.py` does."""

import json
import shutil

import h5py
import numpy as np
import pytest

from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.recorder import Recording
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.errors import InputError
from canon_gym.frames import Label
from tests.envs.libero.stock import WAIT, rendering, stock_env, stock_task
from tests.support import cli

pytestmark = pytest.mark.libero

TASK, SIZE = "CanonLibero/90-20", 96


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The file, and stock's upright image of each of its states. The stove is turned on at the end."""
    folder, (task, _) = tmp_path_factory.mktemp("libero"), stock_task(TASK)
    stock = stock_env(TASK, SIZE, ignore_done=True, hard_reset=False)
    with contained_robosuite() as robosuite, rendering(False):
        from robosuite.wrappers import DataCollectionWrapper

        stock.seed(3)
        env = DataCollectionWrapper(stock.env, str(folder / "raw"))
        env.reset()
        for step in range(12):
            if step == 10:
                env.sim.data.set_joint_qpos("flat_stove_1_button", 1.0)
            env.step(np.add(WAIT, [0.5, 0.3, -0.5, 0, 0, 0.2, 0]))
        env._flush()
        controller = robosuite.load_controller_config(default_controller="OSC_POSE")
    (demonstration,) = Recording(folder / "raw").demonstrations()
    states, actions = (demonstration.arrays[key][5:] for key in ("states", "actions"))
    images = np.array([stock.regenerate_obs_from_state(state)["agentview_image"][::-1] for state in states])
    stock.close()

    bddl, path = f"libero/libero/bddl_files/{task.problem_folder}/{task.bddl_file}", folder / f"{task.name}_demo.hdf5"
    keywords = {"robots": ["Panda"], "controller_configs": controller, "bddl_file_name": bddl, "control_freq": 20}
    arguments = {"type": 1, "env_name": type(env.env).__name__, "bddl_file": bddl, "env_kwargs": keywords}
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs.update(
            {"bddl_file_name": bddl, "env_args": json.dumps(arguments), "env_name": arguments["env_name"]}
        )
        last = (np.arange(len(states)) == len(states) - 1).astype(np.uint8)
        demo = data.create_group("demo_0")
        demo.update({"states": states, "actions": actions, "rewards": last, "dones": last})
        demo["obs/agentview_rgb"] = images[:, ::-1]
        demo.attrs.update({"model_file": demonstration.attributes["model_file"], "init_state": states[0]})
    return path, images


def images_of(path):
    return next(Dataset(path).read(["obs/agentview_image"]))["obs/agentview_image"]


def test_a_demonstration_is_rendered_again_with_its_own_fixtures_and_in_any_view(recorded, tmp_path):
    path, images = recorded
    about = convert(path, tmp_path / "rgb.hdf5", image_size=SIZE)
    assert about["env_id"] == f"{TASK}-ID"
    assert "libero_assets_sha256" in about["versions"]
    errors = np.abs(images_of(tmp_path / "rgb.hdf5").astype(int) - images)
    assert errors.mean() <= 2
    assert (errors.max(axis=-1) > 40).mean(axis=(1, 2)).max() < 0.002, "the stove or its burner is amiss"
    (arrays,) = Dataset(tmp_path / "rgb.hdf5").read(["obs/agentview_labels", "obs/state"])
    assert (arrays["obs/agentview_labels"] == Label.TARGET).any(axis=(1, 2)).all()

    convert(path, tmp_path / "l0.hdf5", image_size=SIZE, view="l0", masks="sim")
    assert len(np.unique(images_of(tmp_path / "l0.hdf5").reshape(-1, 3), axis=0)) == 4
    words = ["convert", path, "--out", tmp_path / "random.hdf5", "--image-size", SIZE, "--shift", "table-texture=1"]
    assert "presets" not in cli(*words).stdout
    assert np.abs(images_of(tmp_path / "random.hdf5").astype(int) - images).mean() > 10


def test_a_file_that_names_no_task_needs_an_id_and_the_wrong_one_is_refused(recorded, tmp_path):
    shutil.copy(recorded[0], path := tmp_path / "mine.hdf5")
    with pytest.raises(InputError, match=f"its own scene, such as {TASK}-ID"):
        convert(path, tmp_path / "out.hdf5", "CanonLibero/90-21-ID")
    with h5py.File(path, "r+") as file:
        attributes = file["data"].attrs
        del attributes["bddl_file_name"]
        attributes["env_args"] = attributes["env_args"].replace("turn_on_the_stove", "older_name")
    with pytest.raises(InputError, match="Give its task's id as --env"):
        convert(path, tmp_path / "out.hdf5")
    assert convert(path, tmp_path / "out.hdf5", f"{TASK}-OOD1", image_size=32)["env_id"] == f"{TASK}-OOD1"


def test_the_experts_demonstration_converts_to_nearly_its_own_images(tmp_path):
    options = {"noise": 0, "image_size": 32, "cameras": ["agentview"]}
    assert collect("CanonLibero/object-0-ID", tmp_path / "own.hdf5", 1, **options) == (1, 0)
    convert(tmp_path / "own.hdf5", tmp_path / "again.hdf5")
    # A live image is two substeps behind its state, as in LIBERO.
    assert np.abs(images_of(tmp_path / "own.hdf5").astype(int) - images_of(tmp_path / "again.hdf5")).mean() < 0.5
