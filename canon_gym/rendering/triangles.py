"""From a cluster of triangles to the spans of samples that each covers.

Triangles stay in homogeneous pixel coordinates (x * depth, y * depth, depth). Their edge equations hold even
where a corner is behind the camera, so clipping at the near plane is a test on each sample's depth.
"""

from typing import Any, TypeAlias

import numpy as np

from canon_gym.rendering.geometry import CLUSTER
from canon_gym.rendering.kernel import (
    Vector,
    add,
    cross,
    dot,
    inline,
    kernel,
    larger,
    mix,
    scale,
    smaller,
    subtract,
    vector,
)

TRIANGLE_BITS = 21
"""A hit is `(instance + 1) << TRIANGLE_BITS | triangle of its mesh`, and 0 where nothing is seen."""
MAX_INSTANCES = 2 ** (31 - TRIANGLE_BITS) - 1
SUBPIXELS = 256
"""Corners are rounded to a grid this many times finer than the pixels."""
_MARGIN = 1e-3 + 0.5 / SUBPIXELS

Window: TypeAlias = tuple[int, int, int, int]
"""Left, right, top and bottom, as slices take them."""
Clip: TypeAlias = Vector | None
"""A plane, as its inverse depth over (x, y, 1). Only what lies beyond it is rendered. Numba compiles a kernel apart
for None, without the tests."""

# Rows of the per-cluster scratch array, after the nine corner coordinates.
LEFT, RIGHT, TOP, BOTTOM, COVERED = range(9, 14)
_IMAGE = 14
"""From this row on, each corner's x and y in the image."""
SCRATCH_SHAPE = (20, CLUSTER)
_SLACK, _SMALL = 4e-3, 100
"""In pixels: more than rounding moves a corner, and the sum of a small triangle's distances from a sample."""


@inline
def edges(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    """Each one's dot product with (x, y, 1) is proportional to the weight of the opposite corner."""
    return cross(c, b), cross(a, c), cross(b, a)


@inline
def view_of(matrix: np.ndarray, near: float, window: Window) -> Any:
    """In the frame of a mesh with this (3, 4) projection: the planes of the frustum, and the eye."""
    left, right, top, bottom = window
    x, y, z, shift = vector(matrix[0]), vector(matrix[1]), vector(matrix[2]), vector(matrix[:, 3])
    frustum = (
        _plane(z, shift[2] - near),
        _plane(subtract(x, scale(z, left)), shift[0] - shift[2] * left),
        _plane(subtract(y, scale(z, top)), shift[1] - shift[2] * top),
        _plane(subtract(scale(z, right), x), shift[2] * right - shift[0]),
        _plane(subtract(scale(z, bottom), y), shift[2] * bottom - shift[1]),
    )
    return frustum, scale(mix(edges(x, y, z), shift), 1 / dot(x, cross(y, z)))


@inline
def _plane(normal: Vector, offset: float) -> tuple[Vector, float]:
    """Without a normal it is all NaN, and excludes nothing."""
    length = np.sqrt(dot(normal, normal))
    return scale(normal, 1 / length), offset / length


@inline
def outside(bounds: np.ndarray, frustum: Any) -> bool:
    """Whether a cluster is out of view."""
    centre, radius, beyond = vector(bounds), bounds[3], False
    for normal, offset in frustum:
        beyond |= dot(normal, centre) + offset < -radius
    return beyond


@inline
def unseen(bounds: np.ndarray, view: Any) -> bool:
    """Whether a cluster is out of view, or faces away as a whole."""
    frustum, eye = view
    if outside(bounds, frustum):
        return True
    sight = subtract(vector(bounds), eye)
    return dot(sight, vector(bounds, 4)) >= bounds[7] * np.sqrt(dot(sight, sight)) + bounds[3] * (1 + bounds[7])


@kernel
def project(
    corners: np.ndarray,
    matrix: np.ndarray,
    samples: np.ndarray,
    near: float,
    window: Window,
    out: Any,
) -> None:
    """Transform a cluster and bound its triangles, in loops without branches that compile to SIMD.

    Most triangles are smaller than a pixel: row `COVERED` gets a bit for each sample that one may cover.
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
        low, high = out[LEFT + 2 * axis], out[RIGHT + 2 * axis]
        for i in range(lanes):
            pa, pb, pc = a[i] / az[i], b[i] / bz[i], c[i] / cz[i]
            # A corner behind the camera has no place in the image: the edges alone bound that triangle.
            ahead = (az[i] > 0) & (bz[i] > 0) & (cz[i] > 0)
            low[i] = larger(smaller(smaller(pa, pb), pc) - f(_MARGIN), start) if ahead else start
            high[i] = smaller(larger(larger(pa, pb), pc) + f(_MARGIN), limit) if ahead else limit
    left, right, top, bottom, covered = out[LEFT], out[RIGHT], out[TOP], out[BOTTOM], out[COVERED]
    for i in range(lanes):
        covered[i] = 0
    for sample in range(len(samples)):
        x, y, bit = f(samples[sample, 0]), f(samples[sample, 1]), f(1 << sample)
        for i in range(lanes):
            inside = (np.ceil(left[i] - x) <= right[i] - x) & (np.ceil(top[i] - y) <= bottom[i] - y)
            covered[i] += bit if inside & (larger(larger(az[i], bz[i]), cz[i]) >= f(near)) else f(0)


@kernel
def cull(samples: np.ndarray, out: Any) -> None:
    """After `project`: take the bits out of `COVERED` that a small triangle cannot have, since it faces away, or the
    one sample within its bounds lies beside it. That spares most of them the exact test."""
    f = np.float32
    left, right, top, bottom, covered = out[LEFT], out[RIGHT], out[TOP], out[BOTTOM], out[COVERED]
    for corner in range(3):
        xs, ys, depths = out[3 * corner], out[3 * corner + 1], out[3 * corner + 2]
        us, vs = out[_IMAGE + 2 * corner], out[_IMAGE + 2 * corner + 1]
        for i in range(out.shape[1]):
            inverse = f(1) / depths[i] if depths[i] > 0 else f(np.nan)
            us[i], vs[i] = xs[i] * inverse, ys[i] * inverse
    au, av, bu, bv, cu, cv = (
        out[_IMAGE],
        out[_IMAGE + 1],
        out[_IMAGE + 2],
        out[_IMAGE + 3],
        out[_IMAGE + 4],
        out[_IMAGE + 5],
    )
    for sample in range(len(samples)):
        dx, dy, bit = f(samples[sample, 0]), f(samples[sample, 1]), np.int32(1 << sample)
        for i in range(out.shape[1]):
            x, y = np.ceil(left[i] - dx) + dx, np.ceil(top[i] - dy) + dy
            ax, ay, bx, by, cx, cy = au[i] - x, av[i] - y, bu[i] - x, bv[i] - y, cu[i] - x, cv[i] - y
            a, b, c = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
            reach = abs(ax) + abs(ay) + abs(bx) + abs(by) + abs(cx) + abs(cy)
            margin = f(_SLACK) * reach + f(_SLACK)
            alone = (x + f(0.99) > right[i]) & (y + f(0.99) > bottom[i])
            beside = alone & ((a > margin) | (b > margin) | (c > margin))
            missed = (reach < f(_SMALL)) & (beside | (a + b + c > margin + margin))
            covered[i] = f(np.int32(covered[i]) & ~(bit if missed else np.int32(0)))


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
    up, down = SUBPIXELS / depth, depth / SUBPIXELS
    # On the grid, corners and sides meet samples exactly. A nudge gives each such sample to one triangle.
    return (np.rint(x * up) - 2e-3) * down, (np.rint(y * up) + 2e-5) * down, depth


@inline
def sides_of(triangle: np.ndarray, near: float) -> tuple[tuple[Vector, Vector, Vector], float]:
    """The `edges` of a column of the scratch array, and a volume that is positive if it faces the camera."""
    corner = _snapped(vector(triangle), near)
    sides = edges(corner, _snapped(vector(triangle, 3), near), _snapped(vector(triangle, 6), near))
    return sides, dot(corner, sides[0])


@inline
def outline(sides: tuple[Vector, Vector, Vector], volume: float) -> tuple[Vector, Any]:
    """A triangle's inverse depth over (x, y, 1), and its limits for `span`."""
    slope = scale(add(add(sides[0], sides[1]), sides[2]), 1 / volume)
    return slope, (_limits(sides[0]), _limits(sides[1]), _limits(sides[2]))


@inline
def span(slope: Vector, limits: Any, clip: Clip, left: float, right: float, dx: float, y: float) -> tuple[float, float]:
    """The columns, as a slice takes them, whose samples at (column + dx, y) are inside. They may be NaN."""
    a, b, c = limits
    if clip is not None:
        # The hair keeps the limit finite where both planes face the camera squarely.
        cut = _limits(add(subtract(clip, slope), (1e-30, 0.0, 0.0)))
        left, right = larger(cut[0] * y + cut[1], left), smaller(cut[0] * y + cut[2], right)
    ay, by, cy = a[0] * y, b[0] * y, c[0] * y
    start = np.ceil(larger(larger(ay + a[1], by + b[1]), larger(cy + c[1], left)) - dx)
    stop = np.ceil(smaller(smaller(ay + a[2], by + b[2]), smaller(cy + c[2], right)) - dx)
    return start, stop
