"""`register(..., simulator="mujoco")`, on envs that the package knows nothing of."""

import subprocess
import sys
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import canon_gym
from canon_gym.envs.gymnasium_mujoco.discovery import find_data, replace_renderers
from canon_gym.envs.mujoco import gl
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.ood_variants import Distractors, TableTexture
from tests.envs.gymnasium_mujoco import stock
from tests.support import DEVELOPMENT_SEED, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*DISPLAY environment")


@pytest.mark.parametrize(("name", "camera"), [("Push", "free"), ("Fetch", "free"), ("Aloha", "top")])
def test_it_follows_its_stock_env_and_shows_every_role(name, camera, make):
    task, theirs = stock.register(name), stock.MAKERS[name]()
    data = find_data(theirs)
    replace_renderers(theirs, data)
    env = make(task.env_id("OOD2"), view="rgb", image_size=128, shifts=[Distractors(0.1)], proprio="joints")
    assert task.cameras == (camera,)
    observation, _ = env.reset(seed=DEVELOPMENT_SEED % 2**32)
    theirs.reset(seed=DEVELOPMENT_SEED % 2**32)
    labels = env.unwrapped.capture(["labels"])["labels"]
    assert set(np.unique(labels)) == {Label.BACKGROUND, Label.ARM, Label.GRIPPER, *task.roles}
    for action in np.random.default_rng(0).uniform(-1, 1, (8, *env.action_space.shape)).astype(np.float32):
        observation, *_, info = env.step(action)
        assert info["is_success"] == bool(theirs.step(action)[4]["is_success"])
        assert np.array_equal(env.unwrapped.simulator.data.qpos, data.qpos)
    assert observation in env.observation_space
    assert observation["state"].shape == (8 * len(task.robot),)


def test_fetchs_goal_is_shown_where_it_is_and_is_not_in_the_state(make):
    env = make(stock.register("Fetch").env_id("ID"), view="rgb").unwrapped
    states = []
    for seed in (3, 4):
        states.append(env.reset(seed=seed)[0]["state"])
        frame = env.simulator.capture(["free"], (240, 240), ["labels", "intrinsics", "extrinsics"])
        point = (
            frame["intrinsics"][0]
            @ (np.linalg.inv(frame["extrinsics"][0]) @ [*env.simulator.env.unwrapped.goal, 1])[:3]
        )
        assert np.argwhere(frame["labels"][0] == Label.GOAL).mean(axis=0)[::-1] == pytest.approx(
            point[:2] / point[2], abs=2
        )
    assert np.array_equal(*states)


def test_a_target_may_be_a_site(make):
    task = stock.register("Fetch", partial(stock.fetch, "Reach"), target="target0", goal=None)
    env = make(task.env_id("ID"), view="rgb", image_size=128, shifts=[Distractors(0.1)])
    env.reset(seed=0)
    assert (env.unwrapped.capture(["labels"])["labels"] == Label.TARGET).any()
    assert "look-alikes" in task.unsupported


@pytest.mark.once
@pytest.mark.parametrize("renderer", ["fast", "native"])
def test_the_free_camera_sees_what_mujocos_does(renderer, make):
    env = make(stock.register("Push").env_id("ID"), view="rgb", image_size=(96, 128), renderer=renderer)
    ours, simulator = env.reset(seed=0)[0]["free_image"], env.unwrapped.simulator

    def theirs():
        model, camera, pixels = simulator.model, mujoco.MjvCamera(), np.empty((96, 128, 3), np.uint8)
        scene, context, viewport = (
            mujoco.MjvScene(model, 100),
            mujoco.MjrContext(model, 100),
            mujoco.MjrRect(0, 0, 128, 96),
        )
        mujoco.mjv_defaultFreeCamera(model, camera)
        mujoco.mjv_updateScene(
            model, simulator.data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(pixels, None, viewport, context)
        context.free()
        return pixels[::-1]

    assert np.abs(ours.astype(int) - gl.run(theirs)).mean() < 1


@pytest.mark.once
def test_no_env_opens_opengl():
    pytest.importorskip("gym_aloha")
    program = """
import gymnasium as gym, mujoco
from tests.envs.gymnasium_mujoco import stock
del mujoco.mjr_render
for name in ("Fetch", "Aloha"):
    env = gym.make(stock.register(name).env_id("OOD1"), masks="sim")
    env.reset(seed=0)
    env.step(env.action_space.sample())
assert "llvm" not in open("/proc/self/maps").read().replace("llvmlite", "").lower()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_an_env_with_opengl_of_its_own_is_refused():
    class Drawing(stock.Push):
        def reset(self, **keywords):
            self.context = mujoco.MjrContext()
            return super().reset(**keywords)

    with pytest.raises(InputError, match="build the env without rendering"):
        stock.register("Push", Drawing)


def test_a_fixed_camera_is_the_default_and_the_free_one_can_be_asked_for(make):
    task = stock.register("Push", partial(stock.Push, '<camera name="above" pos="0 0 1"/>', "success"))
    assert task.cameras == ("above",)
    one, both = (make("MyPush-ID", view="rgb", cameras=c).reset(seed=0)[0] for c in (["above"], ["above", "free"]))
    assert np.array_equal(one["above_image"], both["above_image"])


def test_an_env_that_compiles_a_model_for_each_episode(make):
    class Rebuilt(stock.Push):
        def reset(self, **keywords):
            self.__init__()
            return super().reset(**keywords)

    rebuilt, plain = (make(stock.register("Push", each).env_id("OOD1"), view="rgb") for each in (Rebuilt, stock.Push))
    for seed in (1, 2):
        assert np.array_equal(rebuilt.reset(seed=seed)[0]["free_image"], plain.reset(seed=seed)[0]["free_image"])


@pytest.mark.once
def test_the_evaluator_runs_it_with_a_success_function():
    stock.register("Push", partial(stock.Push, flag="other"), success=stock.arrived)
    results = canon_gym.evaluate("MyPush", ["expert"], episodes=2, num_envs=1)
    assert [episode["success"] for episode in results.episodes] == [True] * 8


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"target": "blok"}, "Unknown target 'blok'. Valid: gantry, pusher, block, floor, top, spot"),
        ({"robot": "arm"}, "Unknown robot 'arm'. Valid: gantry"),
        ({"robot": None}, "needs robot="),
        ({"gripper": "block"}, "below the robot's"),
        ({"cameras": "front"}, "Unknown camera 'front'. Valid: free"),
        ({"horizon": None}, "Give a horizon"),
        ({"make": partial(stock.Push, flag="other")}, "no success signal.*Pass success="),
        ({"make": lambda: gym.make("Pendulum-v1")}, "no MuJoCo state"),
        ({"controller": {"kp": 1}}, "takes no controller"),
    ],
)
def test_a_mistake_names_its_cure(spec, message):
    with pytest.raises(InputError, match=message):
        stock.register("Push", **spec)


def test_the_native_renderer_refuses_what_it_cannot_show(make):
    env = make(stock.register("Push").env_id("ID"), view="rgb", renderer="native", shifts=TableTexture(1))
    with pytest.raises(InputError, match='Use renderer="fast"'):
        env.reset(seed=0)
