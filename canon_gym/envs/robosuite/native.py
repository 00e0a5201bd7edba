"""A MuJoCo scene through MuJoCo's OpenGL renderer, set up as robosuite sets it up."""

import copy
from collections.abc import Mapping, Sequence
from functools import cache

import mujoco
import numpy as np

from canon_gym.envs.robosuite import gl
from canon_gym.envs.robosuite.scene import VISIBLE_GROUPS, clip_planes
from canon_gym.frames import Frame
from canon_gym.ood_variants.colours import Colour

MAX_GEOMS = 2000


@cache
def _context(model: mujoco.MjModel, multisample: bool) -> mujoco.MjrContext:
    """Multisampling would blend ids into other ids, and read depth off the pixel's centre."""
    if not multisample:
        model = copy.copy(model)
        model.vis.quality.offsamples = 0
    return mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)


class NativePainter:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, shared: mujoco.MjModel) -> None:
        gl.back_end()
        self._model, self._data, self._shared = model, data, shared
        self._scene = mujoco.MjvScene(model, MAX_GEOMS)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.geomgroup[:] = np.isin(range(mujoco.mjNGROUP), VISIBLE_GROUPS)
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def draw(
        self, cameras: Sequence[int], size: int, colour: bool, centres: bool, paint: Mapping[int, Colour]
    ) -> list[Frame]:
        return gl.run(lambda: [self._draw(camera, size, colour, centres, paint) for camera in cameras])

    def _draw(self, camera: int, size: int, colour: bool, centres: bool, paint: Mapping[int, Colour]) -> Frame:
        scene, self._camera.fixedcamid = self._scene, camera
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        geom_of = np.zeros(scene.ngeom + 1, np.int32)
        for drawn in scene.geoms[: scene.ngeom]:
            if drawn.rgba[3] <= 0:
                drawn.segid = -1  # robosuite hides sites by a negative alpha, and they would still cut the masks.
            elif drawn.objtype == mujoco.mjtObj.mjOBJ_GEOM:
                geom_of[drawn.segid + 1] = drawn.objid + 1
                if drawn.objid in paint:
                    drawn.rgba[:3], drawn.matid = paint[drawn.objid], -1

        frame = {"image": self._render(size, ids=False)} if colour else {}
        if centres:
            buffer = np.empty((size, size), np.float32)
            ids = self._render(size, ids=True, depth=buffer).astype(np.int32) @ [1, 256, 65536]
            near, far = clip_planes(self._model)
            metres = near * far / (near + buffer[::-1].astype(np.float64) * (far - near))
            frame |= {"geoms": geom_of[ids], "depth": metres.astype(np.float32)}
        return frame

    def _render(self, size: int, ids: bool, depth: np.ndarray | None = None) -> np.ndarray:
        context = _context(self._shared, multisample=not ids)
        if size > min(context.offWidth, context.offHeight):
            mujoco.mjr_resizeOffscreen(size, size, context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # The precise end of a float buffer.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = self._scene.flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = ids
        viewport, pixels = mujoco.MjrRect(0, 0, size, size), np.empty((size, size, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, context)
        mujoco.mjr_readPixels(pixels, depth, viewport, context)
        return pixels[::-1]  # OpenGL's first row is the bottom one.
