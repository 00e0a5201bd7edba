"""Where a MuJoCo scene has room for distractors."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from canon_gym.frames import TABLE, Label, is_robot, is_target
from canon_gym.ood_variants.props import Tabletop, cover

_SWING_STEP = 0.2
"""Radians between the poses that stand for a hinge's travel."""


class Landmarks(NamedTuple):
    camera: str = "agentview"
    fingertips: str | Sequence[int] = "gripper0_right_grip_site"
    """A site, or the geoms around that point."""
    objects: Sequence[int] = ()
    """The geoms of the task's other objects. They are background in the labels, but no shift paints them."""
    targets: Sequence[int] = ()
    """The sites that have the target's role. Likewise the next."""
    goals: Sequence[int] = ()
    flat: Sequence[int] = ()
    """The table's meshes that may be taken for boxes."""
    reach: float = np.inf
    """How far from the fingertips a distractor may stand, along x and along y. A floor needs a limit."""


LANDMARKS = Landmarks()


def top(
    model: mujoco.MjModel, data: mujoco.MjData, parts: np.ndarray, flat: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray] | None:
    """The centre and half sides of the table's widest piece, if that is a box or a plane along the world's axes.

    For a mesh, a box that covers half of it stands in, such as the one that objects collide with.
    """
    geoms = np.flatnonzero(parts == TABLE)
    if not len(geoms):
        return None
    turns = np.abs(data.geom_xmat[geoms].reshape(-1, 3, 3))
    plane = model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_PLANE
    sizes = np.where(plane[:, None], model.geom_size[geoms] * (1, 1, 0), model.geom_aabb[geoms, 3:])
    halves = np.einsum("gij,gj->gi", turns, sizes)
    areas = halves[:, :2].prod(axis=1)
    level = plane | (model.geom_type[geoms] == int(mujoco.mjtGeom.mjGEOM_BOX)) | np.isin(geoms, flat)
    widest = (areas * level).argmax()
    covering = level[widest] and areas[widest] >= areas.max() / 2
    square = np.allclose(turns[widest], turns[widest].round(), atol=1e-3)
    return (data.geom_xpos[geoms[widest]], halves[widest]) if covering and square else None


def measure(model: mujoco.MjModel, data: mujoco.MjData, parts: np.ndarray, landmarks: Landmarks) -> Tabletop:
    """`parts` has each geom's part."""

    def balls(geoms: np.ndarray) -> np.ndarray:
        poses = np.concatenate([data.geom_xmat.reshape(-1, 3, 3), data.geom_xpos[..., None]], axis=2)
        boxes = model.geom_aabb.reshape(-1, 2, 3)
        covers = [cover(boxes[geom, 0], boxes[geom, 1], poses[geom]) for geom in np.flatnonzero(geoms)]
        return np.concatenate([np.empty((0, 4)), *covers])

    def markers(sites: Sequence[int]) -> np.ndarray:
        return np.column_stack([data.site_xpos[list(sites)], model.site_size[list(sites)].max(axis=1)])

    travel = [target := np.concatenate([balls(is_target(parts)), markers(landmarks.targets)])]
    for joint in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE):
        if (moved := is_target(parts) & (model.body_weldid[model.geom_bodyid] == model.jnt_bodyid[joint])).any():
            travel += _swing(model, data, joint, balls(moved))
    found, camera = top(model, data, parts, landmarks.flat), data.camera(landmarks.camera)
    assert found is not None  # Or else the task lacks distractors.
    centre, half = found
    tips = landmarks.fingertips
    fingertips = data.site(tips).xpos.copy() if isinstance(tips, str) else data.geom_xpos[list(tips)].mean(axis=0)
    corners = np.clip([centre - half, centre + half], fingertips - landmarks.reach, fingertips + landmarks.reach)
    solid = is_robot(parts) & (model.geom_contype + model.geom_conaffinity > 0)
    solid |= (parts == TABLE) & (data.geom_xpos[:, 2] > centre[2] + half[2])  # Such as a bin's walls.
    solid |= (parts == Label.GOAL) | (parts == Label.OTHER)
    solid[list(landmarks.objects)] = True
    return Tabletop(
        corners=corners[:, :2],
        height=float(centre[2] + half[2]),
        camera=np.column_stack([camera.xmat.reshape(3, 3), camera.xpos]),
        fovy=np.radians(model.cam_fovy[camera.id]),
        robot=balls(solid),
        target=target,
        goal=np.concatenate([balls(parts == Label.GOAL), markers(landmarks.goals)]),
        travel=np.concatenate(travel),
        fingertips=fingertips,
    )


def _swing(model: mujoco.MjModel, data: mujoco.MjData, joint: int, balls: np.ndarray) -> list[np.ndarray]:
    low, high = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.pi, np.pi)
    turns = np.linspace(low, high, 2 + int((high - low) / _SWING_STEP)) - data.qpos[model.jnt_qposadr[joint]]
    anchor, axis = data.xanchor[joint], data.xaxis[joint]
    return [
        np.column_stack([Rotation.from_rotvec(turn * axis).apply(balls[:, :3] - anchor) + anchor, balls[:, 3]])
        for turn in turns
    ]
