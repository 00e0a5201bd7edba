"""Mipmapped textures and their trilinear lookup. A texel is a uint32, red in its low byte."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from canon_gym.rendering.kernel import Vector, clamp, inline
from canon_gym.rendering.mipmaps import MIPMAPS

MAX_LEVELS = 16


class Textures(NamedTuple):
    texels: np.ndarray
    levels: np.ndarray
    """(textures, MAX_LEVELS, 4): each level's first texel, width, height, and the stride between faces."""
    extra: np.ndarray
    """The texels of the textures from `first_extra` on, so that adding a few does not copy the rest."""
    first_extra: int


def pack(textures: Sequence[np.ndarray], mipmaps: str) -> Textures:
    """Each texture is (faces, H, W, 3) uint8, with one face or a cube's six. `mipmaps` is a key of `MIPMAPS`."""
    texels, used = [np.zeros(0, np.uint32)], 0
    levels = np.zeros((len(textures), MAX_LEVELS, 4), np.int64)
    for index, texture in enumerate(textures):
        faces = [Image.fromarray(face) for face in texture]
        for level in range(MAX_LEVELS):
            width, height = faces[0].size
            levels[index, level] = used, width, height, width * height * (len(faces) > 1)
            texels += [np.frombuffer(face.tobytes("raw", "RGBX"), "<u4") for face in faces]
            used += width * height * len(faces)
            faces = [MIPMAPS[mipmaps](face) for face in faces]
    return Textures(np.concatenate(texels), levels, np.zeros(0, np.uint32), len(levels))


def unpacked(packed: Textures, index: int) -> np.ndarray:
    """A view of a texture as `pack` was given it."""
    start, width, height, stride = packed.levels[index, 0]
    return packed.texels[start:][: 6 * stride or width * height].view(np.uint8).reshape(-1, height, width, 4)[..., :3]


def extended(packed: Textures, extra: Sequence[np.ndarray], mipmaps: str) -> Textures:
    """`packed` is as `pack` made it."""
    added = pack(extra, mipmaps)
    return packed._replace(levels=np.concatenate([packed.levels, added.levels]), extra=added.texels)


@inline
def _blend(a: int, b: int, weight: int) -> int:
    """Mix all three colours of two spread texels at once; `weight` is of 256."""
    return ((a * (256 - weight) + b * weight + 0x008000800080) >> 8) & 0x00FF00FF00FF


@inline
def _spread(texel: Any) -> int:
    """Give each byte 16 bits: red, blue, green."""
    value = np.int64(texel)
    return int((value & 0xFF00FF) | ((value & 0xFF00) << 24))


@inline
def _neighbours(coordinate: float, size: int, repeat: bool) -> tuple[int, int, int]:
    fixed = int(coordinate * size * 256) - 128
    low = fixed >> 8
    high = low + 1
    if low < 0:
        low = size - 1 if repeat else 0
    if high >= size:
        high = 0 if repeat else size - 1
    return low, high, fixed & 255


@inline
def _bilinear(texels: np.ndarray, level: np.ndarray, face: int, u: float, v: float, repeat: bool) -> int:
    left, right, across = _neighbours(u, level[1], repeat)
    top, bottom, down = _neighbours(v, level[2], repeat)
    upper = level[0] + face * level[3] + top * level[1]
    lower = upper + (bottom - top) * level[1]
    a, b = texels[np.uint64(upper + left)], texels[np.uint64(upper + right)]
    c, d = texels[np.uint64(lower + left)], texels[np.uint64(lower + right)]
    return _blend(_blend(_spread(a), _spread(b), across), _blend(_spread(c), _spread(d), across), down)


@inline
def _on_face(direction: Vector, face: int) -> tuple[float, float]:
    """OpenGL's cube-map coordinates."""
    x, y, z = direction
    half = 0.5 / (x if face < 2 else y if face < 4 else z)
    u = -z * half if face < 2 else x * (abs(half) if face < 4 else half)
    v = z * half if face >> 1 == 1 else -y * abs(half)
    return u + 0.5, v + 0.5


@inline
def locate(size: tuple[float, float], cube: bool, at: Vector, right: Vector, below: Vector) -> Any:
    """The face, u, v and level of detail of a pixel whose neighbours' texture coordinates are `right` and `below`.

    It reads no memory, so that a loop around it compiles to SIMD.
    """
    face = 0
    if cube:
        x, y, z = abs(at[0]), abs(at[1]), abs(at[2])
        face = int(at[0] < 0) if (x >= y) & (x >= z) else 2 + int(at[1] < 0) if y >= z else 4 + int(at[2] < 0)
        (u, v), (u1, v1), (u2, v2) = _on_face(at, face), _on_face(right, face), _on_face(below, face)
    else:
        (u, v), (u1, v1), (u2, v2) = at[:2], right[:2], below[:2]
    width, height = size
    footprint = max(
        ((u1 - u) * width) ** 2 + ((v1 - v) * height) ** 2, ((u2 - u) * width) ** 2 + ((v2 - v) * height) ** 2
    )
    # A float's bits are its logarithm, to within 0.09: here half of it, in 256ths of a level.
    detail = clamp((np.float64(footprint).view(np.int64) >> 45) - 1023 * 128, 0, (MAX_LEVELS - 2) * 256)
    if not cube:
        u, v = u - np.floor(u), v - np.floor(v)
    return face, clamp(u, 0.0, 1.0), clamp(v, 0.0, 1.0), detail


@inline
def sample(texels: np.ndarray, levels: np.ndarray, cube: bool, face: int, u: float, v: float, detail: int) -> int:
    """The texel at a place that `locate` gave, for `colour_of`."""
    texel = _bilinear(texels, levels[np.uint64(detail >> 8)], face, u, v, not cube)
    if detail & 255:
        coarse = _bilinear(texels, levels[np.uint64((detail >> 8) + 1)], face, u, v, not cube)
        texel = _blend(texel, coarse, detail & 255)
    return texel


@inline
def colour_of(texel: int) -> Vector:
    """From 0 to 255. AVX2 converts 32-bit integers alone."""
    return float(np.int32(texel & 255)), float(np.int32(texel >> 32)), float(np.int32((texel >> 16) & 255))
