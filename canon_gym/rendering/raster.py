"""Visibility: which triangle is nearest at each sample of each pixel.

Triangles stay in homogeneous pixel coordinates (x * depth, y * depth, depth). Their edge equations hold even
where a corner is behind the camera, so clipping at the near plane is a test on each sample's depth.
"""

from typing import Any

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import Vector, add, cross, dot, inline, kernel, mix, scale, subtract, vector

TRIANGLE_BITS = 21
"""A hit is `(instance + 1) << TRIANGLE_BITS | triangle of its mesh`, and 0 where nothing is seen."""
MAX_INSTANCES = 2 ** (31 - TRIANGLE_BITS) - 1
_SUBPIXELS = 256
"""Corners are rounded to a grid this many times finer than the pixels."""
_MARGIN = 1e-3 + 0.5 / _SUBPIXELS

# Rows of the per-cluster scratch array, after the nine corner coordinates.
_LEFT, _RIGHT, _TOP, _BOTTOM, _SAMPLES = range(9, 14)
SCRATCH_SHAPE = (14, CLUSTER)


@inline
def edges(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    """Each one's dot product with (x, y, 1) is proportional to the weight of the opposite corner."""
    return cross(c, b), cross(a, c), cross(b, a)


@kernel
def rasterize(
    geometry: Geometry,
    meshes: np.ndarray,
    to_pixels: np.ndarray,
    instances: np.ndarray,
    samples: np.ndarray,
    near: float,
    nearness: np.ndarray,
    hits: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Draw `instances` into `nearness` (1 / depth) and `hits`, both (samples, H, W).

    `meshes[i]` is instance i's mesh and `to_pixels[i]` its (3, 4) projection. `samples` is (samples, 2):
    places within a pixel.
    """
    _, height, width = hits.shape
    for instance in instances:
        matrix = to_pixels[instance]
        x, y, z, shift = vector(matrix[0]), vector(matrix[1]), vector(matrix[2]), vector(matrix[:, 3])
        eye = scale(mix(edges(x, y, z), shift), 1 / dot(x, cross(y, z)))
        frustum = (
            _plane(z, shift[2] - near),
            _plane(x, shift[0]),
            _plane(y, shift[1]),
            _plane(subtract(scale(z, width), x), shift[2] * width - shift[0]),
            _plane(subtract(scale(z, height), y), shift[2] * height - shift[1]),
        )
        first = geometry.starts[meshes[instance]]
        for cluster in range(first, geometry.starts[meshes[instance] + 1]):
            if _unseen(geometry.bounds[cluster], frustum, eye):
                continue
            _project(geometry.corners[cluster], matrix, samples, near, width, height, scratch)
            for lane in range(CLUSTER):
                if scratch[_SAMPLES, lane] != 0:
                    hit = ((instance + 1) << TRIANGLE_BITS) + (cluster - first) * CLUSTER + lane
                    _fill(scratch[:, lane], hit, samples, near, nearness, hits)


@inline
def _plane(normal: Vector, offset: float) -> tuple[Vector, float]:
    length = np.sqrt(dot(normal, normal))
    return scale(normal, 1 / length), offset / length


@inline
def _unseen(bounds: np.ndarray, frustum: Any, eye: Vector) -> bool:
    """Whether a cluster is out of view, or faces away as a whole."""
    centre, radius = vector(bounds), bounds[3]
    outside = False
    for normal, offset in frustum:
        outside |= dot(normal, centre) + offset < -radius
    if outside:
        return True
    sight = subtract(centre, eye)
    return dot(sight, vector(bounds, 4)) >= bounds[7] * np.sqrt(dot(sight, sight)) + radius * (1 + bounds[7])


@kernel
def _project(
    corners: np.ndarray,
    matrix: np.ndarray,
    samples: np.ndarray,
    near: float,
    width: int,
    height: int,
    out: Any,
) -> None:
    """Transform a cluster and bound its triangles, in loops without branches that compile to SIMD.

    Most triangles are smaller than a pixel: row `_SAMPLES` gets a bit for each sample that one may cover.
    """
    f = np.float32
    lanes = out.shape[1]
    for axis in range(3):
        mx, my, mz, shift = f(matrix[axis, 0]), f(matrix[axis, 1]), f(matrix[axis, 2]), f(matrix[axis, 3])
        for row in range(0, 9, 3):
            xs, ys, zs, result = corners[row], corners[row + 1], corners[row + 2], out[row + axis]
            for i in range(lanes):
                result[i] = mx * xs[i] + my * ys[i] + mz * zs[i] + shift
    for axis, limit in ((0, f(width)), (1, f(height))):
        a, b, c, az, bz, cz = out[axis], out[3 + axis], out[6 + axis], out[2], out[5], out[8]
        low, high = out[_LEFT + 2 * axis], out[_RIGHT + 2 * axis]
        for i in range(lanes):
            pa, pb, pc = a[i] / az[i], b[i] / bz[i], c[i] / cz[i]
            # A corner behind the camera has no place in the picture: the edges alone bound that triangle.
            ahead = (az[i] > 0) & (bz[i] > 0) & (cz[i] > 0)
            low[i] = _larger(_smaller(_smaller(pa, pb), pc) - f(_MARGIN), f(0)) if ahead else f(0)
            high[i] = _smaller(_larger(_larger(pa, pb), pc) + f(_MARGIN), limit) if ahead else limit
    left, right, top, bottom, covered = out[_LEFT], out[_RIGHT], out[_TOP], out[_BOTTOM], out[_SAMPLES]
    for i in range(lanes):
        covered[i] = 0
    for sample in range(len(samples)):
        x, y, bit = f(samples[sample, 0]), f(samples[sample, 1]), f(1 << sample)
        for i in range(lanes):
            inside = (np.ceil(left[i] - x) <= right[i] - x) & (np.ceil(top[i] - y) <= bottom[i] - y)
            covered[i] += bit if inside & (_larger(_larger(az[i], bz[i]), cz[i]) >= f(near)) else f(0)


@inline
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inline
def _limits(side: Vector) -> tuple[float, float, float]:
    """A side as x = slope * y + offset: the slope, and the offset as a left limit and as a right one.

    Two triangles that share a side get the same numbers, so no sample falls between them.
    """
    # A level side is tilted by a hair, in a way that also agrees between the two.
    across = side[0] if side[0] != 0 else side[1] * 1e-12
    offset = -side[2] / across
    return -side[1] / across, offset if across > 0 else -np.inf, offset if across < 0 else np.inf


@inline
def _snapped(corner: Vector, near: float) -> Vector:
    """As in OpenGL. Otherwise a sample on an outline may fall on its other side, and be centimetres off in depth."""
    x, y, depth = corner
    if not depth > near:
        return corner
    up, down = _SUBPIXELS / depth, depth / _SUBPIXELS
    return np.rint(x * up) * down, np.rint(y * up) * down, depth


@inline
def _fill(
    triangle: np.ndarray, hit: int, samples: np.ndarray, near: float, nearness: np.ndarray, hits: np.ndarray
) -> None:
    corner = _snapped(vector(triangle), near)
    sides = edges(corner, _snapped(vector(triangle, 3), near), _snapped(vector(triangle, 6), near))
    volume = dot(corner, sides[0])
    if not volume > 0:
        return
    slope = scale(add(add(sides[0], sides[1]), sides[2]), 1 / volume)
    a, b, c = _limits(sides[0]), _limits(sides[1]), _limits(sides[2])
    nearest = np.float32(1 / near)
    covered = int(triangle[_SAMPLES])
    for sample in range(len(samples)):
        if not covered >> sample & 1:
            continue
        dx, dy = samples[sample, 0], samples[sample, 1]
        left, right = np.float64(triangle[_LEFT]), np.float64(triangle[_RIGHT])
        first, last = np.int64(np.ceil(triangle[_TOP] - dy)), np.int64(np.floor(triangle[_BOTTOM] - dy))
        for row in range(first, last + 1):
            y = row + dy
            ay, by, cy = a[0] * y, b[0] * y, c[0] * y
            start = np.ceil(_larger(_larger(ay + a[1], by + b[1]), _larger(cy + c[1], left)) - dx)
            stop = np.ceil(_smaller(_smaller(ay + a[2], by + b[2]), _smaller(cy + c[2], right)) - dx)
            if not start < stop:
                continue
            base = slope[0] * dx + slope[1] * y + slope[2]
            column, end, plane, line = np.int64(start), np.int64(stop), np.uint64(sample), np.uint64(row)
            while column < end:
                value, at = np.float32(base + slope[0] * column), (plane, line, np.uint64(column))
                if (value >= nearness[at]) & (value <= nearest):
                    nearness[at], hits[at] = value, hit
                column += 1
