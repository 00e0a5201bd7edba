"""A MuJoCo model's meshes and textures, in the fast renderer's form. Built once per model and shared."""

from collections.abc import Hashable
from functools import lru_cache
from types import SimpleNamespace

import mujoco
import numpy as np

from canon_gym.envs.mujoco.versions import is_srgb
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Prop
from canon_gym.rendering import geometry, shapes, textures
from canon_gym.rendering.geometry import Mesh

Kind = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtGeom.__members__.items()})
"""MuJoCo's kinds of geom as plain numbers. Its own enum takes microseconds to compare with NumPy's."""
MAX_PLANE_CELLS = 100


def shape_of(model: mujoco.MjModel, geom: int) -> tuple[tuple[Hashable, ...], tuple[float, ...]]:
    """What a geom's unit mesh depends on, and the scale that gives the mesh the geom's size."""
    kind, (x, y, z) = int(model.geom_type[geom]), model.geom_size[geom].tolist()
    if kind == Kind.mjGEOM_MESH:
        return (kind, int(model.geom_dataid[geom])), (1, 1, 1)
    if kind == Kind.mjGEOM_PLANE:
        return (kind, x, y, z), (1, 1, 1)
    if kind == Kind.mjGEOM_CAPSULE:
        return (kind, y / x), (x, x, x)
    if kind == Kind.mjGEOM_CYLINDER:
        return (kind,), (x, x, y)
    return (kind,), (x, x, x) if kind == Kind.mjGEOM_SPHERE else (x, y, z)


@lru_cache(maxsize=8)
def packed_meshes(model: mujoco.MjModel, keys: tuple[tuple, ...], props: tuple[Prop, ...]) -> geometry.Geometry:
    """The props' meshes follow those of `keys`."""
    return geometry.pack([*(_mesh(model, *key) for key in keys), *map(_prop_mesh, props)])


def _prop_mesh(prop: Prop) -> Mesh:
    corners = prop.triangles
    return Mesh(prop.vertices[corners], prop.normals[corners], None if prop.uv is None else prop.uv[corners])


def _mesh(model: mujoco.MjModel, kind: int, *values: float) -> Mesh:
    quality = model.vis.quality
    if kind == Kind.mjGEOM_MESH:
        return _model_mesh(model, int(values[0]))
    if kind == Kind.mjGEOM_PLANE:
        return shapes.plane(_cuts(values[0], values[2]), _cuts(values[1], values[2]))
    if kind == Kind.mjGEOM_BOX:
        return shapes.box(quality.numquads)
    if kind == Kind.mjGEOM_CYLINDER:
        return shapes.cylinder(quality.numslices, quality.numstacks)
    return shapes.capsule(quality.numslices, quality.numstacks, *values)


def _cuts(half_size: float, half_cell: float) -> np.ndarray:
    return np.linspace(-half_size, half_size, 1 + round(np.clip(half_size / half_cell, 1, MAX_PLANE_CELLS)))


def _model_mesh(model: mujoco.MjModel, index: int) -> Mesh:
    faces = slice(model.mesh_faceadr[index], model.mesh_faceadr[index] + model.mesh_facenum[index])
    corners = model.mesh_vert[model.mesh_face[faces] + model.mesh_vertadr[index]]
    normals = model.mesh_normal[model.mesh_facenormal[faces] + model.mesh_normaladr[index]]
    if (start := model.mesh_texcoordadr[index]) >= 0:
        return Mesh(corners, normals, model.mesh_texcoord[model.mesh_facetexcoord[faces] + start])
    # MuJoCo keeps a crease sharp where a vertex's normal strays this far from its face's.
    flat = geometry.face_normals(corners)[:, None]
    return Mesh(corners, np.where((normals * flat).sum(axis=2, keepdims=True) < 0.8, flat, normals))


@lru_cache(maxsize=8)
def packed_textures(model: mujoco.MjModel, textured: tuple[Prop, ...]) -> textures.Textures:
    """The props' textures follow the model's."""
    own = [_texture(model, index) for index in range(model.ntex)]
    return textures.pack([*own, *(np.asarray(prop.texture)[None] for prop in textured)])


def of_material(model: mujoco.MjModel, values: np.ndarray, default: float) -> np.ndarray:
    """A material's values, per geom. The id of no material, -1, picks the appended default."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), default, values.dtype)])[model.geom_matid]


def geom_colours(model: mujoco.MjModel) -> np.ndarray:
    """(geoms, 4). A geom's own colour counts where it has no material, or is not MuJoCo's default grey."""
    own = (model.geom_matid < 0) | (model.geom_rgba != (0.5, 0.5, 0.5, 1)).any(axis=1)
    return np.where(own[:, None], model.geom_rgba, of_material(model, model.mat_rgba, 0))


def geom_textures(model: mujoco.MjModel) -> np.ndarray:
    return of_material(model, model.mat_texid[:, mujoco.mjtTextureRole.mjTEXROLE_RGB], -1)


def mean_colour(model: mujoco.MjModel, assets: mujoco.MjModel, geom: int) -> Colour:
    texture = geom_textures(model)[geom]
    tint = 1 if texture < 0 else _texture(assets, texture)[:, ::8, ::8].mean(axis=(0, 1, 2)) / 255
    red, green, blue = (geom_colours(model)[geom, :3] * tint).tolist()
    return red, green, blue


def _texture(model: mujoco.MjModel, index: int) -> np.ndarray:
    height, width, channels = (int(a[index]) for a in (model.tex_height, model.tex_width, model.tex_nchannel))
    texels = model.tex_data[model.tex_adr[index] :][: height * width * channels].reshape(height, width, channels)
    if model.tex_type[index] != mujoco.mjtTexture.mjTEXTURE_2D:
        return texels[..., :3].reshape(-1, width, width, 3)
    if is_srgb(model, index):
        # OpenGL decodes these to linear light, and MuJoCo never encodes the image again.
        level = np.arange(256) / 255
        linear = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
        texels = np.round(linear * 255).astype(np.uint8)[texels]
    return texels[None, ..., :3]
