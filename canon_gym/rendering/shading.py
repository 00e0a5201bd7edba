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
from canon_gym.rendering.textures import Textures, colour_of, locate, sample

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

_RUN = 64
RUN = np.dtype(
    [
        ("total", "f8", (3, _RUN)),
        ("colour", "f8", (3, _RUN)),
        *((name, "f8", _RUN) for name in ("u", "v")),
        *((name, "i8", _RUN) for name in ("face", "detail", "texel")),
    ],
    align=True,
)
"""Scratch for a run of pixels. In one record the compiler sees that no two rows overlap, and uses SIMD."""
PREPARED = np.dtype([("hit", "i8"), *((name, "f8", (3, 3)) for name in ("edges", "colours", "places"))], align=True)
"""A triangle's edges, and its corners' colours and texture coordinates. Most are needed again in the next row."""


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
    prepared: np.ndarray,
    runs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Colour the pixels of `out` in which an instance shows that has `stale[instance + 1]`; 0 is the sky.

    `prepared` and `runs` are scratch: a few `PREPARED` for each column, and one `RUN`.
    """
    height, width, _ = out.shape
    run, hit = runs[0], 0
    for slot in range(len(prepared)):
        prepared[slot].hit = -1
    for row in range(height):
        stop = 0
        while stop < width:
            # A run is one pixel, or several in a row whose samples all hit one triangle.
            start, found = stop, _found(hits, row, stop)
            stop += 1
            if _all_are(found, found[0]):
                while stop < min(start + _RUN, width) and _all_are(_found(hits, row, stop), found[0]):
                    stop += 1
            wanted = False
            for each in found:
                wanted |= stale[np.uint64(each >> TRIANGLE_BITS)]
            if not wanted:
                continue
            count, pending = stop - start, 15
            while pending:
                # Each triangle is coloured once a pixel, at its centre, and the one at hand goes first.
                if not _owned(found, hit) & pending:
                    hit = found[0 if pending & 1 else 1 if pending & 2 else 2 if pending & 4 else 3]
                triangle = prepared[((hit * 0x9E3779B1) & 0xFFFFFFFF) * len(prepared) >> 32]
                if triangle.hit != hit:
                    _prepare(geometry, seen, hit, triangle)
                _colour(textures, seen, triangle, row, start, count, run)
                if hit and hit >> TRIANGLE_BITS == seen.mirror + 1:
                    for i in range(count):
                        both = add(_get(run.colour, i), vector(reflection[row, start + i]))
                        _put(run.colour, i, scale(_saturate(scale(both, 1 / 255)), 255.0))
                owned = _owned(found, hit)
                share = 0.25 * ((owned & 1) + (owned >> 1 & 1) + (owned >> 2 & 1) + (owned >> 3))
                for i in range(count):
                    before = (0.0, 0.0, 0.0) if pending == 15 else _get(run.total, i)
                    _put(run.total, i, add(before, _coarse(scale(_get(run.colour, i), share))))
                pending ^= owned
            for i in range(count):
                for channel in range(3):
                    out[row, np.uint64(start + i), channel] = np.int32(run.total[channel, i] + 0.5)


@inline
def _coarse(colour: Vector) -> Vector:
    """Rounded so that sums are exact. Otherwise a pixel would depend on which triangle was at hand."""
    return subtract(add(colour, (2.0**30, 2.0**30, 2.0**30)), (2.0**30, 2.0**30, 2.0**30))


@inline
def _found(hits: np.ndarray, row: int, column: int) -> Any:
    at = np.uint64(column)
    return hits[0, row, at], hits[1, row, at], hits[2, row, at], hits[3, row, at]


@inline
def _owned(found: Any, hit: int) -> int:
    return (found[0] == hit) | (found[1] == hit) << 1 | (found[2] == hit) << 2 | (found[3] == hit) << 3


@inline
def _all_are(found: Any, hit: int) -> bool:
    return ((found[0] ^ hit) | (found[1] ^ hit) | (found[2] ^ hit) | (found[3] ^ hit)) == 0


@inline
def _get(rows: np.ndarray, column: int) -> Vector:
    return rows[0, column], rows[1, column], rows[2, column]


@inline
def _put(rows: np.ndarray, column: int, value: Vector) -> None:
    rows[0, column], rows[1, column], rows[2, column] = value


@inline
def _columns(rows: np.ndarray) -> tuple[Vector, Vector, Vector]:
    return _get(rows, 0), _get(rows, 1), _get(rows, 2)


@inline
def _prepare(geometry: Geometry, seen: Surfaces, hit: int, triangle: Any) -> None:
    """The sky, too, is a triangle: its weights are the ray."""
    triangle.hit = hit
    if hit == 0:
        for k in range(3):
            _put(triangle.edges, k, vector(seen.rays[k]))
            _put(triangle.places, k, (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)))
        return
    instance = (hit >> TRIANGLE_BITS) - 1
    first = geometry.starts[seen.meshes[instance]] * CLUSTER
    corners = geometry.vertices[first + (hit & ((1 << TRIANGLE_BITS) - 1))]
    for k in range(3):
        in_pixels, colour, place = _corner(corners[k], seen, instance)
        _put(triangle.edges, k, in_pixels)
        _put(triangle.colours, k, colour)
        _put(triangle.places, k, place)
    a, b, c = _columns(triangle.edges)
    a, b, c = edges(a, b, c)
    _put(triangle.edges, 0, a)
    _put(triangle.edges, 1, b)
    _put(triangle.edges, 2, c)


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
def _colour(textures: Textures, seen: Surfaces, triangle: Any, row: int, start: int, count: int, run: Any) -> None:
    """Fill `run.colour`, from 0 to 255."""
    if triangle.hit == 0:
        texture, cube = seen.sky, True
        for i in range(count):
            _put(run.colour, i, (0.0, 0.0, 0.0) if texture < 0 else (1.0, 1.0, 1.0))
    else:
        material = seen.materials[(triangle.hit >> TRIANGLE_BITS) - 1]
        texture, cube = material.texture, material.wrapping == CUBE
        sides, colours = _columns(triangle.edges), _columns(triangle.colours)
        for i in range(count):
            lit = _saturate(mix(colours, _shares(_weights(sides, row, start + i))))
            _put(run.colour, i, scale(lit, 255.0 if texture < 0 else 1.0))
    if texture < 0:
        return
    texels = textures.texels if texture < textures.first_extra else textures.extra
    # With a constant for `cube`, each call compiles to loops of its own.
    if cube:
        _texture(texels, textures.levels[texture], True, triangle, row, start, count, run)
    else:
        _texture(texels, textures.levels[texture], False, triangle, row, start, count, run)


@inline
def _texture(
    texels: np.ndarray, levels: np.ndarray, cube: bool, triangle: Any, row: int, start: int, count: int, run: Any
) -> None:
    (a, b, c), places = _columns(triangle.edges), _columns(triangle.places)
    size = float(levels[0, 1]), float(levels[0, 2])
    for i in range(count):
        weights = _weights((a, b, c), row, start + i)
        across, down = add(weights, (a[0], b[0], c[0])), add(weights, (a[1], b[1], c[1]))
        if not cube:  # A direction needs no normalizing.
            weights, across, down = _shares(weights), _shares(across), _shares(down)
        at, right, below = mix(places, weights), mix(places, across), mix(places, down)
        run.face[i], run.u[i], run.v[i], run.detail[i] = locate(size, cube, at, right, below)
    for i in range(count):
        run.texel[i] = sample(texels, levels, cube, run.face[i], run.u[i], run.v[i], run.detail[i])
    for i in range(count):
        _put(run.colour, i, multiply(_get(run.colour, i), colour_of(run.texel[i])))


@inline
def _weights(sides: tuple[Vector, Vector, Vector], row: int, column: int) -> Vector:
    pixel = (np.int32(column) + 0.5, row + 0.5, 1.0)
    return dot(sides[0], pixel), dot(sides[1], pixel), dot(sides[2], pixel)


@inline
def _shares(weights: Vector) -> Vector:
    return scale(weights, 1 / (weights[0] + weights[1] + weights[2]))
