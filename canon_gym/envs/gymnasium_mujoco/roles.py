"""Which geoms and sites of a plain MuJoCo model have which role."""

from typing import NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.adapter import matching
from canon_gym.envs.gymnasium_mujoco.robot import Arm, arm_of, guess_gripper
from canon_gym.envs.mujoco import assets
from canon_gym.envs.mujoco.roles import bodies_holding, bodies_under, label_objects
from canon_gym.envs.mujoco.scene import MUJOCO_GROUPS
from canon_gym.envs.task import Task
from canon_gym.errors import InputError
from canon_gym.frames import TABLE, Label


class Roles(NamedTuple):
    geoms: np.ndarray
    """Each one's value in a frame's "parts". Likewise the sites."""
    sites: np.ndarray
    visible: np.ndarray
    """A mask of the geoms. Likewise the next."""
    loose: np.ndarray
    """Objects that can move and have no role. They are background in the labels, but no shift paints them."""
    arms: list[Arm]


def find_roles(model: mujoco.MjModel, task: Task) -> Roles:
    """A name is a body's, with all that is below it; or else a geom's; or else a site's."""
    owners = np.concatenate([model.geom_bodyid, model.site_bodyid])
    alphas = [assets.geom_colours(model)[:, 3], assets.colours(model, model.site_matid, model.site_rgba)[:, 3]]
    visible = np.isin([*model.geom_group, *model.site_group], MUJOCO_GROUPS) & (np.concatenate(alphas) > 0)
    is_geom = np.arange(len(owners)) < model.ngeom
    names = [model.geom(geom).name for geom in range(model.ngeom)] + [model.site(s).name for s in range(model.nsite)]
    shapes = {names[index]: index for index in np.flatnonzero(visible)[::-1] if names[index]}
    bodies = {name: int(body) for body in bodies_holding(model, owners[visible]) if (name := model.body(body).name)}

    def roots(role: str) -> list[int]:
        found = list(dict.fromkeys(bodies[name] for name in matching(role, getattr(task, role), bodies)))
        return [body for body in found if not any(bodies_under(model, top)[body] for top in found if top != body)]

    def under(tops: list[int]) -> np.ndarray:
        return np.any([np.zeros(model.nbody, bool), *(bodies_under(model, top) for top in tops)], axis=0)

    def named(role: str) -> np.ndarray:
        found = matching(role, getattr(task, role), {**bodies, **dict(reversed(shapes.items()))})
        mask = under([bodies[name] for name in found if name in bodies])[owners]
        if role == "table":  # Its top is measured, and a marker on it is no part of it.
            mask &= visible & is_geom
        mask[[shapes[name] for name in found if name not in bodies]] = True
        return mask

    robot = under(roots("robot"))
    parts = np.where(robot[owners], Label.ARM, Label.BACKGROUND).astype(np.uint8)
    label_objects(parts, task, named, visible)
    if not (visible & (parts == Label.ARM)).any():
        raise InputError(f"The robot {list(task.robot)} is all within the target or another role's objects.")
    objects = is_geom & visible & (parts != Label.ARM)
    own = robot & ~np.isin(range(model.nbody), np.setdiff1d(owners[objects], owners[visible & (parts == Label.ARM)]))
    grippers = roots("gripper") or [guess_gripper(model, root, own) for root in roots("robot")]
    if not robot[grippers].all():
        raise InputError(f"The gripper {list(task.gripper)} must be a body below the robot's, {list(task.robot)}.")
    parts[under(grippers)[owners] & (parts == Label.ARM)] = Label.GRIPPER

    geoms, sites = np.split(parts, [model.ngeom])
    moves = ((model.body_weldid != 0) | (model.body_mocapid[model.body_rootid] >= 0))[model.geom_bodyid]
    loose = moves & visible[is_geom] & (geoms == Label.BACKGROUND)
    return Roles(geoms, sites, visible[is_geom], loose, [arm_of(model, gripper, own) for gripper in grippers])


def flat_meshes(model: mujoco.MjModel, geoms: np.ndarray) -> list[int]:
    """The table's meshes that reach all corners of their bounding box, and so have a rectangular top."""
    found = []
    for geom in np.flatnonzero((geoms == TABLE) & (model.geom_type == assets.Kind.mjGEOM_MESH)).tolist():
        mesh, (centre, half) = model.geom_dataid[geom], model.geom_aabb[geom].reshape(2, 3)
        offsets = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]] - centre
        corners = offsets[(np.abs(offsets) > 0.9 * half).all(axis=1)]
        found += [geom] if len(np.unique(corners > 0, axis=0)) == 8 else []
    return found
