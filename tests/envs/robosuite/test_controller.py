"""`controller=` against robosuite's own controllers: 1.5's live, and 1.4.1's as it recorded itself."""

import json

import h5py
import numpy as np
import pytest

from canon_gym.config import EnvConfig
from canon_gym.envs.robosuite.control import Control, read_control
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from tests.envs.robosuite.stock import copy_state, needs_1_5
from tests.support import DEVELOPMENT_SEED, expert_episode, recorded_by_1_4, stock_lift

LIFT = TASKS["CanonLift"]
SETTINGS = {
    "gains": {"kp": [300, 200, 250, 90, 100, 60], "damping_ratio": 0.7, "uncouple_pos_ori": False, "control_freq": 30},
    "limits": {"input_min": -2, "input_max": 3, "output_min": -0.04, "output_max": [0.08] * 3 + [0.3] * 3},
    "absolute in the world": {"input_type": "absolute", "input_ref_frame": "world", "control_freq": 10},
    "absolute from the base": {"input_type": "absolute"},
}


def composite(**arm):
    return {"type": "BASIC", "body_parts": {"right": {"type": "OSC_POSE", "gripper": {"type": "GRIP"}, **arm}}}


@needs_1_5
@pytest.mark.parametrize(
    ("settings", "lite_physics"), [*((s, True) for s in SETTINGS.values()), ({"input_ref_frame": "world"}, False)]
)
def test_settings_act_as_in_robosuite(settings, lite_physics):
    env = TaskEnv(LIFT, EnvConfig(controller=settings, proprio="robomimic"))
    env.reset(seed=0)
    with contained_robosuite() as robosuite:
        config = robosuite.load_composite_controller_config(robot="Panda")
    config["body_parts"]["right"] |= settings
    keywords = {
        "controller_configs": config,
        "control_freq": settings.get("control_freq", 20),
        "lite_physics": lite_physics,
    }
    stock = stock_lift(env.simulator, use_camera_obs=False, has_offscreen_renderer=False, **keywords)
    ours, robot, rng = env.simulator, stock.robots[0], np.random.default_rng(0)
    for step in range(25):
        copy_state(ours, stock)
        if step == 0:
            robot.part_controllers["right"].update_initial_joints(ours.data.qpos[:7])
        action = env.expert_action() + rng.normal(0, 0.02 if "input_type" in settings else 1.5, 7)
        observation = env.step(action)[0]
        stock.step(action)
        assert np.abs(ours.data.qpos[:9] - stock.sim.data.qpos[:9]).max() < 1e-6
    stock.sim.forward()
    theirs = stock._get_observations(force_update=True)
    for key in ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"):
        np.testing.assert_allclose(observation[key], theirs[key], atol=1e-5)
    np.testing.assert_allclose(ours.object_observation()["object"], theirs["object-state"], atol=1e-4)


@pytest.mark.parametrize("kind", ["delta", "absolute"])
def test_settings_of_1_4_act_as_they_did_there(kind, tmp_path):
    with h5py.File(recorded_by_1_4(kind, tmp_path)) as file:
        settings, demo = json.loads(file["data"].attrs["env_info"])["controller_configs"], file["data/demo_1"]
        env = TaskEnv(LIFT, EnvConfig(controller=settings))
        env.reset(options={"stored": (demo.attrs["model_file"], demo["states"][0])})
        errors = []
        for action, state in zip(demo["actions"][:-1], demo["states"][1:], strict=True):
            success = env.step(action)[2]
            errors.append(np.abs(env.simulator.snapshot() - state)[1:10].max())
    # The fingers start to close at step 24, and touch at 27. MuJoCo's contacts have changed since 2.3.7.
    assert max(errors[:27]) < 1e-6
    assert success


@pytest.mark.once
@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_the_expert_and_the_action_space_follow_the_settings(make, settings):
    env = make(view="rgb", image_size=16, controller=settings)
    steps = [(step[2], env.unwrapped.expert_action()) for step in expert_episode(env, DEVELOPMENT_SEED)]
    assert steps[-1][0]
    assert all(env.action_space.contains(action) for _, action in steps)
    assert env.action_space.high[3] == pytest.approx(
        settings.get("input_max", 2 * np.pi if "input_type" in settings else 1)
    )
    assert env.metadata["render_fps"] == settings.get("control_freq", 20)


def test_the_spellings_of_both_versions_are_read():
    world = {"input_type": "absolute", "input_ref_frame": "world"}
    assert read_control({"type": "OSC_POSE", "control_delta": False}).changes() == world | {"version": "1.4"}
    assert read_control(composite(control_delta=False)).changes() == world
    assert read_control(composite(control_delta=True) | {"control_delta": False}).changes() == world
    assert read_control(composite(control_delta=True, **world)).changes() == world
    robomimics = composite(control_delta=True, damping=1, damping_limits=[0, 10], input_ref_frame="world", kp=150)
    assert read_control(robomimics).changes() == {"input_ref_frame": "world"}
    nested = {"type": "BASIC", "body_parts": {"arms": {"right": {"kp": 9}, "left": {}}, "torso": {"type": "X"}}}
    assert read_control(nested) == Control(kp=(9,) * 6)
    for control in map(read_control, [*SETTINGS.values(), {"control_delta": False}]):
        assert read_control(control.changes()) == control
        assert read_control(composite(**control.arm_config("1.5")) | {"control_freq": control.control_freq}) == control


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "JOINTS"}, "Unknown controller type 'JOINTS'"),
        ({"type": "JOINT_POSITION", "uncouple_pos_ori": True}, "Unknown setting of JOINT_POSITION"),
        ({"type": "BASIC", "body_parts": {"right": {"kp": 9}, "left": {"kp": 8}}}, "every arm the same"),
        (composite() | {"type": "WHOLE_BODY_IK"}, "WHOLE_BODY_IK"),
        ({"impedance_mode": "soft"}, "impedance_mode"),
        ({"impedance_mode": "variable", "kp_limits": 3}, "a lower and an upper limit"),
        ({"damping": 2}, "damping=2"),
        (composite(control_delta=False, input_type="delta"), "control_delta false and input_type"),
        ({"control_delta": "false"}, "true or false"),
        ({"kp": [1, 2]}, "or six"),
        ({"kp": -1}, "above 0"),
        ({"output_max": -1}, "above output_min"),
        ({"control_freq": 0}, "control_freq"),
        ({"kd": 3}, "Unknown controller setting 'kd'"),
        ("OSC_POSE", "are a dict"),
    ],
)
def test_a_setting_that_we_lack_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        TaskEnv(LIFT, EnvConfig(controller=settings))


def test_other_simulators_take_no_settings():
    with pytest.raises(InputError, match="not a robosuite task"):
        TaskEnv(TASKS["CanonGraspYCB"], EnvConfig(controller={"kp": 9}))
