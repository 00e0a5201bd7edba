"""A pixel's colour: the mean over its four samples, with shadows, the mirror, and what is translucent in front."""

from typing import Any, NamedTuple

import numpy as np

from canon_gym.rendering.geometry import Geometry
from canon_gym.rendering.kernel import (
    Vector,
    add,
    get,
    inline,
    kernel,
    prefetch,
    put,
    saturate,
    scale,
    subtract,
    vector,
)
from canon_gym.rendering.lighting import Surfaces, prepared_for, row_of
from canon_gym.rendering.runs import RUN_LENGTH, colour_run
from canon_gym.rendering.textures import Textures
from canon_gym.rendering.triangles import TRIANGLE_BITS

SAMPLES = ((0.375, 0.875), (0.875, 0.625), (0.125, 0.375), (0.625, 0.125))
"""The standard 4x multisample pattern, as (x, y) from a pixel's top left corner."""

TINT, VEILED, VEIL_SIZE = 4, 7, 8
"""A veil is (H, W, VEIL_SIZE) float32, and stands for all that is translucent in front of a pixel. It has each sample's
opacity, from `TINT` on the colour that is added, and at `VEILED` whether there is anything."""


class Effects(NamedTuple):
    """By default there are none. Each default has the type of the real thing, so one compiled kernel serves both."""

    reflection: np.ndarray = np.zeros((2, 2, 3), np.uint8)[:, ::-1]
    """(H, W, 3), added to the hits from `mirror_start` up to `mirror_stop`."""
    mirror_start: int = 0
    mirror_stop: int = 0
    shadowed: np.ndarray = np.zeros((0, 0, 0), np.uint8)
    """(4, H, W): bit n - 1 is set where the light of term n does not reach."""
    relit: np.ndarray = np.zeros((0, 0), bool)
    """(H, W): the pixels whose shadows or reflection are not those that the image already shows."""
    veil: np.ndarray = np.zeros((0, 0, VEIL_SIZE), np.float32)


NO_EFFECTS = Effects()


@kernel
def shade(
    geometry: Geometry,
    textures: Textures,
    seen: Surfaces,
    effects: Effects,
    hits: np.ndarray,
    stale: np.ndarray,
    prepared: np.ndarray,
    runs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Colour the pixels of `out` in which an instance shows that has `stale[instance + 1]`; 0 is the sky.
    Veiled and relit pixels are always coloured.

    `prepared` and `runs` are scratch: a few `PREPARED` for each column, and one `RUN`.
    """
    height, width, _ = out.shape
    run, hit, veil = runs[0], 0, effects.veil
    for slot in range(len(prepared)):
        prepared[slot].hit = -1
    for row in range(height):
        stop = 0
        while stop < width:
            # A run is one pixel, or several in a row whose samples all hit one triangle.
            start, found = stop, _found(hits, row, stop)
            stop += 1
            if _all_are(found, found[0]):
                while stop < min(start + RUN_LENGTH, width) and _all_are(_found(hits, row, stop), found[0]):
                    stop += 1
            wanted = False
            for each in found:
                wanted |= stale[np.uint64(each >> TRIANGLE_BITS)]
            if len(effects.relit):
                for column in range(start, stop):
                    wanted |= effects.relit[row, column]
            veiled = False
            if len(veil):
                for column in range(start, stop):
                    veiled |= veil[row, column, VEILED] != 0
            if not (wanted or veiled):
                continue
            count, pending = stop - start, 15
            if row + 1 < height:  # Small triangles are each used once, and memory is slow to bring their corners.
                for below in _found(hits, row + 1, start):
                    if below:
                        address = np.int64(geometry.vertices[row_of(geometry, seen, below)].ctypes.data)
                        prefetch(address)
                        prefetch(address + 64)
            while pending:
                # Each triangle is coloured once a pixel, at its centre, and the one at hand goes first.
                if not _owned(found, hit) & pending:
                    hit = found[0 if pending & 1 else 1 if pending & 2 else 2 if pending & 4 else 3]
                owned = _owned(found, hit)
                if seen.shadows:
                    shadowed = effects.shadowed[0 if owned & 1 else 1 if owned & 2 else 2 if owned & 4 else 3, row]
                    for i in range(count):
                        run.shadowed[i] = shadowed[start + i]
                colour_run(textures, seen, prepared_for(geometry, seen, hit, prepared), row, start, count, run)
                if effects.mirror_start <= hit < effects.mirror_stop:
                    for i in range(count):
                        both = add(get(run.colour, i), vector(effects.reflection[row, start + i]))
                        put(run.colour, i, scale(saturate(scale(both, 1 / 255)), 255.0))
                if veiled:
                    _look_through(veil[row], start, count, owned, run)
                share = 0.25 * ((owned & 1) + (owned >> 1 & 1) + (owned >> 2 & 1) + (owned >> 3))
                for i in range(count):
                    before = (0.0, 0.0, 0.0) if pending == 15 else get(run.total, i)
                    put(run.total, i, add(before, _coarse(scale(get(run.colour, i), share))))
                pending ^= owned
            if veiled:
                for i in range(count):
                    both = add(get(run.total, i), vector(veil[row, start + i], TINT))
                    put(run.total, i, (min(both[0], 255.0), min(both[1], 255.0), min(both[2], 255.0)))
            for i in range(count):
                for channel in range(3):
                    out[row, np.uint64(start + i), channel] = np.int32(run.total[channel, i] + 0.5)


@inline
def _look_through(veil: np.ndarray, start: int, count: int, owned: int, run: Any) -> None:
    """Dim `run.colour` by the mean opacity over the samples in `owned`."""
    for i in range(count):
        opacity, samples = 0.0, 0
        for sample in range(4):
            opacity += veil[start + i, sample] * (owned >> sample & 1)
            samples += owned >> sample & 1
        put(run.colour, i, scale(get(run.colour, i), 1 - opacity / samples))


@inline
def _coarse(colour: Vector) -> Vector:
    """Rounded so that sums are exact. Otherwise a pixel would depend on which triangle was at hand."""
    return subtract(add(colour, (2.0**30, 2.0**30, 2.0**30)), (2.0**30, 2.0**30, 2.0**30))


@inline
def _found(hits: np.ndarray, row: int, column: int) -> Any:
    at = np.uint64(column)
    return hits[0, row, at], hits[1, row, at], hits[2, row, at], hits[3, row, at]


@inline
def _owned(found: Any, hit: int) -> int:
    return (found[0] == hit) | (found[1] == hit) << 1 | (found[2] == hit) << 2 | (found[3] == hit) << 3


@inline
def _all_are(found: Any, hit: int) -> bool:
    return ((found[0] ^ hit) | (found[1] ^ hit) | (found[2] ^ hit) | (found[3] ^ hit)) == 0
