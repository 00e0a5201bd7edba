"""Blinn-Phong light at a triangle's corners, as in fixed-function OpenGL."""

from typing import Any, NamedTuple

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import (
    Vector,
    add,
    columns,
    dot,
    inline,
    multiply,
    put,
    rotate,
    saturate,
    scale,
    subtract,
    transform,
    unit,
    vector,
)
from canon_gym.rendering.triangles import TRIANGLE_BITS, edges

PLANAR, CUBE, UV = range(3)
"""How a texture is wrapped: by a mesh's x and y, by the direction from its origin, or by its own uv."""

MATERIAL = np.dtype(
    [
        ("colour", "f8", 3),
        ("alpha", "f8"),
        ("emission", "f8"),
        ("specular", "f8"),
        ("shininess", "f8"),  # the exponent
        ("texture", "i8"),  # -1 for none
        ("wrapping", "i8"),
        ("texture_scale", "f8", 3),
    ]
)

MAX_LIGHTS = 8
"""As many as OpenGL has."""
LIGHT = np.dtype(
    [
        ("towards", "f8", 3),  # against the direction in which it shines
        *((name, "f8", 3) for name in ("position", "ambient", "diffuse", "specular")),
        ("local", "i8"),  # 0 for a directional light, to which the next four do not apply
        ("attenuation", "f8", 3),  # constant, linear and quadratic
        ("cutoff", "f8"),  # degrees; 180 for a point light
        ("cosine", "f8"),  # of the cutoff
        ("exponent", "f8"),
        ("term", "i8"),  # 0 if it casts no shadow, or else its number among those that do, from 1
    ]
)

PREPARED = np.dtype(
    [("hit", "i8"), ("edges", "f8", (3, 3)), ("places", "f8", (3, 3)), ("colours", "f8", (1 + MAX_LIGHTS, 3, 3))],
    align=True,
)
"""A triangle's edges, and its corners' texture coordinates and colours. The colour is a sum of terms: one for all
the lights without shadows, and one for each other light."""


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
    """Of dtype `LIGHT`."""
    shadows: int
    """The number of lights that cast shadows. With 0, all the lights are in the first term."""
    sky: int
    """A cube texture, or -1 for black."""
    rays: np.ndarray
    """(3, 3), from (x, y, 1) to the sky's texture coordinates."""
    flat_below: float
    """A triangle whose sides are shorter than this many pixels is lit once, at its centre."""


@inline
def prepared_for(geometry: Geometry, seen: Surfaces, hit: int, cache: np.ndarray) -> Any:
    """The hit's `PREPARED`. Most are needed again in the next row, so they stay in `cache`."""
    triangle = cache[((hit * 0x9E3779B1) & 0xFFFFFFFF) * len(cache) >> 32]
    if triangle.hit != hit:
        _prepare(geometry, seen, hit, triangle)
    return triangle


@inline
def row_of(geometry: Geometry, seen: Surfaces, hit: int) -> int:
    """The hit's triangle in `Geometry.vertices`."""
    first = geometry.starts[seen.meshes[(hit >> TRIANGLE_BITS) - 1]] * CLUSTER
    return first + (hit & ((1 << TRIANGLE_BITS) - 1))


@inline
def _prepare(geometry: Geometry, seen: Surfaces, hit: int, triangle: Any) -> None:
    """The sky, too, is a triangle: its weights are the ray."""
    triangle.hit = hit
    if hit == 0:
        for k in range(3):
            put(triangle.edges, k, vector(seen.rays[k]))
            put(triangle.places, k, (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)))
        return
    instance, corners = (hit >> TRIANGLE_BITS) - 1, geometry.vertices[row_of(geometry, seen, hit)]
    material = seen.materials[instance]
    for k in range(3):
        vertex = corners[k]
        point = vector(vertex)
        put(triangle.edges, k, transform(seen.to_pixels[instance], point))
        place = (np.float64(vertex[6]), np.float64(vertex[7]), 0.0) if material.wrapping == UV else point
        place = multiply(place, vector(material.texture_scale))
        put(triangle.places, k, subtract(place, (0.5, 0.5, 0.0)) if material.wrapping == PLANAR else place)
    a, b, c = columns(triangle.edges)
    flat = seen.flat_below > 0 and _within(a, b, seen.flat_below) & _within(a, c, seen.flat_below)
    for term in range(1 + seen.shadows):
        for k in range(1 if flat else 3):
            point, normal = vector(corners[k]), vector(corners[k], 3)
            if flat:
                point = scale(add(point, add(vector(corners[1]), vector(corners[2]))), 1 / 3)
                normal = add(normal, add(vector(corners[1], 3), vector(corners[2], 3)))
            lit = _lit(point, normal, seen, instance, term)
            for corner in range(k, 3 if flat else k + 1):
                put(triangle.colours[term], corner, lit)
    a, b, c = edges(a, b, c)
    put(triangle.edges, 0, a)
    put(triangle.edges, 1, b)
    put(triangle.edges, 2, c)


@inline
def _within(a: Vector, b: Vector, pixels: float) -> bool:
    """Whether two corners, in homogeneous pixel coordinates, are so near each other along x and along y."""
    limit = pixels * a[2] * b[2]
    return (abs(a[0] * b[2] - b[0] * a[2]) < limit) & (abs(a[1] * b[2] - b[1] * a[2]) < limit)


@inline
def _lit(point: Vector, normal: Vector, seen: Surfaces, instance: int, term: int) -> Vector:
    material, pose, size = seen.materials[instance], seen.poses[instance], vector(seen.scales[instance])
    point, albedo = transform(pose, multiply(point, size)), vector(material.colour)
    inverse_size = (size[1] * size[2], size[0] * size[2], size[0] * size[1])
    normal = unit(rotate(pose, multiply(normal, inverse_size)))
    to_eye = unit(subtract(vector(seen.eye), point))
    lit = scale(albedo, 0.0 if term else material.emission)
    for index in range(len(seen.lights)):
        light = seen.lights[index]
        if seen.shadows and light.term != term:
            continue
        towards, share = _reaching(light, point) if light.local else (vector(light.towards), 1.0)
        lit = add(lit, multiply(albedo, scale(vector(light.ambient), share)))
        facing = dot(normal, towards)
        if facing > 0:
            lit = add(lit, multiply(albedo, scale(vector(light.diffuse), facing * share)))
            glint = max(dot(normal, unit(add(to_eye, towards))), 0.0)
            # Past this, the highlight is below e ** -7: a quarter of a grey level.
            if (1 - glint) * material.shininess < 7:
                strength = np.float32(glint) ** np.float32(material.shininess)
                lit = add(lit, scale(vector(light.specular), material.specular * strength * share))
    return saturate(lit)


@inline
def _reaching(light: Any, point: Vector) -> tuple[Vector, float]:
    """The direction from a point to a spot or point light, and the share of its light that arrives."""
    offset = subtract(vector(light.position), point)
    distance = np.sqrt(dot(offset, offset))
    towards = scale(offset, 1 / distance)
    share = 1 / dot(vector(light.attenuation), (1.0, distance, distance * distance))
    if light.cutoff < 180:
        cosine = dot(towards, vector(light.towards))
        share *= np.float32(max(cosine, 0.0)) ** np.float32(light.exponent) if cosine >= light.cosine else np.float32(0)
    return towards, share
