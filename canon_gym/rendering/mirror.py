"""What a mirror shows: the scene from the camera's mirror image. As in MuJoCo it has no sky and no shadows, and its
highlights are not dimmed."""

import numpy as np

from canon_gym.rendering.raster import cover
from canon_gym.rendering.shading import NO_EFFECTS, Effects
from canon_gym.rendering.shot import Buffers, Shot
from canon_gym.rendering.stage import Mirror


def mirror_of(shot: Shot) -> Mirror | None:
    """The one that reflects for this camera."""
    for mirror in shot.stage.mirrors:
        origin, normal = _surface(shot, mirror)
        if (shot.camera.position - origin) @ normal > 0:
            return mirror
    return None


def reflect(shot: Shot, mirror: Mirror, buffers: Buffers) -> Effects:
    """The reflection, in the pixels of `buffers` that show the mirror."""
    stage, seen, shape = shot.stage, shot.seen, shot.scratch.shape
    needed = np.zeros(shape, bool)
    cover(buffers.hits[:4], *mirror.hits, needed)
    if not needed.any():
        return NO_EFFECTS
    needed = needed[:, ::-1].copy()
    columns, rows = (np.flatnonzero(needed.any(axis)).tolist() for axis in (0, 1))
    origin, normal = _surface(shot, mirror)
    camera, materials = shot.camera.mirrored(origin, normal, shape[1]), stage.materials.copy()
    materials["colour"] *= mirror.reflectance
    behind = Shot(stage, seen.poses, camera, seen.lights, shot.scratch)
    behind.seen = behind.seen._replace(materials=materials, sky=-1, shadows=0)
    behind.window = columns[0], columns[-1] + 1, rows[0], rows[-1] + 1
    if mirror.faint:
        opaque, translucent = stage.still[(seen.poses[stage.still, :, 3] - origin) @ normal > 0], stage.still[:0]
    else:
        opaque, translucent = np.concatenate([stage.still, stage.moving]), stage.translucent
        opaque = opaque[opaque != mirror.instance]
        behind.clip = tuple(normal @ camera.rays() / (camera.lens[0] * normal @ (origin - camera.position)))

    # Nothing passes the depth test where the mirror does not show.
    found, image = Buffers.blank(buffers.samples[:4], shape, camera.near / 2), np.zeros((*shape, 3), np.uint8)
    within = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    np.copyto(found.inverse_depth[within], 1 / camera.far, where=needed[within])
    behind.rasterize(opaque, False, found)
    effects = Effects(veil=behind.veil(translucent, found, hazy=False)) if len(translucent) else NO_EFFECTS
    behind.shade(found, effects, np.arange(len(seen.poses) + 1) > 0, image)
    return Effects(image[:, ::-1], *mirror.hits)


def _surface(shot: Shot, mirror: Mirror) -> tuple[np.ndarray, np.ndarray]:
    """A point on it, and its normal."""
    normal, origin = shot.seen.poses[mirror.instance, :, 2], shot.seen.poses[mirror.instance, :, 3]
    return origin + normal * shot.stage.scales[mirror.instance, 2] if mirror.is_box else origin, normal
