"""MuJoCo's free camera as a camera of the model, which is the only kind that the renderers take.

A compiled model cannot gain a camera. So a replica is compiled: it has as many of each element as the model and one
more camera, takes its values from the model, and is never stepped.
"""

from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import quoteattr

import mujoco
import numpy as np

from canon_gym.envs.mujoco.light_model import TETRAHEDRON
from canon_gym.errors import InputError

FREE = "free"
"""The camera's name."""
_COPIED = ("body_", "jnt_", "geom_", "site_", "cam_", "light_", "mat_", "tendon_", "wrap_")
_JOINTS = ("free", "ball", "slide", "hinge")


def replica_of(model: mujoco.MjModel) -> tuple[mujoco.MjModel, list[tuple[np.ndarray, np.ndarray]]]:
    """The replica, and pairs of its arrays and the model's, to copy before each image."""
    cranks = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_SLIDERCRANK)).any()
    if model.nhfield or model.nskin or model.nflex or cranks:
        raise InputError(
            f"The camera {FREE!r} cannot show height fields, skins, flexes or slider-cranks. Add a <camera> to the "
            "model, and name it in `cameras`."
        )
    replica = mujoco.MjModel.from_xml_string(_skeleton(model))
    for group in ("global_", "quality", "headlight", "map", "scale", "rgba"):
        _copy_fields(getattr(replica.vis, group), getattr(model.vis, group))
    _copy_fields(replica.stat, model.stat)
    replica.cam_fovy[-1] = model.vis.global_.fovy
    pairs = shared_arrays(replica, model, [name for name in vars(mujoco.MjModel) if name.startswith(_COPIED)])
    for ours, theirs in pairs:
        ours[...] = theirs
    return replica, pairs


def shared_arrays(copy: Any, source: Any, names: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The arrays of these names, of two models or two states, without the row of the free camera."""
    pairs = [(getattr(copy, name)[: len(getattr(source, name))], getattr(source, name)) for name in names]
    return [(ours, theirs) for ours, theirs in pairs if theirs.size and ours.shape == theirs.shape]


def _copy_fields(copy: Any, source: Any) -> None:
    for name, member in vars(type(source)).items():
        if isinstance(member, property):
            setattr(copy, name, getattr(source, name))


def _skeleton(model: mujoco.MjModel) -> str:
    def body(index: int) -> str:
        joints = np.flatnonzero(model.jnt_bodyid == index)
        inside = [f'<joint name="{joint}" type="{_JOINTS[model.jnt_type[joint]]}" />' for joint in joints]
        mocap = str(model.body_mocapid[index] >= 0).lower()
        inertial = '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
        return f'<body mocap="{mocap}">{inertial}{"".join(inside)}{children(index)}</body>'

    def children(parent: int) -> str:
        return "".join(body(index) for index in range(1, model.nbody) if model.body_parentid[index] == parent)

    def tendon(start: int, count: int) -> str:
        if model.wrap_type[start] == int(mujoco.mjtWrap.mjWRAP_JOINT):
            joints = (f'<joint joint="{joint}" coef="1"/>' for joint in model.wrap_objid[start : start + count])
            return f"<fixed>{''.join(joints)}</fixed>"
        return "<spatial>" + "".join(f'<site site="{point % 2}"/>' for point in range(count)) + "</spatial>"

    shape = " ".join(f'{key}="{value}"' for key, value in TETRAHEDRON.items())
    assets = [f'<mesh name="{mesh}" {shape}/>' for mesh in range(model.nmesh)]
    assets += [f'<texture name="{each}" type="2d" builtin="flat" width="1" height="1"/>' for each in range(model.ntex)]
    assets += [f'<material name="{material}"/>' for material in range(model.nmat)]
    world = ['<geom size="1" contype="0" conaffinity="0"/>' * model.ngeom, "<light/>" * model.nlight]
    world += [f'<site name="{site}" pos="{site} 0 0"/>' for site in range(model.nsite)]
    cameras = [*(model.camera(camera).name for camera in range(model.ncam)), FREE]
    world += [f"<camera name={quoteattr(name)}/>" for name in cameras]
    tendons = map(tendon, model.tendon_adr, model.tendon_num)
    return (
        f'<mujoco><option><flag constraint="disable"/></option><default><joint armature="1"/></default>'
        f"<asset>{''.join(assets)}</asset><worldbody>{''.join(world)}{children(0)}</worldbody>"
        f"<tendon>{''.join(tendons)}</tendon></mujoco>"
    )


def free_pose(model: mujoco.MjModel, renderer: Any) -> tuple[np.ndarray, np.ndarray]:
    """Its position and its flat rotation matrix: MuJoCo's default, or Gymnasium's if the renderer has its settings."""
    camera, data, scene = mujoco.MjvCamera(), mujoco.MjData(model), mujoco.MjvScene(model, 0)
    if hasattr(renderer, "default_cam_config"):
        mujoco.mj_kinematics(model, data)
        settings: Mapping[str, Any] = renderer.default_cam_config or {}
        camera.lookat, camera.distance = np.median(data.geom_xpos, axis=0), model.stat.extent
        for name in settings.keys() & {"lookat", "distance", "azimuth", "elevation"}:
            setattr(camera, name, settings[name])
    else:
        mujoco.mjv_defaultFreeCamera(model, camera)
    mujoco.mjv_updateCamera(model, data, camera, scene)
    left, right = scene.camera
    rotation = np.column_stack([np.cross(left.forward, left.up), left.up, -left.forward])
    return (left.pos + right.pos) / 2, rotation.ravel()
