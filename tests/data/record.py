"""Remake the fixtures: `MUJOCO_GL=disable python tests/data/record.py`, under robosuite 1.4.1 and MuJoCo 2.3.7.

robosuite's own wrapper records the episodes, and its own script gathers them. canon_gym is not imported.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

import h5py
import numpy as np
import robosuite
from robosuite.wrappers import DataCollectionWrapper

sys.modules["pynput"] = sys.modules["pynput.keyboard"] = MagicMock()  # The script imports a keyboard driver.
from robosuite.scripts.collect_human_demonstrations import gather_demonstrations_as_hdf5  # noqa: E402


def lift(env, absolute):
    """Descend, close and rise, with a turn on some steps and exactly none on others."""
    env.reset()
    env.robots[0].controller.update_initial_joints(env.sim.data.qpos[:7])  # The wrapper leaves another posture.
    cube = env.sim.data.get_body_xpos("cube_main").copy()
    for step in range(42):
        hand = env.sim.data.site_xpos[env.robots[0].eef_site_id]
        move = np.clip(14 * (cube + np.array([0, 0, 0.1 * (step > 30)]) - hand), -0.9, 0.9)
        arm = [*(hand + 0.05 * move), 2.2, 2.24, 0] if absolute else [*move, 0, 0.1 * (step % 4 == 1), 0]
        env.step(np.array([*arm, 1 if step > 23 else -1]))


def record(absolute, out):
    controller = robosuite.load_controller_config(default_controller="OSC_POSE") | {"control_delta": not absolute}
    config = {"env_name": "Lift", "robots": ["Panda"], "controller_configs": controller}
    with tempfile.TemporaryDirectory() as folder:
        env = robosuite.make(**config, has_offscreen_renderer=False, use_camera_obs=False, control_freq=20)
        env = DataCollectionWrapper(env, f"{folder}/episodes")
        for _ in range(2):
            lift(env, absolute)
        env.close()
        gather_demonstrations_as_hdf5(f"{folder}/episodes", folder, json.dumps(config))
        # Copied to a new file, so that no path of this machine stays behind in freed space.
        with h5py.File(f"{folder}/demo.hdf5") as file, h5py.File(f"{folder}/copy.hdf5", "w") as copy:
            for demo in file["data"].values():
                group, here = copy.create_group(demo.name), str(Path(robosuite.__file__).parent)
                group.attrs["model_file"] = demo.attrs["model_file"].replace(here, "/home/someone/robosuite/robosuite")
                group.update({key: values[()] for key, values in demo.items()})
            copy["data"].attrs.update(file["data"].attrs)
        out.write_bytes(lzma.compress(Path(folder, "copy.hdf5").read_bytes()))


np.random.seed(0)  # noqa: NPY002
for kind in ("delta", "absolute"):
    record(kind == "absolute", Path(__file__).with_name(f"lift-{robosuite.__version__}-{kind}.hdf5.xz"))
