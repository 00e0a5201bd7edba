"""Visibility: which triangle is nearest at each sample of each pixel.

Triangles stay in homogeneous pixel coordinates (x * depth, y * depth, depth). Their edge equations hold even
where a corner is behind the camera, so clipping at the near plane is a test on each sample's depth.
"""

from typing import Any, TypeAlias

import numpy as np

from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.kernel import Vector, add, cross, dot, inline, kernel, mix, scale, subtract, vector

TRIANGLE_BITS = 21
"""A hit is `(instance + 1) << TRIANGLE_BITS | triangle of its mesh`, and 0 where nothing is seen."""
MAX_INSTANCES = 2 ** (31 - TRIANGLE_BITS) - 1
_SUBPIXELS = 256
"""Corners are rounded to a grid this many times finer than the pixels."""
_MARGIN = 1e-3 + 0.5 / _SUBPIXELS
TILE = 8
"""The side of the squares by which hidden triangles are found, in pixels."""
_LONG_SPAN = 16
"""From this many pixels on, SIMD pays."""

Window: TypeAlias = tuple[int, int, int, int]
"""Left, right, top and bottom, as slices take them."""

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
    on_top: bool,
    samples: np.ndarray,
    near: float,
    window: Window,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
    scratch: np.ndarray,
    tiles: np.ndarray,
) -> None:
    """Draw `instances` into `nearness` (1 / depth) and `hits`, both (samples, H, W).

    `meshes[i]` is instance i's mesh and `to_pixels[i]` its (3, 4) projection. `samples` is (samples, 2):
    places within a pixel. Only the pixels in `window` are drawn. At equal depth the higher hit wins, so the order
    changes nothing but the speed: near things should come first. With `on_top`, the later one wins instead.
    `tiles` is scratch, of shape (H / TILE, W).
    """
    filled, surveyed = 0, False
    left, right, top, bottom = window
    for instance in instances:
        matrix = to_pixels[instance]
        x, y, z, shift = vector(matrix[0]), vector(matrix[1]), vector(matrix[2]), vector(matrix[:, 3])
        eye = scale(mix(edges(x, y, z), shift), 1 / dot(x, cross(y, z)))
        frustum = (
            _plane(z, shift[2] - near),
            _plane(subtract(x, scale(z, left)), shift[0] - shift[2] * left),
            _plane(subtract(y, scale(z, top)), shift[1] - shift[2] * top),
            _plane(subtract(scale(z, right), x), shift[2] * right - shift[0]),
            _plane(subtract(scale(z, bottom), y), shift[2] * bottom - shift[1]),
        )
        first = geometry.starts[meshes[instance]]
        for cluster in range(first, geometry.starts[meshes[instance] + 1]):
            if _unseen(geometry.bounds[cluster], frustum, eye):
                continue
            _project(geometry.corners[cluster], matrix, samples, near, window, scratch)
            for lane in range(CLUSTER):
                if scratch[_SAMPLES, lane] != 0 and not (surveyed and _hidden(scratch[:, lane], tiles)):
                    hit = ((instance + 1) << TRIANGLE_BITS) + (cluster - first) * CLUSTER + lane
                    claim = np.int32(hit), np.int32(2**31 - 1 if on_top else hit), np.float32(1 / near)
                    filled += _fill(scratch[:, lane], claim, samples, near, inverse_depth, hits)
        if 4 * filled > hits.size:  # Enough is newly covered to hide much of what follows.
            _survey(inverse_depth, tiles)
            filled, surveyed = 0, True


@kernel
def _survey(inverse_depth: np.ndarray, tiles: np.ndarray) -> None:
    """Put the nearness of each tile's farthest sample into the first columns of `tiles`."""
    planes, height, width = inverse_depth.shape
    for top in range(0, height, TILE):
        least = tiles[top // TILE]
        for column in range(width):
            least[column] = np.inf
        for plane in range(planes):
            for row in range(top, min(top + TILE, height)):
                values = inverse_depth[plane, row]
                for column in range(width):
                    least[column] = _smaller(least[column], values[column])
        for column in range(width):
            least[column // TILE] = _smaller(least[column], least[column // TILE] if column % TILE else np.inf)


@inline
def _hidden(triangle: np.ndarray, tiles: np.ndarray) -> bool:
    """Whether every tile that a triangle may touch is covered by something well in front of it."""
    depth = _smaller(_smaller(triangle[2], triangle[5]), triangle[8])
    last_row = min(int(triangle[_BOTTOM]) // TILE, tiles.shape[0] - 1)
    last_column = min(int(triangle[_RIGHT]), tiles.shape[1] - 1) // TILE
    for row in range(int(triangle[_TOP]) // TILE, last_row + 1):
        for column in range(int(triangle[_LEFT]) // TILE, last_column + 1):
            if not tiles[np.uint64(row), np.uint64(column)] * depth > 1.01:
                return False
    return True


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
    window: Window,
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
    for axis, start, limit in ((0, f(window[0]), f(window[1])), (1, f(window[2]), f(window[3]))):
        a, b, c, az, bz, cz = out[axis], out[3 + axis], out[6 + axis], out[2], out[5], out[8]
        low, high = out[_LEFT + 2 * axis], out[_RIGHT + 2 * axis]
        for i in range(lanes):
            pa, pb, pc = a[i] / az[i], b[i] / bz[i], c[i] / cz[i]
            # A corner behind the camera has no place in the image: the edges alone bound that triangle.
            ahead = (az[i] > 0) & (bz[i] > 0) & (cz[i] > 0)
            low[i] = _larger(_smaller(_smaller(pa, pb), pc) - f(_MARGIN), start) if ahead else start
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
    # On the grid, corners and sides meet samples exactly. A nudge gives each such sample to one triangle.
    return (np.rint(x * up) - 2e-3) * down, (np.rint(y * up) + 2e-5) * down, depth


@inline
def _fill(
    triangle: np.ndarray, claim: Any, samples: np.ndarray, near: float, inverse_depth: np.ndarray, hits: np.ndarray
) -> int:
    """Return the number of samples tested. `claim` is as `_test` takes it."""
    corner = _snapped(vector(triangle), near)
    sides = edges(corner, _snapped(vector(triangle, 3), near), _snapped(vector(triangle, 6), near))
    volume = dot(corner, sides[0])
    if not volume > 0:
        return 0
    slope = scale(add(add(sides[0], sides[1]), sides[2]), 1 / volume)
    a, b, c = _limits(sides[0]), _limits(sides[1]), _limits(sides[2])
    covered, tested = int(triangle[_SAMPLES]), 0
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
def identify(hits: np.ndarray, instances: np.ndarray, shown: np.ndarray) -> None:
    """For (H, W) hits, write 1 + the instance of each, and set `shown` at each such number."""
    for row in range(hits.shape[0]):
        for column in range(hits.shape[1]):
            instances[row, column] = instance = hits[row, column] >> TRIANGLE_BITS
            shown[np.uint64(instance)] = True


@kernel
def cover(hits: np.ndarray, instance: int, out: np.ndarray) -> None:
    """Set the pixels of `out` in which a sample hits the instance."""
    for sample in range(hits.shape[0]):
        for row in range(hits.shape[1]):
            for column in range(hits.shape[2]):
                out[row, column] |= hits[sample, row, column] >> TRIANGLE_BITS == instance + 1
