"""Meshes, packed into small clusters that the rasterizer can reject whole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CLUSTER = 32
"""Triangles per cluster."""


class Mesh(NamedTuple):
    """Triangles, counter-clockwise seen from outside. Each array is (triangles, 3 corners, values)."""

    corners: np.ndarray
    normals: np.ndarray
    uv: np.ndarray | None = None


class Geometry(NamedTuple):
    corners: np.ndarray
    """(clusters, 9, CLUSTER) float32, laid out so that a cluster is transformed with SIMD."""
    bounds: np.ndarray
    """(clusters, 8) float32: centre, radius, mean normal, and the sine of the normals' spread."""
    vertices: np.ndarray
    """(clusters * CLUSTER, 3, 8) float32: position, normal and uv, laid out for shading one triangle."""
    starts: np.ndarray
    """(meshes + 1,) the first cluster of each mesh."""


def face_normals(corners: np.ndarray) -> np.ndarray:
    """Unit normals of (..., 3, 3) triangles; zero for one without area."""
    normals = np.cross(corners[..., 1, :] - corners[..., 0, :], corners[..., 2, :] - corners[..., 0, :])
    return normals / np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), 1e-30)


def pack(meshes: Sequence[Mesh]) -> Geometry:
    clustered = [_cluster(mesh) for mesh in meshes]
    vertices = np.concatenate(clustered)
    corners = np.ascontiguousarray(vertices[:, :, :3].reshape(-1, CLUSTER, 9).transpose(0, 2, 1))
    points = corners.reshape(-1, 3, 3, CLUSTER)
    centre = (points.min(axis=3).min(axis=1) + points.max(axis=3).max(axis=1)) / 2
    radius = np.sqrt(np.square(points - centre[:, None, :, None]).sum(axis=2).max(axis=(1, 2)))

    normals = face_normals(vertices[:, :, :3]).reshape(-1, CLUSTER, 3)
    axis = normals.sum(axis=1)
    axis /= np.maximum(np.linalg.norm(axis, axis=1, keepdims=True), 1e-30)
    cosine = np.where(normals.any(axis=2), np.einsum("ctk,ck->ct", normals, axis), 1).min(axis=1)
    spread = np.sqrt(1 - np.square(np.clip(cosine, 0, 1))) + 1e-3

    bounds = np.column_stack([centre, radius * 1.001, axis, spread]).astype(np.float32)
    return Geometry(corners, bounds, vertices, np.cumsum([0, *(len(c) // CLUSTER for c in clustered)]))


def _cluster(mesh: Mesh) -> np.ndarray:
    """Order triangles by facing, then along a Z-curve, and pad each facing to whole clusters."""
    uv = np.zeros((len(mesh.corners), 3, 2)) if mesh.uv is None else mesh.uv
    vertices = np.concatenate([mesh.corners, mesh.normals, uv], axis=2, dtype=np.float32)
    normals = face_normals(mesh.corners)
    facing = np.concatenate([normals, -normals], axis=1).argmax(axis=1)

    centres = mesh.corners[:, 0] + mesh.corners[:, 1] + mesh.corners[:, 2]
    cells = ((centres - centres.min(axis=0)) * (255 / max(np.ptp(centres, axis=0).max(), 1e-30))).astype(int)
    spaced = sum(((np.arange(256) >> bit) & 1) << 3 * bit for bit in range(8))
    order = np.argsort(np.take(spaced, cells) @ [1, 2, 4], kind="stable")

    groups = []
    for side in np.unique(facing):
        group = vertices[order[facing[order] == side]]
        groups += [group, np.broadcast_to(group[-1, 0], (-len(group) % CLUSTER, 3, 8))]
    return np.concatenate(groups)
