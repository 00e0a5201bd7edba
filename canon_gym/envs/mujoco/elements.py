"""Every shape that MuJoCo shows of a model, in one table: its geoms, its sites, and the pieces of its tendons."""

from typing import NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.mujoco.assets import Kind, colours
from canon_gym.envs.mujoco.backend import Source


class Elements(NamedTuple):
    """Arrays with a row per shape."""

    kind: np.ndarray
    size: np.ndarray
    """Half its extent in x, y and z, without a capsule's ends. A plane's is as in the model."""
    mesh: np.ndarray
    material: np.ndarray
    rgba: np.ndarray
    radius: np.ndarray
    """Of its bounding sphere."""
    shown: np.ndarray
    """Whether its group is."""
    moving: np.ndarray


def elements_of(source: Source, connectors: Elements | None) -> Elements:
    model = source.model
    moves = (model.body_weldid != 0) | (model.body_mocapid[model.body_rootid] >= 0)

    def table(prefix: str, groups: tuple[int, ...]) -> Elements:
        kind, size, material, rgba, group, body = (
            getattr(model, f"{prefix}_{name}") for name in ("type", "size", "matid", "rgba", "group", "bodyid")
        )
        size = np.where(kind[:, None] == Kind.mjGEOM_SPHERE, size[:, :1], size)
        size = np.where(
            ((kind == Kind.mjGEOM_CAPSULE) | (kind == Kind.mjGEOM_CYLINDER))[:, None], size[:, [0, 0, 1]], size
        )
        mesh, radius = (
            (model.geom_dataid, model.geom_rbound) if prefix == "geom" else (-np.ones_like(kind), _radii(kind, size))
        )
        shown = np.array([each in groups for each in range(mujoco.mjNGROUP)]).take(group, mode="clip")
        return Elements(kind, size, mesh, material, colours(model, material, rgba), radius, shown, moves[body])

    tables = [
        table("geom", source.geom_groups),
        table("site", source.site_groups),
        *([connectors] if connectors else []),
    ]
    return Elements(*map(np.concatenate, zip(*tables, strict=True)))


def _radii(kind: np.ndarray, size: np.ndarray) -> np.ndarray:
    x, _, z = size.T
    radii = {
        Kind.mjGEOM_CAPSULE: x + z,
        Kind.mjGEOM_CYLINDER: np.hypot(x, z),
        Kind.mjGEOM_BOX: np.linalg.norm(size, axis=1),
    }
    return np.select([kind == each for each in radii], list(radii.values()), size.max(axis=1))


def has_connectors(model: mujoco.MjModel) -> bool:
    spatial = model.wrap_type != int(mujoco.mjtWrap.mjWRAP_JOINT)
    return bool(spatial.any() or (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_SLIDERCRANK)).any())


class Connectors:
    """The capsules and cylinders of spatial tendons and slider-cranks, which MuJoCo lays out anew for each frame."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._options, self._perturbation = model, mujoco.MjvOption(), mujoco.MjvPerturb()
        self._options.geomgroup[:] = self._options.sitegroup[:] = 0
        # A wrap adds at most two points to a tendon's path, and a slack tendon hangs in `numslices` pieces.
        room = 2 * model.nwrap + model.ntendon * model.vis.quality.numslices + 2 * model.nu + 1
        self._scene = mujoco.MjvScene(model, room)

    def __call__(self, data: mujoco.MjData) -> tuple[Elements, np.ndarray]:
        """They, and their (3, 4) poses."""
        scene = self._scene
        scene.ngeom = 0
        mujoco.mjv_addGeoms(self._model, data, self._options, self._perturbation, mujoco.mjtCatBit.mjCAT_DYNAMIC, scene)
        geoms = scene.geoms[: scene.ngeom]

        def column(name: str, dtype: type, *shape: int) -> np.ndarray:
            return np.array([getattr(geom, name) for geom in geoms], dtype).reshape(-1, *shape)

        kind, size, always = column("type", int), column("size", float, 3), np.ones(len(geoms), bool)
        looks = column("matid", int), column("rgba", np.float32, 4)
        poses = np.concatenate([column("mat", float, 3, 3), column("pos", float, 3, 1)], axis=2)
        return Elements(kind, size, -np.ones_like(kind), *looks, _radii(kind, size), always, always), poses
