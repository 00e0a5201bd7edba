"""Translucent surfaces, gathered into the veil that `shading` looks through."""

from typing import Any

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import Vector, get, inline, kernel
from canon_gym.rendering.lighting import Surfaces, prepared_for
from canon_gym.rendering.runs import RUN_LENGTH, colour_run
from canon_gym.rendering.shading import TINT, VEILED
from canon_gym.rendering.textures import Textures
from canon_gym.rendering.triangles import (
    BOTTOM,
    COVERED,
    LEFT,
    RIGHT,
    TOP,
    TRIANGLE_BITS,
    Clip,
    Window,
    outline,
    project,
    sides_of,
    span,
    unseen,
    view_of,
)

FRAGMENT = np.dtype([*((name, "i4") for name in ("hit", "row", "start", "stop")), ("covers", "i8", 4)])
"""A run of pixels in which a triangle shows. Bit `column % RUN_LENGTH` of `covers` says so for each of the samples."""


@kernel
def trace(
    geometry: Geometry,
    meshes: np.ndarray,
    to_pixels: np.ndarray,
    instances: np.ndarray,
    samples: np.ndarray,
    near: float,
    window: Window,
    clip: Clip,
    inverse_depth: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> int:
    """List where `instances` are in front of `inverse_depth`. The other arguments are those of `raster.rasterize`.

    Return the number of fragments. Unless that is less than `len(out)`, call it again with more room.
    """
    count = 0
    for instance in instances:
        matrix = to_pixels[instance]
        view = view_of(matrix, near, window)
        first = geometry.starts[meshes[instance]]
        for cluster in range(first, geometry.starts[meshes[instance] + 1]):
            if unseen(geometry.bounds[cluster], view):
                continue
            project(geometry.corners[cluster], matrix, samples, near, window, scratch)
            for lane in range(CLUSTER):
                if scratch[COVERED, lane] != 0:
                    hit = ((instance + 1) << TRIANGLE_BITS) + (cluster - first) * CLUSTER + lane
                    count = _list(scratch[:, lane], hit, samples, near, window, clip, inverse_depth, out, count)
    return count


@inline
def _list(
    triangle: np.ndarray,
    hit: int,
    samples: np.ndarray,
    near: float,
    window: Window,
    clip: Clip,
    inverse_depth: np.ndarray,
    out: np.ndarray,
    count: int,
) -> int:
    sides, volume = sides_of(triangle, near)
    if not volume > 0:
        return count
    slope, limits = outline(sides, volume)
    left, right = np.float64(triangle[LEFT]), np.float64(triangle[RIGHT])
    for row in range(int(triangle[TOP]), min(int(triangle[BOTTOM]) + 1, window[3])):
        for origin in range(int(left) // RUN_LENGTH * RUN_LENGTH, int(right) + 1, RUN_LENGTH):
            fragment = out[min(count, len(out) - 1)]
            low, high = origin + RUN_LENGTH, origin
            for sample in range(4):
                dx, y, covers = samples[sample, 0], row + samples[sample, 1], 0
                start, stop = span(slope, limits, clip, max(left, origin), min(right, origin + RUN_LENGTH), dx, y)
                if start < stop:
                    base = slope[0] * dx + slope[1] * y + slope[2]
                    for column in range(int(start), int(stop)):
                        if inverse_depth[sample, row, column] <= np.float32(base + slope[0] * column) <= 1 / near:
                            covers |= 1 << (column - origin)
                            low, high = min(low, column), max(high, column + 1)
                fragment.covers[sample] = covers
            fragment.hit, fragment.row, fragment.start, fragment.stop = hit, row, low, high
            count += low < high
    return count


@kernel
def blend(
    geometry: Geometry,
    textures: Textures,
    seen: Surfaces,
    fragments: np.ndarray,
    prepared: np.ndarray,
    runs: np.ndarray,
    veil: np.ndarray,
) -> None:
    """Put fragments, the nearest instance's first, into the veil. As in MuJoCo, each is blended twice: once from
    front to back, and once from back to front. The scratch is that of `shading.shade`."""
    run = runs[0]
    for slot in range(len(prepared)):
        prepared[slot].hit = -1
    for step in range(2 * len(fragments)):
        fragment = fragments[min(step, 2 * len(fragments) - 1 - step)]
        hit, row, start, stop = int(fragment.hit), int(fragment.row), int(fragment.start), int(fragment.stop)
        colour_run(textures, seen, prepared_for(geometry, seen, hit, prepared), row, start, stop - start, run)
        alpha = seen.materials[(hit >> TRIANGLE_BITS) - 1].alpha
        for column in range(start, stop):
            cell, share = veil[row, column], 0.0
            for sample in range(4):
                share += darken(cell, sample, alpha * (fragment.covers[sample] >> (column % RUN_LENGTH) & 1))
            tint(cell, get(run.colour, column - start), share)


@inline
def darken(cell: np.ndarray, sample: int, alpha: float) -> Any:
    """Put a surface behind those that a pixel of the veil has at one sample. Return its share of the pixel."""
    added = alpha * (1 - cell[sample])
    cell[sample] += added
    return added / 4


@inline
def tint(cell: np.ndarray, colour: Vector, share: float) -> None:
    cell[TINT] += colour[0] * share
    cell[TINT + 1] += colour[1] * share
    cell[TINT + 2] += colour[2] * share
    cell[VEILED] = 1
