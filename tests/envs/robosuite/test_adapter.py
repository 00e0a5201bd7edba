"""Registered robosuite envs, against robosuite's own code."""

import copy
import json
import pickle
import threading
from functools import partial

import gymnasium as gym
import h5py
import mujoco
import numpy as np
import pytest

import canon_gym
from canon_gym.config import EnvConfig
from canon_gym.datasets.collect import collect
from canon_gym.datasets.convert import convert
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.robosuite.library import contained_robosuite, installed_version
from canon_gym.envs.task_env import TaskEnv
from canon_gym.envs.tasks import TASKS
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.tasks.paper import lift
from canon_gym.tasks.robomimic.experts import stack
from tests.envs.robosuite import stock
from tests.support import DEVELOPMENT_SEED, expert_episode, same
from tests.tasks.registered import registered

with contained_robosuite() as robosuite:
    ENVS, ROBOTS = set(robosuite.ALL_ENVIRONMENTS), set(robosuite.ALL_ROBOTS)
    from robosuite.environments.manipulation.lift import Lift
SMALL = EnvConfig(image_size=32)
FINE = {"control_freq": 500}
"""One substep a step, for the grippers and arms that touch themselves: there, stock parts from stock by 1e-3 a step."""


def skip_unless(name, known):
    if name not in known:
        pytest.skip(f"this robosuite has no {name}")


def compare(name, settings=(), config=SMALL, stock_settings=None, compiled=True):
    env = TaskEnv(stock.register(name, settings), config)
    env.reset(seed=0)
    assert env.simulator.stepper.compiled == compiled
    theirs = stock.twin(env.simulator, name, **dict(settings) if stock_settings is None else stock_settings)
    assert env.action_space.shape == (theirs.action_dim,)
    actions = np.random.default_rng(0).uniform(*theirs.action_spec, (4, theirs.action_dim))
    assert max(stock.step_errors(env, theirs, actions)) < 1e-6
    return env


def test_the_table_has_every_stock_task():
    ours = {name for name in ENVS if name.startswith("Canon")}
    # The two `Single` envs choose their object in an order that no seed fixes, and are refused.
    assert {name for name in ENVS - ours if not name.endswith(("Single", "Env"))} <= stock.ROLES.keys()


@pytest.mark.once
@pytest.mark.parametrize("name", stock.ROLES)
def test_every_stock_task_steps_as_in_robosuite_and_shows_its_roles(name):
    skip_unless(name, ENVS)
    env = compare(name)
    labels = env.capture(["labels"], ["frontview", "birdview"], 128)["labels"]
    assert set(np.unique(labels)) >= {Label.BACKGROUND, Label.ARM, *env.task.roles}
    assert labels.max() == max(env.task.roles)


@pytest.mark.once
@pytest.mark.parametrize(
    ("robot", "settings"),
    [("Sawyer", FINE), ("UR5e", FINE), ("Kinova3", FINE), ("IIWA", {}), ("Jaco", {}), ("XArm7", {}), ("Baxter", {})],
)
def test_every_stock_arm_is_compiled_and_its_gripper_reads_in_metres(robot, settings):
    skip_unless(robot, ROBOTS)
    name = "TwoArmLift" if robot == "Baxter" else "Lift"
    compare(name, {"robots": robot, **settings})
    env = TaskEnv(stock.register(name, {"robots": robot}), EnvConfig(proprio=["robomimic", "joints", "env"]))
    observation, _ = env.reset(seed=0)
    theirs = stock.twin(env.simulator, name, robots=robot)._get_observations(force_update=True)
    joints = observation.pop("joint_positions")
    np.testing.assert_allclose(np.cos(joints), theirs["robot0_joint_pos_cos"], atol=1e-5)
    assert observation.pop("state").shape == (16 if robot == "Baxter" else 8,)
    assert observation.keys() == {key for key in theirs if key.startswith("robot0_") and not key.endswith("-state")}
    for key in observation.keys() - {"robot0_joint_acc"}:
        np.testing.assert_allclose(observation[key], theirs[key], atol=1e-5, err_msg=key)
    grippers = [part.start for _, gripper, part in env.simulator._actions._parts if gripper]
    openings = []
    for command in (-1, 1):
        action = np.zeros(env.action_space.shape)
        action[grippers] = command
        openings.append([env.step(action)[0]["state"][7::8] for _ in range(100 if robot == "Jaco" else 15)][-1])
    assert (openings[0] < 0.15).all() and (openings[0] > openings[1] + 0.03).all() and (openings[1] > -0.002).all()


@stock.needs_1_5
def test_a_mobile_robot_runs_through_robosuites_own_code():
    compare("Lift", {"robots": "PandaOmron"}, compiled=False)


def test_two_different_robots_face_each_other():
    compare(
        "TwoArmLift",
        {
            "robots": ["Panda", "IIWA"],
            "env_configuration": "single-arm-opposed" if installed_version() == "1.4" else "opposed",
        },
    )


CONTROLLERS = [
    ("OSC_POSITION", {}, True),
    ("OSC_POSE", {"impedance_mode": "variable"}, True),
    ("OSC_POSE", {"impedance_mode": "variable_kp", "uncouple_pos_ori": False}, True),
    ("OSC_POSE", {"interpolation": "linear"}, False),
    ("JOINT_POSITION", {"kp": 80}, False),
]


@pytest.mark.parametrize(("kind", "arm", "compiled"), CONTROLLERS)
def test_a_controller_acts_alike_from_make_and_from_the_keyword(kind, arm, compiled):
    theirs = {"controller": kind, "arm": arm}
    compare("Door", theirs, compiled=compiled)
    compare("Door", (), EnvConfig(controller={"type": kind, **arm}), theirs, compiled)


def test_the_expert_follows_the_keyword_or_is_refused(make):
    registered("MyStack")
    absolute = {"input_type": "absolute", "input_ref_frame": "world", "impedance_mode": "variable"}
    assert list(expert_episode(make("MyStack-ID", view="rgb", image_size=16, controller=absolute), DEVELOPMENT_SEED))[
        -1
    ][2]
    env = make("MyStack-ID", view="rgb", image_size=16, controller={"type": "JOINT_POSITION"})
    env.reset(seed=0)
    with pytest.raises(InputError, match="cannot be put in this one's terms"):
        env.unwrapped.expert_action()


class _Hooked(Lift):
    def _pre_action(self, action, policy_step=False):
        super()._pre_action(action / 2, policy_step)


class _ReadsItsObservation(Lift):
    def _check_success(self):
        return bool(self._obs_cache.get("robot0_eef_pos", [0, 0, 0])[2] > 1.03)


class _Unseeded(Lift):
    def _reset_internal(self):
        super()._reset_internal()
        self.sim.data.qpos[0] += np.random.default_rng().normal(0, 0.1)


class _Windy(Lift):
    def _post_action(self, action):
        self.sim.data.qvel[-6] += np.random.normal()  # noqa: NPY002
        return super()._post_action(action)


for _kind in (_Windy, _Hooked, _ReadsItsObservation, _Unseeded):
    del robosuite.environments.base.REGISTERED_ENVS[_kind.__name__]


def subclassed(kind):
    def make():
        old = installed_version() == "1.4"
        return kind(
            "Panda", controller_configs=robosuite.load_controller_config(default_controller="OSC_POSE") if old else None
        )

    return stock.register("Lift", make=make)


def test_an_envs_own_hooks_are_never_skipped():
    up = np.array([0, 0, 1, 0, 0, 0, 0])
    heights = []
    for task, action in ((partial(subclassed, _Hooked), up), (partial(stock.register, "Lift"), up / 2)):
        env = TaskEnv(task())
        env.reset(seed=0)
        heights.append([env.step(action)[0]["state"][2] for _ in range(5)])
    np.testing.assert_allclose(*heights, atol=1e-5)
    env = TaskEnv(subclassed(_ReadsItsObservation))
    env.reset(seed=0)
    steps = [env.step(up) for _ in range(8)]
    assert [step[2] for step in steps] == [step[0]["state"][2] > 1.03 for step in steps]
    assert steps[-1][2] and not steps[0][2]


def test_an_expert_reads_fresh_observations_and_sensors():
    env = TaskEnv(stock.register("Lift"))
    env.reset(seed=0)
    state = [env.step(np.array([0, 0, -1, 0, 0, 0, 0]))[0]["state"] for _ in range(30)][-1]
    theirs = env.simulator.env
    np.testing.assert_allclose(theirs._get_observations()["robot0_eef_pos"], state[:3], atol=1e-6)
    assert np.abs(theirs.sim.data.sensordata).max() > 10, "it presses on the table"


def test_the_seed_decides_what_a_step_takes_from_the_global_stream():
    env, ends, before = TaskEnv(subclassed(_Windy)), [], np.random.get_state()[1:3]  # noqa: NPY002
    for _ in range(2):
        env.reset(seed=0)
        ends.append([(env.step(np.zeros(7)), env.simulator.snapshot())[1] for _ in range(3)][-1])
    assert np.array_equal(*ends) and ends[0][-6] != 0
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_randomness_that_no_seed_reaches_is_refused():
    with pytest.raises(InputError, match="One seed gives MyLift different scenes"):
        subclassed(_Unseeded)


def test_nothing_stays_patched_and_another_thread_is_not_touched():
    base, seen = robosuite.environments.robot_env.RobotEnv, []
    before = base.__init__, np.random.default_rng, robosuite.utils.mjcf_utils.np

    def build():
        seen.append(stock.make("Lift", has_offscreen_renderer=False, use_camera_obs=False))

    def make():
        if not seen:
            (thread := threading.Thread(target=build)).start()
            thread.join()
        assert np.random.default_rng is before[1]
        return stock.make("Lift")

    stock.register("Lift", make=make)
    assert "_initialize_sim" not in vars(seen[0])
    assert before == (base.__init__, np.random.default_rng, robosuite.utils.mjcf_utils.np)


def test_a_light_model_moves_exactly_like_the_full_one():
    simulator = TaskEnv(stock.register("PickPlace", {"robots": "IIWA"})).simulator
    simulator.reset(0)
    full, ends = mujoco.MjModel.from_xml_string(simulator.model_file()), []
    assert simulator.model.nbuffer < full.nbuffer / 5
    for model in (full, simulator.model):
        data = mujoco.MjData(model)
        data.qpos = simulator.data.qpos
        mujoco.mj_step(model, data, 200)
        ends.append(np.append(data.qpos, data.geom_xpos))
    assert np.array_equal(*ends)


def test_threads_give_what_single_envs_give(make):
    registered("MyStack")
    envs, env = (
        make("MyStack-OOD1", num_envs=3, view="rgb", image_size=24),
        make("MyStack-OOD1", view="rgb", image_size=24),
    )
    envs.reset(seed=5), env.reset(seed=7)
    for action in np.random.default_rng(0).uniform(-1, 1, (3, 3, 7)):
        batch, single = envs.step(action)[0], env.step(action[2])[0]
    assert same(single, {key: rows[2] for key, rows in batch.items()})


def test_seed_k_starts_in_stored_state_k_and_training_never_does():
    plain = TaskEnv(stock.register("Stack"))
    states = [(plain.reset(seed=DEVELOPMENT_SEED + index), plain.simulator.snapshot())[1] for index in range(2)]
    env = TaskEnv(stock.register("Stack", initial_states=states))
    for seed in (1, 0):
        env.reset(seed=seed)
        assert np.array_equal(env.simulator.snapshot(), states[seed])
    env.reset()
    assert not any(np.allclose(env.simulator.snapshot(), state) for state in states)
    with pytest.raises(InputError, match="2 initial states, for the seeds 0 to 1"):
        env.reset(seed=2)


@pytest.mark.parametrize(("name", "settings"), [("TwoArmHandover", {}), ("Door", {"robots": "IIWA"})])
def test_a_stored_scene_comes_back_and_leaves_no_trace(name, settings):
    task = stock.register(name, settings | {"hard_reset": name != "Door"})
    first, second = TaskEnv(task, SMALL, ["image", "labels"]), TaskEnv(task, SMALL, ["image", "labels"])
    seen, info = first.reset(seed=1)
    own = second.reset(seed=2)
    again, again_info = second.reset(options={"stored": (first.simulator.model_file(), first.simulator.snapshot())})
    assert same(seen, again) and info == again_info != own[1]
    after = second.reset(seed=2)
    assert same(own[0], after[0]) and own[1] == after[1]


@pytest.mark.once
def test_a_registered_envs_demonstrations_convert_whoever_wrote_them(tmp_path):
    registered("MyStack")
    collect("MyStack-ID", ours := tmp_path / "ours.hdf5", 1, noise=0, image_size=24)
    keys = ["obs/agentview_image", "obs/agentview_labels", "obs/state", "obs/object", "rewards"]
    (live,) = Dataset(ours).read(keys)
    with h5py.File(ours, "a") as file:
        del file["data"].attrs["canon_gym"]
        arguments = {"env_name": "Stack", "env_version": "1.5.1", "env_kwargs": {"robots": ["Panda"]}}
        file["data"].attrs["env_args"] = json.dumps(arguments)
    assert convert(ours, tmp_path / "built-in.hdf5", image_size=16)["env_id"] == "CanonStack-ID"
    assert convert(ours, tmp_path / "new.hdf5", "MyStack-ID", image_size=24)["env_id"] == "MyStack-ID"
    assert same(live, next(Dataset(tmp_path / "new.hdf5").read(keys)))
    with h5py.File(ours, "a") as file:
        file["data"].attrs["env_args"] = json.dumps(arguments | {"env_name": "Door"})
    stock.register("Door"), stock.register("Door", name="Another")
    with pytest.raises(InputError, match="fits the tasks MyDoor, Another"):
        convert(ours, tmp_path / "other.hdf5")


def test_lift_through_the_public_spec_is_the_built_in_task(make):
    functions = {name: getattr(lift, name) for name in ("expert", "initial_state", "layout", "progress")}
    canon_gym.register(
        "MyLift", lift.make, simulator="robosuite", target="cube", table="table_visual", instruction="lift the cube",
        cameras=TASKS["CanonLift"].cameras, controller={"type": "OSC_POSE"}, scene="lift", mipmaps="box", **functions,
    )  # fmt: skip
    envs = [make(f"{name}-OOD2", reward="dense") for name in ("CanonLift", "MyLift")]
    assert envs[0].reset(seed=0)[1] == envs[1].reset(seed=0)[1]
    for theirs, ours in zip(*(expert_episode(env, DEVELOPMENT_SEED) for env in envs), strict=True):
        assert same(theirs[0], ours[0]) and theirs[1:] == ours[1:]


def test_a_lazy_task_builds_nothing_until_it_is_made(make):
    spec = {"lazy": True, "cameras": "agentview", "horizon": 9, "image_size": (24, 32)}
    stock.register("Stack", make="tests.envs.robosuite.missing:make", **spec)
    with pytest.raises(InputError, match=r"make of MyStack, .* does not import"):
        make("MyStack-ID", view="rgb")
    stock.register("Stack", expert=stack, **spec)
    assert make("MyStack-ID", view="rgb").reset(seed=0)[0]["agentview_image"].shape == (24, 32, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_a_copy_is_refused_with_the_cure(make, duplicate):
    env = make(view="rgb", image_size=16)
    with pytest.raises(TypeError, match=r"gym\.make\(env\.spec\)"):
        duplicate(env)
    assert same(env.reset(seed=0)[0], gym.make(env.spec).reset(seed=0)[0])


def test_an_unknown_keyword_or_reset_option_is_refused(make):
    with pytest.raises(InputError, match="Unknown keyword 'camera'"):
        make(camera="agentview")
    with pytest.raises(InputError, match="Unknown reset option 'shift'"):
        make(view="rgb", image_size=16).reset(options={"shift": []})
