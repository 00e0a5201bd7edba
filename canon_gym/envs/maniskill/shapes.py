"""SAPIEN's render components, made from props and from one another."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sapien
from sapien.render import (
    RenderBodyComponent,
    RenderMaterial,
    RenderShapeBox,
    RenderShapeCapsule,
    RenderShapeCylinder,
    RenderShapeSphere,
    RenderShapeTriangleMesh,
    RenderTexture2D,
)
from scipy.spatial.transform import Rotation

from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Prop

SOLID_ALPHA = 0.9
"""From this opacity on, a surface hides what is behind it, as on MuJoCo."""
_GAMMA = 2.2
"""SAPIEN lights in linear colour, and encodes the image with this exponent."""


def linear(colour: Colour) -> list[float]:
    return [*(value**_GAMMA for value in colour), 1.0]


def upright(position: Sequence[float], yaw: float) -> list[float]:
    """A pose as ManiSkill writes it: position, then quaternion (wxyz)."""
    return [*position, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]


def moved(pose: sapien.Pose, turn: np.ndarray, offset: np.ndarray | float = 0) -> sapien.Pose:
    """Turned about its own place, and then shifted. No turn and no offset give the very same pose."""
    rotation = sapien.Pose(q=np.roll(Rotation.from_matrix(turn).as_quat(), 1))
    return sapien.Pose(pose.p + offset, (rotation * sapien.Pose(q=pose.q)).q)


def body_of(entity: sapien.Entity) -> RenderBodyComponent | None:
    return entity.find_component_by_type(RenderBodyComponent)


def is_visible(entity: sapien.Entity) -> bool:
    """Whether it has any shape to render."""
    return (body := body_of(entity)) is not None and bool(body.render_shapes)


def opacities(body: RenderBodyComponent) -> list[float]:
    """Of each of its parts."""
    return [body.visibility * _opacity(part) for shape in body.render_shapes for part in shape.parts]


def _opacity(part: Any) -> float:
    return part.material.base_color[3] if part.material.base_color_texture is None else 1.0


def wear(entity: sapien.Entity, body: RenderBodyComponent | None) -> None:
    """Change what an entity looks like. Its physics, and its id in segmentations, stay."""
    if (old := body_of(entity)) is not body:
        if old is not None:
            entity.remove_component(old)
        if body is not None:
            entity.add_component(body)


def prop_body(prop: Prop) -> RenderBodyComponent:
    return RenderBodyComponent().attach(_prop_shape(prop).clone())


@lru_cache(maxsize=32)
def _prop_shape(prop: Prop) -> RenderShapeTriangleMesh:
    """Its clones share the mesh and the texture."""
    material = RenderMaterial(base_color=linear(prop.colour), roughness=0.6, specular=0.3)
    if prop.texture is not None:
        material.base_color_texture = texture(prop.texture)
    uv = np.zeros((0, 2)) if prop.uv is None else prop.uv
    return RenderShapeTriangleMesh(prop.vertices, prop.triangles, prop.normals, uv, material)


def texture(pixels: np.ndarray) -> RenderTexture2D:
    texels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)), constant_values=255)
    return RenderTexture2D(texels, "R8G8B8A8Unorm", min(texels.shape[:2]).bit_length(), srgb=True)


def plain_copy(body: RenderBodyComponent, tile: float | None = None, opaque_only: bool = False) -> RenderBodyComponent:
    """The same surfaces and gloss without textures, in materials of their own. With `tile`, in metres, they get
    coordinates for a texture of that size.

    SAPIEN shares the materials of a mesh file between all scenes of the process, so those are never painted.
    """
    copy = RenderBodyComponent()
    for shape in body.render_shapes:
        for part in shape.parts:
            if not _opacity(part) or (opaque_only and _opacity(part) < SOLID_ALPHA):
                continue
            material = RenderMaterial(roughness=part.material.roughness, specular=part.material.specular)
            mesh = _vertices(shape, part), part.triangles, part.get_vertex_normal()
            arrays = (*mesh, np.zeros((0, 2))) if tile is None else _projected(*mesh, tile)
            new = RenderShapeTriangleMesh(*arrays, material)
            new.local_pose = shape.local_pose
            copy.attach(new)
    return copy


def _projected(vertices: np.ndarray, triangles: np.ndarray, normals: np.ndarray, tile: float) -> tuple[np.ndarray, ...]:
    """The mesh with its triangles apart, each with a texture cast along the axis that it faces most."""
    corners = vertices[triangles]
    facing = np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])).argmax(axis=1)
    uv = np.take_along_axis(corners, np.array([[1, 2], [0, 2], [0, 1]])[facing][:, None], axis=2) / tile + 0.5
    apart = np.arange(triangles.size).reshape(-1, 3)
    return corners.reshape(-1, 3), apart, normals[triangles.ravel()], uv.reshape(-1, 2)


def bounds(body: RenderBodyComponent, frame: sapien.Pose | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half sides of its bounding box, in its entity's frame, or around that `frame`."""
    points = []
    for shape in body.render_shapes:
        pose = (shape.local_pose if frame is None else frame * shape.local_pose).to_transformation_matrix()
        points += [_vertices(shape, part) @ pose[:3, :3].T + pose[:3, 3] for part in shape.parts]
    low, high = np.concatenate(points).min(axis=0), np.concatenate(points).max(axis=0)
    return (low + high) / 2, (high - low) / 2


def _vertices(shape: Any, part: Any) -> np.ndarray:
    """SAPIEN keeps every primitive but the capsule as a unit mesh."""
    match shape:
        case RenderShapeBox():
            return part.vertices * shape.half_size
        case RenderShapeSphere():
            return part.vertices * np.float32(shape.radius)
        case RenderShapeCylinder():
            return part.vertices * np.array([shape.half_length, shape.radius, shape.radius], np.float32)
        case RenderShapeCapsule():
            return part.vertices
    return part.vertices * shape.scale


def mean_colour(body: RenderBodyComponent) -> Colour:
    """Of its largest part."""
    parts = [(shape, part) for shape in body.render_shapes for part in shape.parts]
    material = max(parts, key=lambda pair: np.linalg.norm(np.ptp(_vertices(*pair), axis=0)))[1].material
    if (image := material.base_color_texture) is None:
        colour = np.array(material.base_color[:3]) ** (1 / _GAMMA)
    else:
        colour = image.download()[..., :3].mean(axis=(0, 1)) / 255
    red, green, blue = colour.tolist()
    return red, green, blue


def box_body(centre: np.ndarray, half: np.ndarray, material: RenderMaterial) -> RenderBodyComponent:
    box = RenderShapeBox(half, material)
    box.local_pose = sapien.Pose(centre)
    return RenderBodyComponent().attach(box)
