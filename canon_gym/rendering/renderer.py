"""One camera's images of a stage. What stands still under a still camera is rendered once."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from canon_gym.rendering.mirror import mirror_of, reflect
from canon_gym.rendering.shading import NO_EFFECTS, SAMPLES, Effects
from canon_gym.rendering.shot import Buffers, Scratch, Shot
from canon_gym.rendering.stage import POSE_GRID, Camera, Mirror, Stage
from canon_gym.rendering.triangles import TRIANGLE_BITS

_CENTRE = (0.5, 0.5)


class Nearest(NamedTuple):
    """What is at each pixel's centre."""

    instances: np.ndarray
    """(H, W): 1 + the instance, or 0 for none."""
    inverse_depth: np.ndarray
    """(H, W) float32."""


class Render(NamedTuple):
    rgb: np.ndarray | None
    """(H, W, 3) uint8, with `colour`."""
    solid: Nearest | None
    """Of the opaque and frosted instances, with `centres`."""
    markers: Nearest | None
    """Of the markers, with `centres`, if the stage has any."""


class _Backdrop(NamedTuple):
    """The still instances alone."""

    buffers: Buffers
    rgb: np.ndarray
    effects: Effects
    """Those that `rgb` shows: the mirror as it was, and the shadows of the still instances."""


class Renderer:
    """Renders images of one shape, with `colour`, with exact pixel `centres` for labels and depth, or both."""

    def __init__(self, shape: tuple[int, int], colour: bool, centres: bool, multisample: bool = True) -> None:
        self._colour, self._centres, self._scratch = colour, centres, Scratch(shape)
        for_colour = SAMPLES if multisample else [_CENTRE] * len(SAMPLES)
        self._samples = np.array([*(for_colour if colour else []), *([_CENTRE] if centres else [])])
        self._stage: Stage | None = None
        self._rendered_from: tuple = ()
        self._backdrop: _Backdrop | None = None
        self._poses = np.empty(0)
        self._at_rest: tuple[tuple, _Backdrop] | None = None
        """The backdrop with the moving instances that are at rest, after what that depends on."""

    def __call__(self, stage: Stage, poses: np.ndarray, camera: Camera, lights: np.ndarray) -> Render:
        """`poses` is (instances, 3, 4), and `lights` is of dtype `lighting.LIGHT`."""
        poses = np.rint(poses / POSE_GRID) * POSE_GRID if stage.dense else poses
        shot = Shot(stage, poses, camera, lights, self._scratch)
        mirror = mirror_of(shot) if self._colour else None
        arrays = shot.seen.to_pixels.take(stage.still, axis=0), shot.seen.rays, lights
        now = (stage.still_look, camera[2:], mirror, *(array.tobytes() for array in arrays))
        if now != self._rendered_from:
            # The stage is held, since `still_look` names its arrays by their ids.
            self._rendered_from, self._backdrop, self._at_rest, self._stage = now, None, None, stage
            backdrop, moving, buffers = None, stage.moving, self._still(shot)
        else:
            self._backdrop = self._backdrop or self._new_backdrop(shot, mirror)
            backdrop, moving = self._with_resting(shot, self._backdrop)
            buffers = backdrop.buffers.copy()
        self._poses = poses
        # Ties in a dense stage go to the higher hit, so that it does not matter which instances were at rest.
        shot.rasterize(moving, not stage.dense, buffers)
        rgb = self._image(shot, mirror, buffers, backdrop, moving) if self._colour else None
        if not self._centres:
            return Render(rgb, None, None)
        solid = _nearest(shot, stage.frosted, buffers.last())
        if not len(stage.markers):
            return Render(rgb, solid, None)
        blank = Buffers.blank(self._samples[-1:], self._scratch.shape, camera.far)
        return Render(rgb, solid, _nearest(shot, stage.markers, blank))

    def _still(self, shot: Shot) -> Buffers:
        buffers = Buffers.blank(self._samples, self._scratch.shape, shot.camera.far)
        shot.rasterize(shot.stage.still, False, buffers)
        return buffers

    def _new_backdrop(self, shot: Shot, mirror: Mirror | None) -> _Backdrop:
        buffers, rgb, effects = self._still(shot), np.empty((*self._scratch.shape, 3), np.uint8), NO_EFFECTS
        if self._colour:
            if mirror:
                effects = reflect(shot, mirror, buffers)
            if shot.seen.shadows:
                effects = effects._replace(shadowed=shot.shadowed(buffers, [(shot.stage.still_casters, None)]).copy())
            shot.shade(buffers, effects, np.ones(len(shot.seen.poses) + 1, bool), rgb)
        return _Backdrop(buffers, rgb, effects)

    def _with_resting(self, shot: Shot, still: _Backdrop) -> tuple[_Backdrop, np.ndarray]:
        """The backdrop with the instances of a dense stage that have not moved since the last frame, and the others."""
        stage, poses = shot.stage, shot.seen.poses
        if not stage.dense or shot.seen.shadows or poses.shape != self._poses.shape:
            return still, stage.moving
        unmoved = (poses == self._poses).all(axis=(1, 2))
        unmoved[[mirror.instance for mirror in stage.mirrors]] = False
        resting = stage.moving[unmoved[stage.moving]]
        now = (stage, resting.tobytes(), poses[resting].tobytes())
        if self._at_rest is None or now != self._at_rest[0]:
            backdrop = _Backdrop(still.buffers.copy(), still.rgb.copy(), still.effects)
            shot.rasterize(resting, False, backdrop.buffers)
            if self._colour:
                shot.shade(backdrop.buffers, backdrop.effects, _among(resting, stage), backdrop.rgb)
            self._at_rest = now, backdrop
        return self._at_rest[1], stage.moving[~unmoved[stage.moving]]

    def _image(
        self, shot: Shot, mirror: Mirror | None, buffers: Buffers, backdrop: _Backdrop | None, moving: np.ndarray
    ) -> np.ndarray:
        stage = shot.stage
        if backdrop is None:
            rgb, stale = np.empty((*self._scratch.shape, 3), np.uint8), np.ones(len(stage.meshes) + 1, bool)
        else:
            rgb, stale = backdrop.rgb.copy(), _among(moving, stage)
        if mirror is None:
            effects = NO_EFFECTS
        else:
            effects = backdrop.effects if mirror.faint and backdrop else reflect(shot, mirror, buffers)
        if shot.seen.shadows:
            effects = effects._replace(shadowed=_shadowed(shot, buffers, backdrop))
        if backdrop is not None:
            effects = effects._replace(relit=_changed(effects, backdrop.effects))
        if len(veil := shot.veil(stage.see_through, buffers, hazy=True)):
            effects = effects._replace(veil=veil)
        shot.shade(buffers, effects, stale, rgb)
        return rgb


def _among(instances: np.ndarray, stage: Stage) -> np.ndarray:
    """As `shading.shade` takes its `stale`."""
    among = np.zeros(len(stage.meshes) + 1, bool)
    among[instances + 1] = True
    return among


def _shadowed(shot: Shot, buffers: Buffers, backdrop: _Backdrop | None) -> np.ndarray:
    """Where the backdrop shows, the shadows of the still instances are known."""
    stage = shot.stage
    if backdrop is None:
        return shot.shadowed(buffers, [(stage.casters, None)])
    covered = (buffers.hits[:4] != backdrop.buffers.hits[:4]).any(axis=0)
    shadowed = shot.shadowed(buffers, [(stage.moving_casters, None), (stage.still_casters, covered)])
    shadowed |= backdrop.effects.shadowed * ~covered
    return shadowed


def _changed(now: Effects, before: Effects) -> np.ndarray:
    """As `Effects.relit`."""
    changes = [*(now.shadowed != before.shadowed)]
    if now.reflection is not before.reflection and now.mirror_stop and before.mirror_stop:
        changes += [now.reflection[..., channel] != before.reflection[..., channel] for channel in range(3)]
    return reduce(np.logical_or, changes) if changes else NO_EFFECTS.relit


def _nearest(shot: Shot, instances: np.ndarray, centres: Buffers) -> Nearest:
    """With these instances added to the buffers."""
    if len(instances):
        shot.rasterize(instances, False, centres)
    return Nearest(centres.hits[0] >> TRIANGLE_BITS, centres.inverse_depth[0])
