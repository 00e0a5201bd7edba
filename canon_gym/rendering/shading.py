"""Colour: Blinn-Phong light at the vertices, times the texture, averaged over a pixel's four samples."""

from typing import Any, NamedTuple

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import (
    Vector,
    add,
    clamp,
    dot,
    inline,
    kernel,
    mix,
    multiply,
    rotate,
    scale,
    subtract,
    transform,
    unit,
    vector,
)
from canon_gym.rendering.raster import TRIANGLE_BITS, edges
from canon_gym.rendering.textures import Textures, sample

SAMPLES = ((0.375, 0.875), (0.875, 0.625), (0.125, 0.375), (0.625, 0.125))
"""The standard 4x multisample pattern, as (x, y) from a pixel's top left corner."""

PLANAR, CUBE, UV = range(3)
"""How a texture is wrapped: by a mesh's x and y, by the direction from its origin, or by its own uv."""

MATERIAL = np.dtype(
    [
        ("colour", "f8", 3),
        ("emission", "f8"),
        ("specular", "f8"),
        ("shininess", "f8"),  # the exponent
        ("texture", "i8"),  # -1 for none
        ("wrapping", "i8"),
        ("texture_scale", "f8", 3),
    ]
)


class Surfaces(NamedTuple):
    """The instances as one camera sees them."""

    meshes: np.ndarray
    materials: np.ndarray
    scales: np.ndarray
    poses: np.ndarray
    """(instances, 3, 4), in the world, without the scale."""
    to_pixels: np.ndarray
    eye: np.ndarray
    lights: np.ndarray
    """(lights, 4, 3): the direction towards each, and its ambient, diffuse and specular colour."""
    sky: int
    """A cube texture, or -1 for black."""
    rays: np.ndarray
    """(3, 3), from (x, y, 1) to the sky's texture coordinates."""
    mirror: int
    """The instance to which the reflection is added, or -1."""


@kernel
def shade(
    geometry: Geometry,
    textures: Textures,
    seen: Surfaces,
    reflection: np.ndarray,
    hits: np.ndarray,
    stale: np.ndarray,
    out: np.ndarray,
) -> None:
    """Colour the pixels of `out` in which an instance shows that has `stale[instance + 1]`; 0 is the sky."""
    height, width, _ = out.shape
    zero = (0.0, 0.0, 0.0)
    prepared, triangle = 0, ((zero, zero, zero), (zero, zero, zero), (zero, zero, zero))
    for row in range(height):
        for column in range(width):
            found = hits[0, row, column], hits[1, row, column], hits[2, row, column], hits[3, row, column]
            wanted = False
            for hit in found:
                wanted |= stale[hit >> TRIANGLE_BITS]
            if not wanted:
                continue
            pixel, total, pending = (column + 0.5, row + 0.5, 1.0), zero, 15
            while pending:
                # Each triangle is coloured once a pixel, at its centre, and the one at hand goes first.
                owned = _owned(found, prepared) & pending
                if not owned:
                    prepared = found[0 if pending & 1 else 1 if pending & 2 else 2 if pending & 4 else 3]
                    owned = _owned(found, prepared)
                    if prepared:
                        triangle = _prepare(geometry, seen, prepared)
                pending ^= owned
                colour = _colour(textures, seen, prepared, triangle, pixel)
                if prepared and prepared >> TRIANGLE_BITS == seen.mirror + 1:
                    colour = scale(_saturate(scale(add(colour, vector(reflection[row, column])), 1 / 255)), 255.0)
                count = (owned & 1) + (owned >> 1 & 1) + (owned >> 2 & 1) + (owned >> 3)
                total = add(total, scale(colour, count * 0.25))
            out[row, column, 0] = np.uint8(total[0] + 0.5)
            out[row, column, 1] = np.uint8(total[1] + 0.5)
            out[row, column, 2] = np.uint8(total[2] + 0.5)


@inline
def _owned(found: Any, hit: int) -> int:
    return (found[0] == hit) | (found[1] == hit) << 1 | (found[2] == hit) << 2 | (found[3] == hit) << 3


@kernel
def _prepare(geometry: Geometry, seen: Surfaces, hit: int) -> Any:
    """A triangle's edges, and its corners' colours and texture coordinates."""
    instance = (hit >> TRIANGLE_BITS) - 1
    first = geometry.starts[seen.meshes[instance]] * CLUSTER
    corners = geometry.vertices[first + (hit & ((1 << TRIANGLE_BITS) - 1))]
    a, b, c = (
        _corner(corners[0], seen, instance),
        _corner(corners[1], seen, instance),
        _corner(corners[2], seen, instance),
    )
    return edges(a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])


@inline
def _corner(vertex: np.ndarray, seen: Surfaces, instance: int) -> tuple[Vector, Vector, Vector]:
    material, pose, size = seen.materials[instance], seen.poses[instance], vector(seen.scales[instance])
    point, albedo = vector(vertex), vector(material.colour)
    inverse_size = (size[1] * size[2], size[0] * size[2], size[0] * size[1])
    normal = unit(rotate(pose, multiply(vector(vertex, 3), inverse_size)))
    to_eye = unit(subtract(vector(seen.eye), transform(pose, multiply(point, size))))
    lit = scale(albedo, material.emission)
    for index in range(len(seen.lights)):
        light = seen.lights[index]
        lit = add(lit, multiply(albedo, vector(light[1])))
        facing = dot(normal, vector(light[0]))
        if facing > 0:
            lit = add(lit, multiply(albedo, scale(vector(light[2]), facing)))
            glint = max(dot(normal, unit(add(to_eye, vector(light[0])))), 0.0)
            # Past this, the highlight is below e ** -7: a quarter of a grey level.
            if (1 - glint) * material.shininess < 7:
                strength = np.float32(glint) ** np.float32(material.shininess)
                lit = add(lit, scale(vector(light[3]), material.specular * strength))

    coordinates = (np.float64(vertex[6]), np.float64(vertex[7]), 0.0) if material.wrapping == UV else point
    coordinates = multiply(coordinates, vector(material.texture_scale))
    if material.wrapping == PLANAR:
        coordinates = subtract(coordinates, (0.5, 0.5, 0.0))
    return transform(seen.to_pixels[instance], point), _saturate(lit), coordinates


@inline
def _saturate(colour: Vector) -> Vector:
    return clamp(colour[0], 0.0, 1.0), clamp(colour[1], 0.0, 1.0), clamp(colour[2], 0.0, 1.0)


@inline
def _colour(textures: Textures, seen: Surfaces, hit: int, triangle: Any, pixel: Vector) -> Vector:
    """From 0 to 255."""
    if hit == 0:
        if seen.sky < 0:
            return 0.0, 0.0, 0.0
        lit, texture, cube = (1.0, 1.0, 1.0), seen.sky, True
        at = rotate(seen.rays, pixel)
        right, below = add(at, vector(seen.rays[:, 0])), add(at, vector(seen.rays[:, 1]))
    else:
        (a, b, c), colours, coordinates = triangle
        material = seen.materials[(hit >> TRIANGLE_BITS) - 1]
        weights = dot(a, pixel), dot(b, pixel), dot(c, pixel)
        lit = _saturate(mix(colours, _shares(weights)))
        texture, cube = material.texture, material.wrapping == CUBE
        if texture < 0:
            return scale(lit, 255.0)
        across, down = add(weights, (a[0], b[0], c[0])), add(weights, (a[1], b[1], c[1]))
        if not cube:  # A direction needs no normalizing.
            weights, across, down = _shares(weights), _shares(across), _shares(down)
        at, right, below = mix(coordinates, weights), mix(coordinates, across), mix(coordinates, down)
    return multiply(lit, sample(textures, texture, cube, at, right, below))


@inline
def _shares(weights: Vector) -> Vector:
    return scale(weights, 1 / (weights[0] + weights[1] + weights[2]))
