"""SAPIEN's render components, made from props and from one another."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sapien
from sapien.render import RenderBodyComponent, RenderMaterial, RenderShapeBox, RenderShapeTriangleMesh, RenderTexture2D

from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Prop

_GAMMA = 2.2
"""SAPIEN lights in linear colour, and encodes the picture with this exponent."""


def linear(colour: Colour) -> list[float]:
    return [*(value**_GAMMA for value in colour), 1.0]


def upright(position: Sequence[float], yaw: float) -> list[float]:
    """A pose as ManiSkill writes it: position, then quaternion (wxyz)."""
    return [*position, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]


def body_of(entity: sapien.Entity) -> RenderBodyComponent | None:
    return entity.find_component_by_type(RenderBodyComponent)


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
        texels = np.pad(prop.texture, ((0, 0), (0, 0), (0, 1)), constant_values=255)
        levels = min(texels.shape[:2]).bit_length()
        material.base_color_texture = RenderTexture2D(texels, "R8G8B8A8Unorm", levels, srgb=True)
    uv = np.zeros((0, 2)) if prop.uv is None else prop.uv
    return RenderShapeTriangleMesh(prop.vertices, prop.triangles, prop.normals, uv, material)


def plain_copy(body: RenderBodyComponent) -> RenderBodyComponent:
    """The same surfaces and gloss without textures, in materials of their own.

    SAPIEN shares the materials of a mesh file between all scenes of the process, so those are never painted.
    """
    copy = RenderBodyComponent()
    for shape in body.render_shapes:
        for part in shape.parts:
            old = part.material
            material = RenderMaterial(roughness=old.roughness, specular=old.specular)
            vertices = _vertices(shape, part)
            new = RenderShapeTriangleMesh(
                vertices, part.triangles, part.get_vertex_normal(), np.zeros((0, 2)), material
            )
            new.local_pose = shape.local_pose
            copy.attach(new)
    return copy


def bounds(body: RenderBodyComponent) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half sides of its bounding box, in its entity's frame."""
    points = []
    for shape in body.render_shapes:
        pose = shape.local_pose.to_transformation_matrix()
        points += [_vertices(shape, part) @ pose[:3, :3].T + pose[:3, 3] for part in shape.parts]
    low, high = np.concatenate(points).min(axis=0), np.concatenate(points).max(axis=0)
    return (low + high) / 2, (high - low) / 2


def _vertices(shape: Any, part: Any) -> np.ndarray:
    return part.vertices * (shape.half_size if isinstance(shape, RenderShapeBox) else shape.scale)


def box_body(centre: np.ndarray, half: np.ndarray, material: RenderMaterial) -> RenderBodyComponent:
    box = RenderShapeBox(half, material)
    box.local_pose = sapien.Pose(centre)
    return RenderBodyComponent().attach(box)
