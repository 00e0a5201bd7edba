"""robosuite's stock envs as tasks, and a copy of each that runs through robosuite's own code alone."""

import copy
from functools import partial

import mujoco
import numpy as np
import pytest

import canon_gym
from canon_gym.envs.robosuite.arms import arms_of
from canon_gym.envs.robosuite.library import contained_robosuite, installed_version

needs_1_5 = pytest.mark.skipif(installed_version() == "1.4", reason="it compares with robosuite 1.5's own controller")
_OBJECTS = ["Milk", "Bread", "Cereal", "Can"]
ROLES = {
    "Lift": {"target": "cube", "table": "table_visual"},
    "Stack": {"target": "cubeA", "goal": "cubeB", "table": "table_visual"},
    "Door": {"target": "Door", "table": "table_visual"},
    "PickPlace": {"target": _OBJECTS, "goal": "bin2", "table": "bin1"},
    **{f"PickPlace{name}": {"target": name, "goal": "bin2", "table": "bin1"} for name in _OBJECTS},
    "NutAssembly": {"target": "*Nut", "goal": "peg*", "table": "table_visual"},
    "NutAssemblySquare": {"target": "SquareNut", "goal": "peg1", "others": "peg2", "table": "table_visual"},
    "NutAssemblyRound": {"target": "RoundNut", "goal": "peg2", "others": "peg1", "table": "table_visual"},
    "ToolHang": {"target": "tool", "goal": "stand", "others": "frame", "table": "table_visual"},
    "Wipe": {"target": "contact*", "table": "table_visual"},
    "TwoArmLift": {"target": "pot", "table": "table_visual"},
    "TwoArmHandover": {"target": "hammer", "table": "table_visual"},
    "TwoArmPegInHole": {"target": "peg", "goal": "hole"},
    "TwoArmTransport": {
        "target": ["payload", "trash"],
        "goal": ["transport_target_bin", "transport_trash_bin"],
        "others": ["transport_start_bin", "transport_start_bin_lid"],
        "table": "table*_visual",
    },
}


def make(name, robots=None, controller="OSC_POSE", arm=(), **keywords):
    """`arm` has further settings of the arms' controller."""
    robots = robots or (["Panda"] * 2 if name.startswith("TwoArm") else "Panda")
    with contained_robosuite() as robosuite:
        if installed_version() == "1.4":
            configs = robosuite.load_controller_config(default_controller=controller) | dict(arm)
        elif controller == "OSC_POSE" and not arm:
            configs = None
        else:
            part = robosuite.load_part_controller_config(default_controller=controller) | dict(arm)
            configs = {"type": "BASIC", "body_parts": {"right": part | {"gripper": {"type": "GRIP"}}}}
        return robosuite.make(name, robots=robots, controller_configs=configs, **keywords)


def register(env_name, settings=(), /, **spec):
    """`settings` are the keywords of `make`."""
    defaults = {"make": partial(make, env_name, **dict(settings)), "simulator": "robosuite", "instruction": "do it"}
    return canon_gym.register(**{"name": f"My{env_name}", **defaults, **ROLES[env_name], **spec})


def twin(simulator, name, **settings):
    """The stock env, in the scene and the state that `simulator` has just been reset to."""
    stock = make(name, **{"has_offscreen_renderer": False, "use_camera_obs": False, "ignore_done": True, **settings})
    with contained_robosuite():
        stock.reset_from_xml_string(simulator.model_file())
    stock.sim.set_state_from_flattened(simulator.snapshot())
    stock.sim.forward()
    for ours, theirs in zip(simulator.arms, arms_of(stock), strict=True):
        if hasattr(theirs.controller, "update_initial_joints"):
            theirs.controller.update_initial_joints(ours.controller.initial_joint)
        if installed_version() == "1.4" and hasattr(ours.controller, "goal_ori"):
            theirs.controller.goal_ori = ours.controller.goal_ori.copy()
            for name in ("interpolator_pos", "interpolator_ori", "ori_ref"):
                setattr(theirs.controller, name, copy.deepcopy(getattr(ours.controller, name)))
        theirs.gripper.current_action = np.array(ours.gripper.current_action)
    return stock


def copy_state(simulator, stock):
    model, data = stock.sim.model._model, stock.sim.data._data
    for name in ("qpos", "qvel", "ctrl"):
        getattr(data, name)[:] = getattr(simulator.data, name)
    mujoco.mj_forward(model, data)
    data.qacc_warmstart = simulator.data.qacc_warmstart


def step_errors(env, stock, actions):
    """Both start each step in our state. Yield the largest gap between their joints after it, and assert the rest."""
    simulator = env.simulator
    robot = np.concatenate([np.append(arm.qpos, arm.fingers) for arm in simulator.arms]).astype(int)
    for action in actions:
        copy_state(simulator, stock)
        success = env.step(action)[2]
        reward = stock.step(action)[1]
        assert success == bool(stock._check_success())
        assert abs(simulator._reward - reward) < 1e-4
        yield np.abs(simulator.data.qpos - stock.sim.data.qpos)[robot].max()
