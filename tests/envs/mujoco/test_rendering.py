"""The fast renderer against MuJoCo's OpenGL, and that against stock robosuite."""

import os
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from fidelity import measure

from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.ood_variants import Recolor
from tests.support import ROOT

EVERYTHING = ["image", "labels", "depth"]

SCENE = """
<mujoco>
  <visual><map znear="0.05"/></visual><statistic extent="2"/>
  <default><geom group="1"/></default>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="1 .5 0" rgb2="0 0 1" width="64" height="64"/>
    <texture name="flat" type="2d" builtin="checker" rgb1="1 1 0" rgb2="0 .4 .4" width="64" height="64"/>
    <texture name="cube" type="cube" builtin="checker" rgb1="1 0 1" rgb2=".2 .8 0" width="64" height="64"/>
    <material name="flat" texture="flat" texrepeat="2 3"/><material name="cube" texture="cube"/>
    <mesh name="wedge" vertex="0 0 0  .4 0 0  0 .4 0  0 0 .4" face="0 2 1  0 1 3  0 3 2  1 2 3"
          texcoord="0 0  1 0  0 1  1 1"/>
  </asset>
  <worldbody>
    <light directional="true" castshadow="false" dir="-.3 .4 -1"/>
    <camera name="eye" pos="0 -2 1" xyaxes="1 0 0  0 .3 1" fovy="70"/>
    {}
  </worldbody>
</mujoco>
"""
LOPSIDED = """
<geom type="plane" size="2 3 .2" material="flat"/>
<geom name="marker" type="sphere" size=".25" pos="-.9 0 1.3" rgba="1 0 0 1"/>
<geom type="box" size=".2 .3 .25" pos=".7 0 .3" euler="10 20 30" material="cube"/>
<geom type="capsule" size=".1 .3" pos="0 .3 .5" euler="0 50 0" rgba="0 .8 .2 1"/>
<geom type="cylinder" size=".15 .2" pos="-.7 -.2 .25" euler="30 0 0" material="flat"/>
<geom type="ellipsoid" size=".1 .2 .3" pos=".6 0 1.1" rgba=".3 .3 1 1"/>
<geom type="mesh" mesh="wedge" pos="-.2 -.7 .1" euler="0 0 -120" material="flat"/>
<geom type="box" size=".02 1 .02" pos=".06 -1.5 .93" rgba=".9 .9 .9 1"/>
"""


def render(bodies, renderer, size=96):
    model = mujoco.MjModel.from_xml_string(SCENE.format(bodies))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    parts = np.array([3 if model.geom(i).name == "marker" else i % 3 for i in range(model.ngeom)], np.uint8)
    frame = MujocoScene(model, data, parts, renderer, model, lambda: SCENE.format(bodies)).capture(
        ["eye"], (size, size), EVERYTHING
    )
    return {channel: values[0] for channel, values in frame.items()}


@pytest.mark.parametrize("renderer", ["fast", "native"])
def test_a_lopsided_scene_is_upright_unmirrored_and_in_metres(renderer):
    frame = render(LOPSIDED, renderer)
    rows, columns = np.nonzero(frame["labels"] == 3)
    assert rows.max() < 48, "the marker is high"
    assert columns.max() < 48, "the marker is on the left"
    red, green, _ = frame["image"][rows, columns].mean(axis=0)
    assert red > 3 * green
    axis = np.array([0, 1, -0.3]) / np.hypot(1, 0.3)
    assert frame["depth"][rows, columns].min() == pytest.approx(axis @ (-0.9, 2, 0.3) - 0.25, abs=0.005)


def test_every_shape_texture_and_the_near_plane_match_opengl():
    fast, native = render(LOPSIDED, "fast"), render(LOPSIDED, "native")
    assert 0.1 <= fast["depth"].min() < 0.12, "the rod passes through the near plane"
    assert (fast["labels"] != native["labels"]).mean() < 0.002
    assert np.quantile(np.abs(fast["depth"] - native["depth"])[native["depth"] < 10], 0.99) < 1e-3
    assert np.abs(fast["image"].astype(int) - native["image"]).mean() < 1.5


@pytest.mark.parametrize("size", [84, 224])
def test_lift_matches_native(size):
    found = measure("CanonLift", size, frames=24)
    assert min(found["label IoU"].values()) >= 0.99
    assert found["worst depth error off the edges, mm"] <= 1
    assert found["mean rgb difference"] <= 2


def test_an_edit_to_the_model_shows_in_the_next_frame(make):
    env = make(view="rgb").unwrapped
    env.reset(seed=0)
    before = env.step(np.zeros(7))[0]["agentview_image"]
    env.simulator.model.light_diffuse[:] = 0
    assert env.step(np.zeros(7))[0]["agentview_image"].mean() < before.mean() - 30


@pytest.mark.parametrize("renderer", ["fast", "native"])
def test_mujocos_default_grey_is_a_colour_like_any_other(make, renderer):
    env = make(view="rgb", renderer=renderer, shifts=[Recolor("target", (0.5, 0.5, 0.5))])
    env.reset(seed=0)
    frame = env.unwrapped.capture(["image", "labels"])
    assert 100 < np.median(frame["image"][1][frame["labels"][1] == 3]) < 235


def python(code, **environment):
    kept = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    prelude = "import os, sys, gymnasium as gym, numpy as np, canon_gym\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + code],
        env=kept | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_native_gives_robosuites_own_pixels_and_leaves_its_context_current():
    python("""
from tests.support import stock_lift
env = gym.make("CanonLift-ID", view="rgb", renderer="native")
observation, _ = env.reset(seed=0)
cameras = list(env.unwrapped.cameras)
stock = stock_lift(env.unwrapped.simulator, camera_names=cameras, camera_heights=84, camera_widths=84)
env.unwrapped.capture(["image", "labels"])
env.close()
for key, theirs in stock._get_observations(force_update=True).items():
    if key.endswith("_image"):
        assert np.array_equal(observation.pop(key), theirs[::-1]), key
assert list(observation) == ["state"]
""")


def test_after_opengl_torch_trains_a_fork_is_refused_and_exit_is_quiet():
    done = python("""
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
env = gym.make("CanonLift-ID", view="rgb", renderer="native")
env.reset(seed=0)
import torch
torch.optim.AdamW([torch.zeros(1)])  # This loads Triton, whose LLVM clashes with Mesa's.
assert "MUJOCO_GL" not in os.environ
if (child := os.fork()) == 0:
    try:
        env.reset(seed=0)
    except canon_gym.errors.SetupError as error:
        print(error, flush=True)
    os._exit(0)
os.waitpid(child, 0)
""")
    assert "spawn" in done.stdout
    assert done.stderr == ""


def test_without_opengl_fast_works_and_native_names_the_cure():
    done = python(
        """
gym.make("CanonLift-OOD2", masks="sim").reset(seed=0)
assert "torch" not in sys.modules
try:
    gym.make("CanonLift-ID", view="rgb", renderer="native")
except canon_gym.errors.SetupError as error:
    print(error)
""",
        MUJOCO_GL="glfw",
        DISPLAY="",
        WAYLAND_DISPLAY="",
    )
    assert "apt-get install libegl1" in done.stdout
