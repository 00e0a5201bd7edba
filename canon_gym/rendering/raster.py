"""Visibility: which triangle is nearest at each sample of each pixel."""

from typing import Any

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import inline, kernel, smaller
from canon_gym.rendering.triangles import (
    BOTTOM,
    COVERED,
    LEFT,
    RIGHT,
    TOP,
    TRIANGLE_BITS,
    Clip,
    Window,
    cull,
    outline,
    project,
    sides_of,
    span,
    unseen,
    view_of,
)

TILE = 8
"""The side of the squares by which hidden triangles are found, in pixels."""
_LONG_SPAN = 16
"""From this many pixels on, SIMD pays."""


@kernel
def rasterize(
    geometry: Geometry,
    meshes: np.ndarray,
    to_pixels: np.ndarray,
    instances: np.ndarray,
    on_top: bool,
    samples: np.ndarray,
    near: float,
    window: Window,
    clip: Clip,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
    scratch: np.ndarray,
    tiles: np.ndarray,
) -> None:
    """Render `instances` into `inverse_depth` and `hits`, both (samples, H, W).

    `meshes[i]` is instance i's mesh and `to_pixels[i]` its (3, 4) projection. `samples` is (samples, 2):
    places within a pixel. Only the pixels in `window` are rendered. At equal depth the higher hit wins, so the order
    changes nothing but the speed: near things should come first. With `on_top`, the later one wins instead.
    `tiles` is scratch, of shape (H / TILE, W).
    """
    filled, surveyed = 0, False
    for instance in instances:
        matrix = to_pixels[instance]
        view = view_of(matrix, near, window)
        first = geometry.starts[meshes[instance]]
        for cluster in range(first, geometry.starts[meshes[instance] + 1]):
            if unseen(geometry.bounds[cluster], view):
                continue
            project(geometry.corners[cluster], matrix, samples, near, window, scratch)
            cull(samples, scratch)
            for lane in range(CLUSTER):
                if scratch[COVERED, lane] != 0 and not (surveyed and _hidden(scratch[:, lane], tiles)):
                    hit = ((instance + 1) << TRIANGLE_BITS) + (cluster - first) * CLUSTER + lane
                    claim = np.int32(hit), np.int32(2**31 - 1 if on_top else hit), np.float32(1 / near)
                    filled += _fill(scratch[:, lane], claim, samples, near, clip, inverse_depth, hits)
        if 4 * filled > hits.size:  # Enough is newly covered to hide much of what follows.
            _survey(inverse_depth, tiles)
            filled, surveyed = 0, True


@kernel
def _survey(inverse_depth: np.ndarray, tiles: np.ndarray) -> None:
    """Put the inverse depth of each tile's farthest sample into the first columns of `tiles`."""
    planes, height, width = inverse_depth.shape
    for top in range(0, height, TILE):
        least = tiles[top // TILE]
        for column in range(width):
            least[column] = np.inf
        for plane in range(planes):
            for row in range(top, min(top + TILE, height)):
                values = inverse_depth[plane, row]
                for column in range(width):
                    least[column] = smaller(least[column], values[column])
        for column in range(width):
            least[column // TILE] = smaller(least[column], least[column // TILE] if column % TILE else np.inf)


@inline
def _hidden(triangle: np.ndarray, tiles: np.ndarray) -> bool:
    """Whether every tile that a triangle may touch is covered by something well in front of it."""
    depth = smaller(smaller(triangle[2], triangle[5]), triangle[8])
    last_row = min(int(triangle[BOTTOM]) // TILE, tiles.shape[0] - 1)
    last_column = min(int(triangle[RIGHT]), tiles.shape[1] - 1) // TILE
    for row in range(int(triangle[TOP]) // TILE, last_row + 1):
        for column in range(int(triangle[LEFT]) // TILE, last_column + 1):
            if not tiles[np.uint64(row), np.uint64(column)] * depth > 1.01:
                return False
    return True


@inline
def _fill(
    triangle: np.ndarray,
    claim: Any,
    samples: np.ndarray,
    near: float,
    clip: Clip,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
) -> int:
    """Return the number of samples tested. `claim` is as `_test` takes it."""
    sides, volume = sides_of(triangle, near)
    if not volume > 0:
        return 0
    slope, limits = outline(sides, volume)
    covered, tested = int(triangle[COVERED]), 0
    for sample in range(len(samples)):
        if not covered >> sample & 1:
            continue
        dx, dy = samples[sample, 0], samples[sample, 1]
        left, right = np.float64(triangle[LEFT]), np.float64(triangle[RIGHT])
        first, last = np.int64(np.ceil(triangle[TOP] - dy)), np.int64(np.floor(triangle[BOTTOM] - dy))
        for row in range(first, last + 1):
            y = row + dy
            start, stop = span(slope, limits, clip, left, right, dx, y)
            if not start < stop:
                continue
            base = slope[0] * dx + slope[1] * y + slope[2]
            column, end, plane, line = np.int64(start), np.int64(stop), np.uint64(sample), np.uint64(row)
            depths, owners = inverse_depth[plane, line], hits[plane, line]
            tested += int(end - column)
            if end - column >= _LONG_SPAN:
                for i in range(end - column):
                    _test(depths, owners, column + i, base, slope[0], claim)
                continue
            while column < end:
                _test(depths, owners, column, base, slope[0], claim)
                column += 1
    return tested


@inline
def _test(depths: np.ndarray, owners: np.ndarray, column: int, base: float, slope: float, claim: Any) -> None:
    """The depth test, without a branch. `claim` is the hit, the highest that it beats in a tie, and the near plane."""
    hit, beats, nearest = claim
    value, at = np.float32(base + slope * np.int32(column)), np.uint64(column)
    depth, owner = depths[at], owners[at]
    wins = (value >= depth) & ((value != depth) | (owner <= beats)) & (value <= nearest)
    depths[at], owners[at] = value if wins else depth, hit if wins else owner


@kernel
def cover(hits: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    """Set the pixels of `out` in which a sample has a hit in this range."""
    for sample in range(hits.shape[0]):
        for row in range(hits.shape[1]):
            for column in range(hits.shape[2]):
                hit = hits[sample, row, column]
                out[row, column] |= (first <= hit) & (hit < stop)
