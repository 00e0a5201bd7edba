"""Objects that are seen and never felt, and how they find room on a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from canon_gym.errors import InputError
from canon_gym.ood_variants.appearance import Scene
from canon_gym.ood_variants.colours import Colour

_CELL = 0.035
"""Metres. A box is covered by balls on a grid this fine, which stick out of it by about a centimetre."""
_TARGET_MARGIN = 0.02
_EEF_RADIUS = 0.11
"""A Panda's end effector fits in a ball this large, whose centre is as far above the fingertips."""
_IN_VIEW = 0.9
"""An object's centre lies in this middle share of the image."""
_CANDIDATES, _ROUNDS, _ATTEMPTS = 64, 12, 40


@dataclass(frozen=True, eq=False)
class Prop:
    """A mesh in metres that stands on z = 0, with its bounding box centred on the z axis."""

    name: str
    vertices: np.ndarray
    triangles: np.ndarray
    colour: Colour
    """Where there is no texture."""
    texture: np.ndarray | None = None
    """(H, W, 3) uint8."""
    uv: np.ndarray | None = None
    """Per vertex, from the texture's top left corner."""

    @cached_property
    def half(self) -> np.ndarray:
        """Half the sides of its bounding box."""
        return np.ptp(self.vertices, axis=0) / 2

    @cached_property
    def normals(self) -> np.ndarray:
        """Per vertex: the mean of its triangles' normals, weighted by their areas."""
        a, b, c = self.vertices[self.triangles.T]
        sums = np.full(self.vertices.shape, 1e-20)
        np.add.at(sums, self.triangles, np.cross(b - a, c - a)[:, None])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


class Placed(NamedTuple):
    prop: Prop
    position: tuple[float, float, float]
    yaw: float

    @property
    def pose(self) -> np.ndarray:
        """(3, 4): rotation and position."""
        return np.column_stack([_turns(np.array([self.yaw]))[0], self.position])

    @property
    def balls(self) -> np.ndarray:
        return cover(self.prop.half * (0, 0, 1), self.prop.half, self.pose)

    def touches(self, balls: np.ndarray) -> bool:
        """Whether its bounding box meets any of them."""
        centre = self.position + self.prop.half * (0, 0, 1)
        return bool(_touching(centre[None], np.array([self.yaw]), self.prop.half, balls)[0])


@dataclass(frozen=True, eq=False)
class Tabletop:
    """What a distractor must respect, in world coordinates. A ball is a row (x, y, z, radius)."""

    corners: np.ndarray
    """(2, 2): the least and the greatest (x, y)."""
    height: float
    camera: np.ndarray
    """(3, 4): the pose of the scene camera, which looks along its -z."""
    fovy: float
    """Radians."""
    robot: np.ndarray
    target: np.ndarray
    goal: np.ndarray
    """Balls that cover each of the three now."""
    travel: np.ndarray
    """Balls that cover the target wherever the task takes it."""
    fingertips: np.ndarray


@runtime_checkable
class Furnishable(Protocol):
    """A `Scene` that renders its `props`, labelled as background. Every reset empties the list."""

    props: list[Placed]
    stock: list[Prop]
    """What the props were picked from. A renderer that loads it whole need not load again for the next episode."""

    def tabletop(self) -> Tabletop: ...

    def likeness(self) -> tuple[Colour, np.ndarray]:
        """The ID colour and the three half sides of the target's largest piece."""


def furnishable(scene: Scene) -> Furnishable:
    if not isinstance(scene, Furnishable):
        raise InputError("This simulator cannot show distractors. They work on the MuJoCo and ManiSkill tasks.")
    return scene


def cover(centre: np.ndarray, half: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Balls that together hold a box, which is given in the frame `pose` (3, 4)."""
    counts = np.maximum(np.ceil(2 * half / _CELL), 1).astype(int)
    cells = np.indices(counts).reshape(3, -1).T
    points = (centre + half * ((2 * cells + 1) / counts - 1)) @ pose[:, :3].T + pose[:, 3]
    return np.column_stack([points, np.full(len(points), np.linalg.norm(half / counts))])


def scatter(scene: Scene, props: Sequence[Prop], rng: np.random.Generator) -> None:
    """Stand each prop on the table: apart, seen by the scene camera, and out of the way of the task."""
    room = furnishable(scene)
    table = room.tabletop()
    solid = np.concatenate([table.robot, table.target, *(placed.balls for placed in room.props)])
    reserved = _reserved(table)
    for _ in range(_ATTEMPTS):
        found: list[Placed] = []
        filled = solid
        for prop in sorted(props, key=lambda prop: -prop.half.prod()):
            if (placed := _find_room(prop, table, filled, reserved, rng)) is None:
                break
            found.append(placed)
            filled = np.concatenate([filled, placed.balls])
        else:
            room.props += found
            return
    raise InputError(
        f"The table has no room in view for {', '.join(prop.name for prop in props)}. Use fewer or smaller objects."
    )


def scatter_some(scene: Scene, stock: Sequence[Prop], count: int, rng: np.random.Generator) -> None:
    """Scatter `count` of them, picked at random. A short stock is gone through again."""
    furnishable(scene).stock.extend(stock)
    scatter(scene, [stock[index] for index in np.resize(rng.permutation(len(stock)), count)], rng)


def _reserved(table: Tabletop) -> np.ndarray:
    """The target's travel, the end effector's path to it, and the camera's lines of sight to it and the goal."""
    low, high = table.target[:, :3].min(axis=0), table.target[:, :3].max(axis=0)
    centre, lift = (low + high) / 2, np.array([0, 0, _EEF_RADIUS])
    path = np.linspace([*table.fingertips + lift, _EEF_RADIUS], [*centre + lift, _EEF_RADIUS], 8)
    extent = np.linalg.norm(high - low) / 2 + table.target[:, 3].max()
    seen = np.vstack([[*centre, min(extent, _EEF_RADIUS)], table.goal])
    sight = np.linspace(seen, [*table.camera[:, 3], 0], 40).reshape(-1, 4)
    return np.concatenate([table.travel + np.array([0, 0, 0, _TARGET_MARGIN]), path, sight])


def _find_room(
    prop: Prop, table: Tabletop, solid: np.ndarray, reserved: np.ndarray, rng: np.random.Generator
) -> Placed | None:
    half, eye = prop.half, table.camera[:, 3]
    balls = np.concatenate([solid, reserved])
    low, high = np.column_stack([table.corners, (table.height, table.height + 2 * half[2])])
    balls = balls[((balls[:, :3] + balls[:, 3:] >= low) & (balls[:, :3] - balls[:, 3:] < high)).all(axis=1)]
    rim = np.hypot(half[0], half[1])
    for _ in range(_ROUNDS):
        samples = rng.random((_CANDIDATES, 3))
        places = table.corners[0] + rim + samples[:, :2] * (np.ptp(table.corners, axis=0) - 2 * rim)
        centres = np.column_stack([places, np.full(_CANDIDATES, table.height + half[2])])
        seen = (centres - eye) @ table.camera[:, :3]
        in_view = np.abs(seen[:, :2]).max(axis=1) < -seen[:, 2] * np.tan(table.fovy / 2) * _IN_VIEW
        centres, yaws = centres[in_view], 2 * np.pi * samples[in_view, 2]
        free = ~_touching(centres, yaws, half, balls)
        for centre, yaw in zip(centres[free], yaws[free], strict=True):
            if not _hidden(centre + half * (0, 0, 1), eye, solid):
                return Placed(prop, (float(centre[0]), float(centre[1]), table.height), float(yaw))
    return None


def _touching(centres: np.ndarray, yaws: np.ndarray, half: np.ndarray, balls: np.ndarray) -> np.ndarray:
    """For each pose of a box, whether it meets a ball."""
    outside = np.maximum(np.abs((balls[:, :3] - centres[:, None]) @ _turns(yaws)) - half, 0)
    return (np.einsum("cbk,cbk->cb", outside, outside) <= balls[:, 3] ** 2).any(axis=1)


def _hidden(point: np.ndarray, eye: np.ndarray, balls: np.ndarray) -> bool:
    ray, offsets = eye - point, balls[:, :3] - point
    along = np.clip(offsets @ ray / (ray @ ray), 0, 1)
    return bool((np.linalg.norm(offsets - along[:, None] * ray, axis=1) < balls[:, 3]).any())


def _turns(yaws: np.ndarray) -> np.ndarray:
    """(N, 3, 3) rotations about z."""
    cosine, sine, zero = np.cos(yaws), np.sin(yaws), np.zeros_like(yaws)
    return np.stack([cosine, -sine, zero, sine, cosine, zero, zero, zero, zero + 1], axis=1).reshape(-1, 3, 3)
