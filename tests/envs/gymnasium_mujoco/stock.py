"""Plain MuJoCo envs, as a user would bring them: one written by hand, Fetch and ALOHA."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import canon_gym

XML = """
<mujoco>
  <option timestep="0.005"/>
  <statistic center="0 0 0.05" extent="0.6"/>
  <visual><global azimuth="90" elevation="-50"/></visual>
  <worldbody>
    <light pos="0 -0.5 2" dir="0 0.25 -1"/>
    <geom name="floor" type="plane" size="2 2 0.1" pos="0 0 -0.4" rgba="0.3 0.3 0.35 1"/>
    <geom name="top" type="box" size="0.45 0.35 0.02" pos="0 0 -0.02" rgba="0.7 0.6 0.5 1"/>
    <site name="spot" type="cylinder" size="0.04 0.001" pos="0.15 0 0" rgba="0 0.6 0.6 1"/>
    <site name="anchor" pos="-0.3 0 0.3"/>
    {camera}
    <body name="gantry" pos="-0.25 0 0.2">
      <joint name="x" type="slide" axis="1 0 0" damping="20"/>
      <geom type="capsule" fromto="0 0 -0.1 0 0 0.05" size="0.015" rgba="0.9 0.9 0.9 1"/>
      <site name="hook" pos="0 0 0.05"/>
      <body name="pusher" pos="0 0 -0.17">
        <joint name="y" type="slide" axis="0 1 0" damping="20"/>
        <geom type="box" size="0.01 0.05 0.025" rgba="0.2 0.2 0.2 1"/>
      </body>
    </body>
    <body name="block" pos="0 0 0.025">
      <freejoint name="block"/>
      <geom type="box" size="0.025 0.025 0.025" rgba="0.8 0.1 0.1 1" friction="0.3"/>
    </body>
  </worldbody>
  <tendon><spatial width="0.003"><site site="anchor"/><site site="hook"/></spatial></tendon>
  <actuator><motor joint="x" gear="8"/><motor joint="y" gear="8"/></actuator>
</mujoco>
"""


class Push(gym.Env):
    """It has no camera, no renderer and no time limit."""

    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (9,), np.float64)

    def __init__(self, camera="", flag="is_success"):
        self.model, self.flag = mujoco.MjModel.from_xml_string(XML.format(camera=camera)), flag
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.joint("block").qpos[:2] = self.np_random.uniform((-0.08, -0.02), (-0.02, 0.02))
        mujoco.mj_forward(self.model, self.data)
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, 10)
        return self.data.qpos.copy(), 0.0, False, False, {self.flag: arrived(self)}


def arrived(env):
    return bool(np.linalg.norm((env.data.body("block").xpos - env.data.site("spot").xpos)[:2]) < 0.04)


def push(env):
    return np.array([1, 10 * (env.data.body("block").xpos[1] - env.data.body("pusher").xpos[1])]).clip(-1, 1)


def fetch(task="PickAndPlace", **keywords):
    gym.register_envs(pytest.importorskip("gymnasium_robotics"))
    return gym.make(f"Fetch{task}-v4", **keywords)


def aloha():
    pytest.importorskip("gym_aloha")
    return gym.make("gym_aloha/AlohaTransferCube-v0", obs_type="pixels_agent_pos")


MAKERS = {"Push": Push, "Fetch": fetch, "Aloha": aloha}
NAMES = {
    "Push": {"robot": "gantry", "target": "block", "goal": "spot", "table": "top"},
    "Fetch": {"robot": "robot0:base_link", "target": "object0", "goal": "target0", "table": "table0"},
    "Aloha": {"robot": ["vx300s_left", "vx300s_right"], "target": "box", "table": "table"},
}


def register(name, make=None, **spec):
    own = {"horizon": 60, "expert": push} if name == "Push" else {}
    spec = {"simulator": "mujoco", "instruction": "move the block", **NAMES[name], **own, **spec}
    return canon_gym.register(f"My{name}", make or MAKERS[name], **spec)
