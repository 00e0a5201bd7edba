"""The colour of one triangle along a run of pixels in a row: the light from its corners, times its texture."""

from typing import Any

import numpy as np

from canon_gym.rendering.kernel import (
    Vector,
    add,
    columns,
    dot,
    get,
    inline,
    mix,
    multiply,
    put,
    saturate,
    scale,
    smaller,
)
from canon_gym.rendering.lighting import CUBE, Surfaces
from canon_gym.rendering.textures import Textures, colour_of, locate, sample
from canon_gym.rendering.triangles import TRIANGLE_BITS

RUN_LENGTH = 64
RUN = np.dtype(
    [
        ("total", "f8", (3, RUN_LENGTH)),
        ("colour", "f8", (3, RUN_LENGTH)),
        *((name, "f8", RUN_LENGTH) for name in ("u", "v")),
        *((name, "i8", RUN_LENGTH) for name in ("face", "detail", "texel", "shadowed")),
    ],
    align=True,
)
"""Scratch for a run of pixels. In one record the compiler sees that no two rows overlap, and uses SIMD."""


@inline
def colour_run(textures: Textures, seen: Surfaces, triangle: Any, row: int, start: int, count: int, run: Any) -> None:
    """Fill `run.colour`, from 0 to 255. With shadows, it reads `run.shadowed`."""
    if triangle.hit == 0:
        texture, cube = seen.sky, True
        for i in range(count):
            put(run.colour, i, (0.0, 0.0, 0.0) if texture < 0 else (1.0, 1.0, 1.0))
    else:
        material = seen.materials[(triangle.hit >> TRIANGLE_BITS) - 1]
        texture, cube = material.texture, material.wrapping == CUBE
        sides, colours = columns(triangle.edges), columns(triangle.colours[0])
        for i in range(count):
            lit = saturate(mix(colours, _shares(_weights(sides, row, start + i))))
            put(run.colour, i, scale(lit, 255.0 if texture < 0 else 1.0))
        for light in range(seen.shadows):
            colours = columns(triangle.colours[1 + light])
            for i in range(count):
                lit = saturate(mix(colours, _shares(_weights(sides, row, start + i))))
                gain = 0.0 if run.shadowed[i] >> light & 1 else 255.0 if texture < 0 else 1.0
                put(run.colour, i, add(get(run.colour, i), scale(lit, gain)))
    if texture >= 0:
        texels = textures.texels if texture < textures.first_extra else textures.extra
        # With a constant for `cube`, each call compiles to loops of its own.
        if cube:
            _texture(texels, textures.levels[texture], True, triangle, row, start, count, run)
        else:
            _texture(texels, textures.levels[texture], False, triangle, row, start, count, run)
    if seen.shadows:
        for channel in range(3):
            for i in range(count):
                run.colour[channel, i] = smaller(run.colour[channel, i], 255.0)


@inline
def _texture(
    texels: np.ndarray, levels: np.ndarray, cube: bool, triangle: Any, row: int, start: int, count: int, run: Any
) -> None:
    (a, b, c), places = columns(triangle.edges), columns(triangle.places)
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
        put(run.colour, i, multiply(get(run.colour, i), colour_of(run.texel[i])))


@inline
def _weights(sides: tuple[Vector, Vector, Vector], row: int, column: int) -> Vector:
    pixel = (np.int32(column) + 0.5, row + 0.5, 1.0)
    return dot(sides[0], pixel), dot(sides[1], pixel), dot(sides[2], pixel)


@inline
def _shares(weights: Vector) -> Vector:
    return scale(weights, 1 / (weights[0] + weights[1] + weights[2]))
