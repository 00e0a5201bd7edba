"""What differs between the MuJoCo versions that we support, 3.2.3 to 3.9, as far as rendering goes."""

from typing import Any

import mujoco
import numpy as np

VERSION = tuple(int(number) for number in mujoco.mj_versionString().split(".")[:3])

SPOT, DIRECTIONAL, POINT, IMAGE = range(4)
"""The types of light, numbered as in `mjtLightType`."""

ALL_FACES_CAST_SHADOWS = VERSION >= (3, 3, 0)
"""Before, only those that face away from the light did, and without a depth offset."""

PRINCIPAL_POINT_DOWN = -1 if VERSION >= (3, 6, 0) else 1
"""The direction in which a positive y in a camera's `principal` moves the principal point; 1 is down the image."""


def light_types(model: mujoco.MjModel) -> np.ndarray:
    """The model's own array, so a later edit shows in it. Before 3.3.3 it is a flag, which is `DIRECTIONAL` if set."""
    return model.light_type if VERSION >= (3, 3, 3) else model.light_directional


def is_orthographic(model: mujoco.MjModel, camera: int) -> bool:
    return bool((model.cam_projection if hasattr(model, "cam_projection") else model.cam_orthographic)[camera])


def is_srgb(model: mujoco.MjModel, texture: int) -> bool:
    return VERSION >= (3, 3, 3) and model.tex_colorspace[texture] == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB


def texture_repeats(model: mujoco.MjModel) -> np.ndarray:
    """(materials, 2), as OpenGL gets them. Before 3.2.6 they lose their fractions on the way."""
    return model.mat_texrepeat if VERSION >= (3, 2, 6) else np.trunc(model.mat_texrepeat)


def spec_of(xml: str) -> mujoco.MjSpec:
    if VERSION >= (3, 2, 4):
        return mujoco.MjSpec.from_string(xml)
    spec = mujoco.MjSpec()
    spec.from_string(xml)
    return spec


def filled(element: Any, **attributes: Any) -> Any:
    """A new element of a spec, with these attributes. The `add_` methods of 3.2.3 take no keywords."""
    for name, value in attributes.items():
        setattr(element, name, value)
    return element


def add_shell(spec: mujoco.MjSpec, **attributes: Any) -> Any:
    """A mesh that need not enclose a volume. Before 3.3.0, only the mesh of a geom has to."""
    shell = {"inertia": mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL} if VERSION >= (3, 3, 0) else {}
    return filled(spec.add_mesh(), **attributes, **shell)


def keep_frame(model: mujoco.MjModel, mesh: int, vertices: np.ndarray, normals: np.ndarray) -> None:
    """MuJoCo moves a mesh to its centre of mass and principal axes. Older versions record the way back only for the
    mesh of a geom; there, put the given vertices and normals back."""
    if not model.mesh_pos[mesh].any():
        model.mesh_quat[mesh] = 1, 0, 0, 0
        model.mesh_vert[model.mesh_vertadr[mesh] :][: len(vertices)] = vertices
        model.mesh_normal[model.mesh_normaladr[mesh] :][: len(normals)] = normals
