"""Unit primitives as grids of quads. Light is computed at vertices, so the grid shows in the highlights."""

import numpy as np

from canon_gym.rendering.geometry import Mesh


def box(quads: int) -> Mesh:
    """The cube from -1 to 1, with `quads` squared quads a side."""
    u, v = np.meshgrid(*[np.linspace(-1, 1, quads + 1)] * 2, indexing="ij")
    sides = []
    for normal, across, up in np.eye(3)[[[2, 0, 1], [0, 1, 2], [1, 2, 0]]]:
        for sign in (1, -1):
            points = sign * normal + u[..., None] * across + sign * v[..., None] * up
            sides.append(_grid(points, sign * normal))
    return _join(sides)


def plane(xs: np.ndarray, ys: np.ndarray) -> Mesh:
    """A rectangle that faces up, cut at these coordinates."""
    x, y = np.meshgrid(xs, ys, indexing="ij")
    return _grid(np.stack([x, y, np.zeros_like(x)], axis=-1), np.array([0, 0, 1.0]))


def cylinder(slices: int, stacks: int) -> Mesh:
    radii = np.linspace(0, 1, stacks + 1)
    return _join(
        [
            _lathe(slices, radii, -1, (0, -1)),
            tube(slices, stacks),
            _lathe(slices, radii[::-1], 1, (0, 1)),
        ]
    )


def underside(mesh: Mesh) -> Mesh:
    """The same triangles, seen from behind. They keep their normals, as OpenGL lights only one side."""
    return Mesh(mesh.corners[:, ::-1], mesh.normals[:, ::-1])


def tube(slices: int, stacks: int) -> Mesh:
    """A cylinder without its ends."""
    return _lathe(slices, 1, np.linspace(-1, 1, stacks + 1), (1, 0))


def dome(slices: int, stacks: int, up: bool, base: float = 0) -> Mesh:
    """The upper or lower half of a sphere whose centre is at the height `base`."""
    angles = np.linspace(0, np.pi / 2, stacks // 2 + 1)
    cosine, sine = np.cos(angles), np.sin(angles)
    radius, height = (cosine, sine) if up else (sine, -cosine)
    return _lathe(slices, radius, height + base, (radius, height))


def sphere(slices: int, stacks: int) -> Mesh:
    return _join([dome(slices, stacks, up=False), dome(slices, stacks, up=True)])


def _lathe(slices: int, radius: np.ndarray | float, height: np.ndarray | float, normal: tuple) -> Mesh:
    """Turn a profile about z. `normal` is the profile's, as (outward, upward)."""
    angles = (np.arange(slices + 1) % slices * 2 * np.pi / slices)[:, None]

    def turned(outward: np.ndarray | float, upward: np.ndarray | float) -> np.ndarray:
        return np.stack(np.broadcast_arrays(outward * np.cos(angles), outward * np.sin(angles), upward), -1)

    return _grid(turned(radius, height), turned(*normal))


def _grid(points: np.ndarray, normals: np.ndarray) -> Mesh:
    def triangles(grid: np.ndarray) -> np.ndarray:
        a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
        return np.stack([a, b, d, b, c, d], axis=2).reshape(-1, 3, 3)

    return Mesh(triangles(points), triangles(np.broadcast_to(normals, points.shape)))


def _join(meshes: list[Mesh]) -> Mesh:
    return Mesh(np.concatenate([m.corners for m in meshes]), np.concatenate([m.normals for m in meshes]))
