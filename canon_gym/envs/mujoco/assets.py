"""A MuJoCo model's meshes and textures, in the fast renderer's form. Built once per model and shared."""

from functools import lru_cache
from types import SimpleNamespace
from typing import TypeAlias

import mujoco
import numpy as np

from canon_gym.envs.mujoco.backend import Source
from canon_gym.envs.mujoco.versions import is_srgb
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Prop
from canon_gym.rendering import geometry, shapes, textures
from canon_gym.rendering.geometry import Mesh

Kind = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtGeom.__members__.items()})
"""MuJoCo's kinds of geom as plain numbers. Its own enum takes microseconds to compare with NumPy's."""
BOX, CYLINDER, SPHERE, TUBE, TOP_DOME, BOTTOM_DOME, COIN, PRIMITIVES = range(8)
"""The first meshes of every geometry. A capsule is a tube between two domes, and a coin is a cylinder with a
sixteenth of the triangles."""

Plane: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
"""The coordinates at which it is cut in x and in y."""


@lru_cache(maxsize=8)
def packed_meshes(
    model: mujoco.MjModel, meshes: tuple[int, ...], planes: tuple[Plane, ...], props: tuple[Prop, ...]
) -> geometry.Geometry:
    """The primitives, then the model's `meshes`, each plane with its underside after it, and the props."""
    quality = model.vis.quality
    detail = quality.numslices, quality.numstacks
    parts = [shapes.box(quality.numquads), shapes.cylinder(*detail), shapes.sphere(*detail), shapes.tube(*detail)]
    parts += [shapes.dome(*detail, up=True, base=1), shapes.dome(*detail, up=False, base=-1)]
    parts += [shapes.cylinder(quality.numslices, 1)]
    parts += [_model_mesh(model, index) for index in meshes]
    for xs, ys in planes:
        parts += [top := shapes.plane(np.array(xs), np.array(ys)), shapes.underside(top)]
    return geometry.pack([*parts, *map(_prop_mesh, props)])


def _prop_mesh(prop: Prop) -> Mesh:
    corners = prop.triangles
    return Mesh(prop.vertices[corners], prop.normals[corners], None if prop.uv is None else prop.uv[corners])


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
def packed_textures(model: mujoco.MjModel, textured: tuple[Prop, ...], mipmaps: str) -> textures.Textures:
    """The props' textures follow the model's."""
    own = [texels_of(model, index) for index in range(model.ntex)]
    return textures.pack([*own, *(np.asarray(prop.texture)[None] for prop in textured)], mipmaps)


def of_material(materials: np.ndarray, values: np.ndarray, default: float) -> np.ndarray:
    """The values of the materials with these ids. The id of no material, -1, picks the appended default."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), default, values.dtype)])[materials]


def colours(model: mujoco.MjModel, materials: np.ndarray, rgba: np.ndarray) -> np.ndarray:
    """(shapes, 4). A shape's own `rgba` counts where it has no material, or is not MuJoCo's default grey."""
    own = (materials < 0) | (rgba != (0.5, 0.5, 0.5, 1)).any(axis=1)
    return np.where(own[:, None], rgba, of_material(materials, model.mat_rgba, 0))


def geom_colours(model: mujoco.MjModel) -> np.ndarray:
    return colours(model, model.geom_matid, model.geom_rgba)


def textures_of(model: mujoco.MjModel, materials: np.ndarray) -> np.ndarray:
    return of_material(materials, model.mat_texid[:, mujoco.mjtTextureRole.mjTEXROLE_RGB], -1)


def mean_colour(source: Source, geom: int) -> Colour:
    model, tint = source.model, 1
    if (texture := textures_of(model, model.geom_matid)[geom]) >= 0:
        texels = textures.unpacked(source.textures, texture) if source.textures else texels_of(source.assets, texture)
        tint = texels[:, ::8, ::8].mean(axis=(0, 1, 2)) / 255
    red, green, blue = (geom_colours(model)[geom, :3] * tint).tolist()
    return red, green, blue


def texels_of(model: mujoco.MjModel, index: int) -> np.ndarray:
    """(faces, H, W, 3) uint8."""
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
