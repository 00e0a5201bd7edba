"""Hand-written MJCF, with a scene for each feature of MuJoCo's OpenGL renderer."""

import mujoco
import numpy as np

from canon_gym.envs.mujoco.scene import MUJOCO_GROUPS, MujocoScene
from canon_gym.frames import TABLE, Label

ROLES = [label for label in Label if label >= Label.TARGET]
PARTS = {"arm": Label.ARM, "gripper": Label.GRIPPER, "table": TABLE, "target": Label.TARGET, "marker": ROLES[-1]}
"""By the first word of a geom's or a site's name."""
CAMERAS = ("eye", "wrist")

_TEMPLATE = """
<mujoco>
  <visual><map znear="0.02"/><quality shadowsize="1024"/>{visual}</visual><statistic extent="2" center="0 0 .3"/>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".3 .5 .8" rgb2="0 0 .1" width="64" height="64"/>
    <texture name="flat" type="2d" builtin="checker" rgb1=".8 .8 .5" rgb2=".3 .5 .5" width="64" height="64"/>
    <texture name="cube" type="cube" builtin="checker" rgb1="1 0 1" rgb2=".2 .8 0" width="64" height="64"/>
    <material name="flat" texture="flat" texrepeat="2.5 3"/><material name="cube" texture="cube"/>
    <material name="tiles" texture="flat" texuniform="true"/>
    <material name="shiny" texture="flat" texuniform="true" reflectance=".4"/>
    <material name="mirror" rgba=".1 .1 .1 1" reflectance=".9"/>
    <mesh name="wedge" vertex="0 0 0  .4 0 0  0 .4 0  0 0 .4" face="0 2 1  0 1 3  0 3 2  1 2 3"
          texcoord="0 0  1 0  0 1  1 1"/>
  </asset>
  <worldbody>
    <camera name="eye" pos=".1 -2 1.1" xyaxes="1 0 0  0 .35 1" {camera}/>
    {floor}{lights}{extra}
    <geom name="target" type="box" size=".15 .2 .2" pos=".6 0 .25" euler="10 20 30" material="cube"/>
    <geom type="cylinder" size=".15 .2" pos="-.7 -.2 .15" euler="30 0 0" material="flat"/>
    <geom type="mesh" mesh="wedge" pos="-.1 -.6 .1" euler="0 0 -120" material="flat"/>
    <body pos="0 .3 .6">
      <joint axis="0 0 1"/><joint axis="0 1 0"/>
      <geom name="arm" type="capsule" size=".08" fromto="-.3 0 0 .5 0 .1" rgba=".9 .5 .1 1"/>
      <geom name="gripper" type="ellipsoid" size=".1 .15 .2" pos=".6 0 .1" rgba=".3 .3 1 1"/>
      <site name="tip" pos=".6 0 .3" rgba="0 0 0 0"/>
      <camera name="wrist" pos="-.3 -.4 .6" xyaxes="0 -1 0  .8 0 .6" fovy="75"/>
    </body>
  </worldbody>
  {tendons}
</mujoco>
"""
_PLAIN = {
    "visual": "",
    "camera": 'fovy="60"',
    "floor": '<geom name="table" type="plane" size="2 2.3 .15" material="tiles"/>',
    "lights": '<light directional="true" castshadow="false" pos="1 -1 3" dir="-.3 .4 -1"/>',
    "extra": "",
    "tendons": "",
}
_GLASS = """
<geom type="box" size=".5 .02 .3" pos=".4 -.8 .35" rgba=".2 .6 1 .3"/>
<geom name="marker" size=".3" pos="-.5 .1 .5" rgba="0 1 0 .4"/>
<geom type="capsule" size=".1 .2" pos="-.3 -1 .5" euler="0 40 0" material="cube" rgba="1 1 1 .6"/>
<geom type="box" size=".1 .1 .1" pos=".1 -.3 .7" rgba="1 0 0 .95"/>
"""
FEATURES = {
    "spot lights": {
        "lights": """
        <light pos="1 -1 2" dir="-.4 .5 -1" cutoff="30" exponent="4" ambient=".1 .1 0" castshadow="false"/>
        <light pos="-1 0 1.5" dir=".3 0 -1" cutoff="70" attenuation=".3 .2 .2" diffuse=".2 .4 .9" castshadow="false"/>
        """
    },
    "point light": {"lights": '<light pos="0 -.4 .9" cutoff="180" attenuation=".5 .3 .4" castshadow="false"/>'},
    "no light": {"lights": "", "visual": '<headlight active="0"/>'},
    "shadows": {
        "lights": """
        <light directional="true" pos="1 -1 3" dir="-.3 .4 -1" diffuse=".5 .5 .4"/>
        <light pos="-1.5 -1 2" dir=".7 .5 -1" cutoff="50" exponent="2" diffuse=".4 .4 .6"/>
        """,
        "extra": '<site size=".2" pos="-.6 .2 1" rgba="1 1 1 -1"/>',
    },
    "translucency": {"extra": _GLASS + '<geom type="plane" size=".6 .6 .1" pos="0 .5 1.4" rgba="1 0 0 1"/>'},
    "shiny floor": {"floor": '<geom name="table" type="plane" size="2 2 .1" material="shiny"/>', "extra": _GLASS},
    "mirror": {"extra": '<geom type="box" size="1 .6 .05" pos="0 .7 .5" euler="80 0 0" material="mirror"/>'},
    "infinite plane": {"floor": '<geom name="table" type="plane" size="0 0 .05" material="tiles"/>'},
    "sites": {
        "extra": """
        <site name="marker" type="cylinder" size=".3 .05" pos=".3 -.3 .1" rgba="0 1 0 .5"/>
        <site type="box" size=".1 .1 .2" pos="-.4 -.8 .3" material="cube"/>
        <site type="capsule" size=".05 .2" pos=".7 -.7 .4" rgba="1 0 0 1"/>
        <site size=".5" group="3"/>
        """
    },
    "calibrated camera": {
        "camera": 'resolution="640 480" sensorsize=".0064 .0048" focalpixel="520 440" principalpixel="50 -35"',
        "floor": '<geom name="table" type="plane" size="2 2 .1" material="shiny"/>',
    },
    "capsules and tendons": {
        "extra": """
        <geom type="capsule" size=".12 .2" pos="-.5 -.9 .5" euler="0 50 0" material="cube"/>
        <geom type="capsule" size=".12 .2" pos=".5 -.9 .4" euler="40 0 0" material="flat"/>
        <site name="hook" pos="-1 .3 1.3"/><site name="peg" pos="1 0 1.2"/>
        """,
        "tendons": """<tendon>
        <spatial width=".03" rgba="1 1 0 1"><site site="hook"/><site site="tip"/></spatial>
        <spatial width=".02" range="0 2.4" rgba="1 0 0 1"><site site="hook"/><site site="peg"/></spatial>
        </tendon>""",
    },
}


def mjcf(**changes):
    return _TEMPLATE.format(**_PLAIN | changes)


def scenes_of(xml, renderers=("fast", "native")):
    """The model, its data, and a scene over them for each renderer."""
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)

    def parts(element, count):
        return np.array([PARTS.get(element(index).name.partition(" ")[0], 0) for index in range(count)], np.uint8)

    keywords = {"site_parts": parts(model.site, model.nsite), "geom_groups": MUJOCO_GROUPS}
    geom_parts = parts(model.geom, model.ngeom)
    return model, data, *(MujocoScene(model, data, geom_parts, r, model, lambda: xml, **keywords) for r in renderers)
