"""Shadows, as OpenGL's shadow map gives them, without the map.

A map has millions of texels, and an image reads some thousands. So the points that the camera sees (the receivers)
are moved to their texels' centres and sorted into a grid, and each triangle is tested against those near it.

A light's projection takes a point to (x * w, y * w, w, nearness * w). x and y are in texels, and the nearness goes
from 1 at the near plane to 0 at the far one.
"""

from typing import Any, NamedTuple

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import add, dot, inline, kernel, mix, scale, vector
from canon_gym.rendering.triangles import (
    BOTTOM,
    COVERED,
    LEFT,
    RIGHT,
    SCRATCH_SHAPE,
    SUBPIXELS,
    TOP,
    Window,
    edges,
    outside,
    project,
    view_of,
)

_SLOPE_OFFSET, _CONSTANT_OFFSET = 1.5, 4 * 2.0**-24
"""MuJoCo's polygon offset, which keeps a surface from shadowing itself."""
_TEXEL_CENTRE = np.array([[0.5, 0.5]])
_RECEIVER = np.dtype([("x", "u2"), ("y", "u2"), ("owner", "i4"), ("nearness", "f8")])
"""Its owner is `pixel * 4 + sample`. Where one triangle fills a pixel, the first sample stands for all."""


class ShadowMap(NamedTuple):
    size: int
    """Texels on a side, of which the outermost stay empty."""
    half_width: float
    """Metres, for a directional light."""
    share: float
    """Of a spot light's cone."""
    all_faces: bool
    """Otherwise only those that face away from the light cast shadows, and they have no offset."""


class _Grid(NamedTuple):
    """Each row of cells has about as many receivers as the next, and so has each column."""

    cells: np.ndarray
    """(2, texels): the column of the cell of each x, and the row of each y."""
    side: int
    starts: np.ndarray
    """(side * side + 1,) the first point of each cell."""
    points: np.ndarray
    """(3, receivers): x, y and nearness, which becomes infinite in a shadow."""
    owners: np.ndarray


class Shadows:
    """The scratch for images of one shape."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shadowed = np.zeros((4, *shape), np.uint8)
        """As in `shading.Effects`."""
        room = self.shadowed.size
        self._receivers, self._scratch = np.empty(room, _RECEIVER), np.zeros(SCRATCH_SHAPE, np.float32)
        self._points, self._owners = np.empty((3, room)), np.empty(room, np.int32)

    def cast(
        self,
        light: Any,
        settings: ShadowMap,
        clip_planes: tuple[float, float],
        to_world: np.ndarray,
        seen: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
        casters: tuple[Geometry, np.ndarray, np.ndarray],
    ) -> None:
        """Add one light's bit to `shadowed`.

        `to_world` is (4, 4), from a pixel's (x, y, 1, inverse depth). `seen` is the samples' places, inverse depths
        and hits, and a mask of the pixels to test. `casters` is the geometry, some of its meshes, and their (3, 4)
        transforms to the world.
        """
        (near, far), (geometry, meshes, transforms) = clip_planes, casters
        to_map = _projection(light, settings, near, far)
        # Snapping moved the camera's triangles by a fraction of a pixel, so a receiver may be just under its surface.
        slack = np.linalg.norm(to_world[:3, 0]) / SUBPIXELS * (near if light["local"] else 1 / (far - near))
        counts = np.zeros((2, settings.size - 2), np.int64)
        count = _gather(*seen, to_map @ to_world, slack, counts, self._receivers)
        if not count:
            return
        side = int(np.sqrt(count / 2)) + 1
        cells = np.minimum((counts.cumsum(axis=1) - counts) * side // count, side - 1)
        grid = _Grid(cells, side, np.zeros(side * side + 2, np.int32), self._points, self._owners)
        _sort(self._receivers[:count], grid)
        (left, right), (top, bottom) = (np.flatnonzero(each)[[0, -1]].tolist() for each in counts)
        matrices = to_map[:, :3] @ transforms
        matrices[:, :, 3] += to_map[:, 3]
        window, nearest = (left, right + 1, top, bottom + 1), near if light["local"] else 0.0
        _cast(geometry, meshes, matrices, settings.all_faces, _TEXEL_CENTRE, nearest, window, grid, self._scratch)
        _mark(grid, count, 1 << (int(light["term"]) - 1), self.shadowed.reshape(4, -1))


def _projection(light: Any, settings: ShadowMap, near: float, far: float) -> np.ndarray:
    """(4, 4), from the world."""
    x, y, z = forward = -light["towards"]
    up = np.array([0, -z, y] if y * y + z * z > 0.01 else [-z, 0, x])
    up /= np.linalg.norm(up)
    axes = np.array([np.cross(forward, up), -up, forward])
    right, down, depth = np.column_stack([axes, -axes @ light["position"]])
    one = np.array([0, 0, 0, 1.0])
    if light["local"]:
        w, half, gain = depth, np.tan(np.radians(min(light["cutoff"] * settings.share, 80))), near
    else:
        w, half, gain = one, settings.half_width, 1
    middle = (settings.size - 2) / 2
    return np.array(
        [(right / half + w) * middle, (down / half + w) * middle, w, gain * (far * one - depth) / (far - near)]
    )


@kernel
def _gather(
    samples: np.ndarray,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
    pixels: np.ndarray,
    to_map: np.ndarray,
    slack: float,
    counts: np.ndarray,
    out: np.ndarray,
) -> int:
    """List the receivers that are on the map, and count them by x and by y."""
    _, height, width = hits.shape
    count, size = 0, counts.shape[1]
    stretch = (size + 2) / size  # MuJoCo renders into the map without its border, and reads it with the border.
    for row in range(height):
        for column in range(width):
            if not pixels[row, column]:
                continue
            found, depths = hits[:, row, column], inverse_depth[:, row, column]
            whole = (found[0] == found[1]) & (found[0] == found[2]) & (found[0] == found[3])
            for sample in range(1 if whole else 4):
                if not found[sample]:
                    continue
                dx, dy, inverse = samples[sample, 0], samples[sample, 1], np.float64(depths[sample])
                if whole:
                    dx, dy, inverse = 0.5, 0.5, (inverse + depths[1] + depths[2] + depths[3]) / 4
                pixel = (column + dx, row + dy, 1.0)
                w = dot(vector(to_map[2]), pixel) + to_map[2, 3] * inverse
                x = (dot(vector(to_map[0]), pixel) + to_map[0, 3] * inverse) / w * stretch - 1
                y = (dot(vector(to_map[1]), pixel) + to_map[1, 3] * inverse) / w * stretch - 1
                if not (w > 0 and 0 <= x < size and 0 <= y < size):
                    continue
                receiver = out[count]
                receiver.x, receiver.y = int(x), int(y)
                receiver.nearness = (dot(vector(to_map[3]), pixel) + (to_map[3, 3] + slack / w) * inverse) / w
                receiver.owner = (row * width + column) * 4 + sample
                counts[0, int(x)] += 1
                counts[1, int(y)] += 1
                count += 1
    return count


@kernel
def _sort(receivers: np.ndarray, grid: _Grid) -> None:
    cells, starts = grid.cells, grid.starts
    for index in range(len(receivers)):
        starts[cells[1, receivers[index].y] * grid.side + cells[0, receivers[index].x] + 2] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    for index in range(len(receivers)):
        receiver = receivers[index]
        cell = cells[1, receiver.y] * grid.side + cells[0, receiver.x] + 1
        at = starts[cell]
        starts[cell] += 1
        grid.points[0, at], grid.points[1, at] = receiver.x + 0.5, receiver.y + 0.5
        grid.points[2, at], grid.owners[at] = receiver.nearness, receiver.owner


@kernel
def _cast(
    geometry: Geometry,
    meshes: np.ndarray,
    matrices: np.ndarray,
    all_faces: bool,
    centre: np.ndarray,
    near: float,
    window: Window,
    grid: _Grid,
    scratch: np.ndarray,
) -> None:
    for index in range(len(meshes)):
        matrix = matrices[index]
        frustum = view_of(matrix[:3], near, window)[0]
        for cluster in range(geometry.starts[meshes[index]], geometry.starts[meshes[index] + 1]):
            if outside(geometry.bounds[cluster], frustum):
                continue
            corners = geometry.corners[cluster]
            project(corners, matrix[:3], centre, near, window, scratch)
            for lane in range(CLUSTER):
                if scratch[COVERED, lane] != 0:
                    _occlude(scratch[:, lane], corners[:, lane], matrix[3], all_faces, grid)


@inline
def _occlude(triangle: np.ndarray, corners: np.ndarray, to_nearness: np.ndarray, all_faces: bool, grid: _Grid) -> None:
    """Put the receivers behind one triangle in its shadow."""
    cells, starts = grid.cells, grid.starts
    left, right = cells[0, np.uint64(triangle[LEFT] + 0.49)], cells[0, np.uint64(triangle[RIGHT] - 0.5)] + 1
    top, bottom = cells[1, np.uint64(triangle[TOP] + 0.49)], cells[1, np.uint64(triangle[BOTTOM] - 0.5)] + 1
    while top < bottom and starts[top * grid.side + left] == starts[top * grid.side + right]:
        top += 1
    if top == bottom:
        return
    a, b, c = edges(vector(triangle), vector(triangle, 3), vector(triangle, 6))
    volume = dot(vector(triangle), a)
    if not (volume < 0 or (all_faces and volume > 0)):
        return
    a, b, c = scale(a, 1 / volume), scale(b, 1 / volume), scale(c, 1 / volume)
    axis, shift = vector(to_nearness), to_nearness[3]
    heights = dot(axis, vector(corners)), dot(axis, vector(corners, 3)), dot(axis, vector(corners, 6))
    plane = mix((a, b, c), add(heights, (shift, shift, shift)))
    offset = _SLOPE_OFFSET * max(abs(plane[0]), abs(plane[1])) + _CONSTANT_OFFSET if all_faces else 0.0
    xs, ys, nearness = grid.points[0], grid.points[1], grid.points[2]
    for row in range(top, bottom):
        first = np.uint64(starts[row * grid.side + left])
        for at in range(first, np.uint64(starts[row * grid.side + right])):
            point = (xs[at], ys[at], 1.0)
            inside, value = (dot(a, point) >= 0) & (dot(b, point) >= 0) & (dot(c, point) >= 0), dot(plane, point)
            nearness[at] = np.inf if inside & (value <= 1) & (value - offset > nearness[at]) else nearness[at]


@kernel
def _mark(grid: _Grid, count: int, bit: int, shadowed: np.ndarray) -> None:
    for at in range(count):
        if grid.points[2, at] == np.inf:
            shadowed[grid.owners[at] & 3, grid.owners[at] >> 2] |= bit
