"""Where a robosuite scene has room for distractors."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.frames import TABLE, is_robot, is_target
from canon_gym.ood_variants.props import Tabletop, cover

_CAMERA, _FINGERTIPS = "agentview", "gripper0_right_grip_site"
_SWING_STEP = 0.2
"""Radians between the poses that stand for a hinge's travel."""


def measure(model: mujoco.MjModel, data: mujoco.MjData, parts: np.ndarray) -> Tabletop:
    """`parts` has each geom's part."""

    def balls(geoms: np.ndarray) -> np.ndarray:
        poses = np.concatenate([data.geom_xmat.reshape(-1, 3, 3), data.geom_xpos[..., None]], axis=2)
        boxes = model.geom_aabb.reshape(-1, 2, 3)
        return np.concatenate([cover(boxes[geom, 0], boxes[geom, 1], poses[geom]) for geom in np.flatnonzero(geoms)])

    travel = [target := balls(is_target(parts))]
    for joint in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE):
        if (moved := is_target(parts) & (model.body_weldid[model.geom_bodyid] == model.jnt_bodyid[joint])).any():
            travel += _swing(model, data, joint, balls(moved))
    table, camera = np.argmax(parts == TABLE), data.camera(_CAMERA)
    centre, half = data.geom_xpos[table], model.geom_size[table]
    return Tabletop(
        corners=np.array([centre - half, centre + half])[:, :2],
        height=float(centre[2] + half[2]),
        camera=np.column_stack([camera.xmat.reshape(3, 3), camera.xpos]),
        fovy=np.radians(model.cam_fovy[camera.id]),
        robot=balls(is_robot(parts) & (model.geom_contype + model.geom_conaffinity > 0)),
        target=target,
        travel=np.concatenate(travel),
        fingertips=data.site(_FINGERTIPS).xpos.copy(),
    )


def _swing(model: mujoco.MjModel, data: mujoco.MjData, joint: int, balls: np.ndarray) -> list[np.ndarray]:
    low, high = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.pi, np.pi)
    turns = np.linspace(low, high, 2 + int((high - low) / _SWING_STEP)) - data.qpos[model.jnt_qposadr[joint]]
    anchor, axis = data.xanchor[joint], data.xaxis[joint]
    return [
        np.column_stack([Rotation.from_rotvec(turn * axis).apply(balls[:, :3] - anchor) + anchor, balls[:, 3]])
        for turn in turns
    ]
